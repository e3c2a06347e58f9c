"""A pod that no single change would help is told of two, and not to give up its cards."""

import pytest

from kubeplace.advisor.explain import pending
from kubeplace.api import names
from kubeplace.scheduling.snapshot import Snapshot
from tests.manifests import GPU, MILLI, node
from tests.planning.clusters import waiting

ELSEWHERE = {"nodeSelector": {"zone": "b"}}
A100 = {"annotations": {names.GPU_MODELS: "A100"}}


@pytest.mark.parametrize(
    ("limits", "more", "advice"),
    [
        ({GPU: 4}, A100, f"allow the model Tesla-T4, and ask for {GPU} 2 instead of 4"),
        ({GPU: 4}, ELSEWHERE, f"drop zone from the nodeSelector, and ask for {GPU} 2 instead of 4"),
        ({GPU: 1}, A100 | ELSEWHERE, "drop zone from the nodeSelector, and allow the model Tesla-T4"),
        ({GPU: 1, "cpu": 100}, A100, "allow the model Tesla-T4, and ask for cpu 64 instead of 100"),
        (
            {"kubeplace.io/gpu-mili": 100},
            ELSEWHERE,
            f"write {MILLI} instead of kubeplace.io/gpu-mili, and drop zone from the nodeSelector",
        ),
    ],
)
def test_both_faults_are_mended(limits, more, advice):
    waiter = waiting("p", limits, **more)
    world = Snapshot([node("a", 2, model="Tesla-T4"), waiter])
    first = pending(world, waiter)["advice"][0]
    assert first["text"] == advice
    assert world.trial(first["pod"]).placed
