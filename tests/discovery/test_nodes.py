import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeplace.api import crds
from kubeplace.api.names import derived
from kubeplace.discovery.nodes import read_node
from tests.manifests import NVIDIA, node


def cards(manifest):
    """How many cards there are of each (kind, MiB, usable)."""
    parts = read_node(manifest).manifests
    specs = [part["spec"] for part in parts]
    memory = {s["provider"]: s["total"] for s in specs if s.get("resourceClass") == "CUSTOM_GPU_MEMORY_MB"}
    return Counter(
        (
            spec["device"]["kind"],
            memory.get(part["metadata"]["name"]),
            "COMPUTE_STATUS_DISABLED" not in spec["traits"],
        )
        for part, spec in zip(parts, specs, strict=True)
        if "device" in spec
    )


def test_a_node_becomes_the_documented_resources():
    reading = read_node(node("node-a", 1, model="A100", memory=40960, resources={"cpu": "3500m"}))
    assert {part["metadata"]["name"]: part["spec"].get("total") for part in reading.manifests} == {
        "node-a": None,
        "node-a.vcpu": "3500m",
        "node-a.memory-mb": 262144,
        "node-a.disk-gb": 100,
        "node-a.gpu-0": None,
        "node-a.gpu-0.pgpu": 1,
        "node-a.gpu-0.custom-gpu-memory-mb": 40960,
    }
    assert reading.manifests[-2]["spec"] == {
        "parent": "node-a",
        "traits": ["CUSTOM_GPU_A100", "CUSTOM_NVIDIA_COM_GPU"],
        "device": {"kind": "GPU", "index": 0, "model": "A100"},
    }


def test_a_vendor_node_offers_only_what_its_plugin_does():
    assert cards(node("n", 4, mode=None, resources={NVIDIA: "0"})) == {("GPU", None, False): 4}


def test_a_managed_node_needs_no_plugin():
    assert cards(node("n", 4, resources={NVIDIA: "0"})) == {("GPU", None, True): 4}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("nvidia.com/gpu.count", "eight"),
        ("nvidia.com/gpu.memory", "16Gi"),
        ("kubeplace.io/devices", "Managed"),
    ],
)
def test_a_garbage_label_is_named(key, value):
    reading = read_node(node("n", 2, labels={key: value}))
    assert f"{key}: '{value}'" in reading.problem
    assert "n.vcpu" in [part["metadata"]["name"] for part in reading.manifests]


def test_an_absurd_count_is_refused():
    assert "limit of 1024" in read_node(node("n", 10**9)).problem


@given(st.text(max_size=40) | st.text("aB.-_", min_size=240, max_size=300), st.text("aA._", max_size=4))
def test_derived_names_are_valid_and_distinct(text, tail):
    name = derived(text)
    assert len(name) <= 253
    assert re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*", name)
    assert (derived(text + tail) == name) == (not tail)


@pytest.mark.parametrize("place", ["crds", "charts/kubeplace/files/crds"])
def test_the_crd_files_match_the_models(place):
    folder = Path(__file__).parents[2] / place
    assert {file.name: file.read_text() for file in folder.iterdir()} == crds.files(), "run `make crds`"
