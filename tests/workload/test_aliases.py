from pathlib import Path

import pytest

from kubeplace.placement.errors import InputError
from kubeplace.policy.delivery import VendorMode
from kubeplace.state.manifests import load
from kubeplace.workload import aliases
from tests.manifests import MILLI, NVIDIA, allocation, container, kubeplace, node, pod
from tests.policy.test_placer import place
from tests.workload.test_needs import needs

NODE = node("n", 4, memory=16000, model="NVIDIA-A100-SXM4")


def taken(manifest):
    """(thousandths, MiB) of each card."""
    uses = place([NODE], manifest)
    cards = sorted({card for card, _ in uses})
    return [(uses.get((c, "PGPU"), 0), uses.get((c, "CUSTOM_GPU_MEMORY_MB"), 0) // 1000) for c in cards]


@pytest.mark.parametrize(
    ("limits", "cards"),
    [
        ({NVIDIA: 2, "nvidia.com/gpumem": 3000}, [(0, 3000)] * 2),
        ({NVIDIA: 1, "nvidia.com/gpumem": "3k", "nvidia.com/gpucores": 30}, [(300, 3000)]),
        ({NVIDIA: 1, "nvidia.com/gpucores": 30}, [(300, 16000)]),
        ({"nvidia.com/gpumem-percentage": 25}, [(0, 4000)]),
        ({"nvidia.com/gpumem-percentage": 250}, [(0, 16000)]),
        ({"nvidia.com/gpumem-percentage": 25, "nvidia.com/gpumem": 100}, [(0, 100)]),
        ({NVIDIA: 1, "nvidia.com/gpumem": 0}, [(1000, 16000)]),
        (
            {"volcano.sh/vgpu-number": 2, "volcano.sh/vgpu-memory": 3000, "volcano.sh/vgpu-cores": 50},
            [(500, 3000)] * 2,
        ),
        ({"volcano.sh/vgpu-number": 1}, [(1000, 16000)]),
        ({"volcano.sh/vgpu-memory-percentage": 50}, [(0, 8000)]),
        ({"aliyun.com/gpu-mem": 2}, [(0, 2048)]),
        ({"koordinator.sh/gpu": 50}, [(500, 8000)]),
        ({"koordinator.sh/gpu": 200}, [(1000, 16000)] * 2),
        ({"koordinator.sh/gpu-core": 60, "koordinator.sh/gpu-memory": "15Gi"}, [(600, 15360)]),
        (
            {
                "koordinator.sh/gpu.shared": 2,
                "koordinator.sh/gpu-core": 100,
                "koordinator.sh/gpu-memory-ratio": 50,
            },
            [(500, 4000)] * 2,
        ),
    ],
)
def test_other_schedulers_resources(limits, cards):
    assert taken(pod(limits=limits)) == cards


def test_kais_annotations():
    assert taken(pod(annotations={"gpu-fraction": "0.5"})) == [(500, 8000)]
    assert taken(pod(annotations={"gpu-memory": "2000", "gpu-fraction-num-devices": "2"})) == [(0, 2000)] * 2
    named = {"gpu-fraction": ".1", "gpu-fraction-container-name": "b"}
    assert list(needs(pod(annotations=named, containers=[container(), container(name="b")])).containers) == [
        "b"
    ]


@pytest.mark.parametrize(
    ("annotations", "fits"),
    [
        ({"nvidia.com/use-gputype": "v100,a10"}, True),
        ({"nvidia.com/use-gputype": "T4"}, False),
        ({"nvidia.com/nouse-gputype": "sxm"}, False),
        ({"nvidia.com/nouse-gputype": "T4"}, True),
        ({"nvidia.com/vgpu-mode": "hami-core"}, True),
        ({"volcano.sh/vgpu-mode": "mig"}, False),
    ],
)
def test_hamis_annotations(annotations, fits):
    assert isinstance(place([NODE], pod(limits={NVIDIA: 1}, annotations=annotations)), dict) == fits


def test_an_alias_needs_a_managed_node():
    assert place([node("n", 1, mode=None)], pod(limits={"volcano.sh/vgpu-number": 1})) == [VendorMode()]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (pod(limits={"nvidia.com/gpumem": "1Gi"}), "bare number"),
        (pod(limits={"koordinator.sh/gpu": 150}), "whole cards"),
        (pod(limits={"koordinator.sh/fpga": 50}), "whole cards"),
        (pod(limits={"koordinator.sh/gpu-memory": 2000}), "from 1Mi"),
        (pod(limits={"koordinator.sh/gpu": 50, "koordinator.sh/gpu-core": 50}), "both give the compute"),
        (pod(limits={"nvidia.com/gpucores": 50, MILLI: 500}), "cannot go with"),
        (pod(annotations={"gpu-fraction": "50"}), "more than a card"),
        (pod(annotations={"gpu-fraction": "0"}), "above 0"),
        (pod(limits={NVIDIA: 1}, annotations={"gpu-memory": "2000"}), "cannot go with whole cards"),
        (pod(annotations={"gpu-fraction": "0,5"}), "not a quantity"),
        (pod(annotations={"gpu-fraction": "0.5", "gpu-fraction-container-name": "x"}), "none of the pod's"),
        (pod(annotations={"nvidia.com/use-gpuuuid": "GPU-1"}), "cannot name cards"),
        (pod(annotations={"kubeplace.io/gpu-topology": "close"}), "must be nvlink or"),
        (pod(annotations={"kubeplace.io/fpga-function": "zstd"}), "kubeplace.io/fpga: 1"),
    ],
)
def test_a_mistake_is_named(manifest, words):
    assert words in needs(manifest).error


def test_the_table_can_be_extended(monkeypatch):
    monkeypatch.setitem(aliases.TABLE, "example.com/eighths", None)
    aliases.extend('{"example.com/eighths": {"means": "share", "unit": "125m"}}')
    assert taken(pod(limits={"example.com/eighths": 2})) == [(250, 4000)]
    with pytest.raises(InputError, match="means"):
        aliases.extend('{"example.com/x": {"means": "more"}}')
    done = kubeplace("tree", env={"KUBEPLACE_REQUEST_NAMES": "{"})
    assert (done.returncode, "KUBEPLACE_REQUEST_NAMES" in done.stderr) == (2, True)


def test_the_docs_name_every_alias():
    text = (Path(__file__).parents[2] / "docs" / "asking.md").read_text()
    assert [name for name in aliases.TABLE if f"{name.rpartition('/')[2]}`" not in text] == []


def test_editing_a_bound_pods_share_takes_no_more_memory():
    bound = pod(annotations={"gpu-fraction": "1"}, nodeName="n")
    claim = allocation(
        "p", ("n.gpu-0", "PGPU", "100m"), ("n.gpu-0", "CUSTOM_GPU_MEMORY_MB", 1600), nodeName="n"
    )
    assert load([NODE, claim, bound])[0].ledger.used(("n.gpu-0", "CUSTOM_GPU_MEMORY_MB")) == 1600_000
