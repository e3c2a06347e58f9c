"""Nothing that a pod says is dropped in silence."""

from datetime import UTC, datetime

import pytest

from kubeplace.advisor.explain import pending
from kubeplace.advisor.forecast import forecast
from kubeplace.discovery.nodes import read_node
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.workload.mistakes import keys_of_pod, slips
from kubeplace.workload.needs import needs_of
from kubeplace.workload.pods import read_pod
from tests.manifests import MILLI, NVIDIA, node, pod
from tests.planning.clusters import running, waiting


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (pod(limits={"kubeplace.io/gpu-mili": 1}), f"is unknown; the nearest is {MILLI}"),
        (pod(limits={"amd.com/gpus": 1}), "the nearest is amd.com/gpu"),
        (pod(limits={"kubeplace.io/gpu-models": 1}), "is an annotation"),
        (pod(annotations={MILLI: "250"}), "is a resource, and belongs in a container's limits"),
        (
            pod(annotations={"kubeplace.io/gpu-mem": "1Gi"}),
            "the nearest is kubeplace.io/gpu-memory, a resource",
        ),
        (pod(annotations={"kubeplace.io/gang": "g"}), "is a label"),
        (pod(annotations={"kubeplace.io/suply": "spot"}), "the nearest is kubeplace.io/supply"),
        (pod(labels={"kubeplace.io/supply": "spot"}), "is an annotation"),
    ],
)
def test_a_slip_under_our_prefix_is_a_reason_that_names_the_right_key(manifest, words):
    assert words in needs_of(read_pod(manifest)).error


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (
            pod(limits={"nvidia.com/gpus": 1}),
            f"The resource 'nvidia.com/gpus' is unknown; the nearest is {NVIDIA}",
        ),
        (pod(limits={"nvidia.com/GPU": 1}), f"the nearest is {NVIDIA}"),
        (pod(limits={"kubeplace.com/gpu-milli": 1}), f"the nearest is {MILLI}"),
        (pod(annotations={NVIDIA: "1"}), f"The annotation '{NVIDIA}' is a resource"),
        (pod(annotations={"nvidia.com/mig-1g.10gb": "1"}), "is a resource"),
        (pod(labels={"nvidia.com/gpumem": "1"}), "is a resource"),
        (pod(annotations={"gpu_fraction": "0.5"}), "the nearest is gpu-fraction"),
        (pod(annotations={"kubeplace/supply": "spot"}), "the nearest is kubeplace.io/supply"),
    ],
)
def test_a_slip_elsewhere_is_told(manifest, words):
    ((_, message),) = slips(keys_of_pod(read_pod(manifest)))
    assert words in message


def test_other_tools_keys_are_no_slips():
    annotations = [
        "hami.io/vgpu-devices-allocated",
        "nvidia.com/gpu.deploy.driver",
        "gpu-fraction",
        "gpu-type",
    ]
    limits = {NVIDIA: 1, "nvidia.com/mig-1g.10gb": 1, "nvidia.com/hostdev": 1, "nvidia.com/gpumem": 1}
    manifest = pod(limits=limits, annotations=dict.fromkeys(annotations, "1"), labels={"gpu": "true"})
    assert list(slips(keys_of_pod(read_pod(manifest)))) == []


def explained(asking, *others):
    soon_free = running("other", "n", 0, annotations={"kubeplace.io/run-time": "90m"})
    host = node("n", 2)
    world = Snapshot([host, *read_node(host).manifests, *soon_free, *others, asking])
    return pending(world, asking, forecast(world, datetime.now(UTC)))


@pytest.mark.parametrize(
    ("asking", "reason", "advice"),
    [
        (
            waiting("p", {MILLI: 250}, schedulerName="default-scheduler"),
            "its scheduler is default-scheduler",
            "set schedulerName: kubeplace",
        ),
        (
            waiting("p", {NVIDIA: 1}, schedulerName="default-scheduler"),
            "set schedulerName: kubeplace",
            "set schedulerName: kubeplace",
        ),
        (
            waiting("p", {"nvidia.com/gpus": 1}),
            f"No node has nvidia.com/gpus; the nearest is {NVIDIA}",
            f"write {NVIDIA} instead of nvidia.com/gpus",
        ),
    ],
)
def test_explain_gives_no_start_to_a_pod_that_its_scheduler_will_never_place(asking, reason, advice):
    found = explained(asking)
    assert reason in found["funnel"][-1]["reason"]
    assert (found["expectedStart"], found["fitsOn"]) == (None, 0)
    assert [one["text"] for one in found["advice"]] == [advice]
    assert explained(waiting("p", {MILLI: 250}))["expectedStart"]


def test_explain_names_what_is_ignored_on_a_pods_job():
    annotations = {
        "kubeplace.io/gang-sise": "2",
        "kubeplace.io/gpu-models": "T4",
        "kubeplace.io/gang-topology": "x",
    }
    job = {"kind": "Job", "metadata": {"name": "p", "annotations": annotations}}
    misspelt, misplaced, idle = explained(waiting("p", {MILLI: 250}, owner="Job"), job)["ignored"]
    assert misspelt.endswith("gang-sise' of its Job p is unknown; the nearest is kubeplace.io/gang-size")
    assert misplaced.endswith("gpu-models' of its Job p is ignored: it belongs on the Job's pod template")
    assert idle.endswith("is ignored, as it is in no gang: add kubeplace.io/gang-size")
