"""Pods of whole cards go where they least put off a node's draining, unless no node will ever drain."""

from datetime import UTC, datetime

import numpy as np
import pytest

from kubeplace.api.names import RUN_TIME
from kubeplace.scheduling.snapshot import Snapshot
from tests.manifests import GPU, node
from tests.planning.clusters import running, waiting

SERVICE = "365d"


def on(host, run_time):
    pod, claim = running(f"on-{host}", host, 0, owner="Job", annotations={RUN_TIME: run_time})
    claim["metadata"]["creationTimestamp"] = datetime.now(UTC).isoformat()
    return pod, claim


def trial(run_time, **runs):
    """Each node has the one pod with this run time. One more node is empty."""
    pod = waiting("p", {GPU: 1}, owner="Job", annotations={RUN_TIME: run_time})
    nodes = [node(name, 4) for name in (*runs, "empty")]
    return Snapshot([*nodes, *(item for run in runs.items() for item in on(*run)), pod]).trial(pod)


@pytest.mark.parametrize(
    ("run_time", "runs", "chosen"),
    [
        ("3h", {"short": "1h", "long": "4h"}, "long"),
        ("3h", {"short": "1h", "serving": SERVICE}, "serving"),
        (SERVICE, {"short": "1h", "serving": SERVICE}, "serving"),
    ],
)
def test_a_pod_joins_those_that_outlast_it(run_time, runs, chosen):
    found = trial(run_time, **runs)
    assert found.placed.node == chosen
    assert np.ptp(found.decision.scores["EndTime"]) > 0


def test_among_services_alone_only_packing_decides():
    assert "EndTime" not in trial(SERVICE, serving=SERVICE).decision.scores
