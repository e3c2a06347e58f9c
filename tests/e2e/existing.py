"""The end-to-end tests on a disposable cluster in which the chart is installed.

The tests bring their own Nodes, so the cluster's must be cordoned, and it must not taint Nodes for lack of
heartbeats: tests/kind/cluster.yaml shows how.
"""

import asyncio
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from kubeplace.cluster.client import Client
from kubeplace.sandbox.kubelets import Kubelets
from kubeplace.sandbox.programs import find_programs
from tests.e2e.cluster import Cluster, Existing

# The others start sandboxes of their own, or talk to the extender's port.
PORTABLE = [
    f"tests/e2e/test_{name}.py"
    for name in ("accounting", "asking", "faults", "operator", "policy", "security")
]


@contextmanager
def borrowed(kubeconfig, scratch):
    site = Existing(Path(kubeconfig), find_programs(print) / "kubectl", scratch)
    nodes = Cluster(site, "default").list("nodes")
    if in_use := [node["metadata"]["name"] for node in nodes if not node["spec"].get("unschedulable")]:
        pytest.exit(f"the tests need a disposable cluster with every node cordoned, unlike {in_use[0]}", 2)
    site = replace(site, nodes=frozenset(node["metadata"]["name"] for node in nodes))
    with subprocess.Popen([sys.executable, "-m", __name__, kubeconfig, *site.nodes]) as kubelets:
        try:
            yield site
        finally:
            kubelets.kill()


def run_tests(kubeconfig, *tests):
    environment = os.environ | {"KUBEPLACE_TEST_KUBECONFIG": str(kubeconfig)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *(tests or PORTABLE)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


async def _act_as_kubelets(kubeconfig, *real):
    async with Client(Path(kubeconfig)) as client:
        await Kubelets(client, real).run()


if __name__ == "__main__":
    asyncio.run(_act_as_kubelets(*sys.argv[1:]))
