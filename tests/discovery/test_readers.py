import json

import pytest

from kubeplace.discovery.fpga_names import board_of, intel_resources
from kubeplace.discovery.nodes import read_node
from kubeplace.discovery.nvidia_list import read_list, with_list
from kubeplace.discovery.nvidia_smi import MAX_CHARACTERS, read_xml
from kubeplace.discovery.nvidia_topology import read_topology, with_topology
from kubeplace.discovery.xbutil import read_xbutil
from kubeplace.placement.errors import InputError
from tests.discovery.machines import gpu_xml, smi_xml, summary
from tests.manifests import NVIDIA, node

HAMI = "hami.io/node-nvidia-register"
LISTING = "GPU 0: Tesla T4 (UUID: GPU-0)\n  MIG 1c.2g.10gb Device 0: (UUID: MIG-a)\n"
TOPOLOGY = """\tGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID
GPU0\t X \tNV4\tPXB\tPIX\t0-7\t1\t\t5
GPU1\tNV4\t X \tSYS\tSYS\t0-7\tN/A\t\t6
GPU2\tPXB\tSYS\t X \tSYS\t0-7\t1\t\t7
"""


def instances(*ids):
    memory = "<fb_memory_usage><total>10000 MiB</total></fb_memory_usage>"
    parts = (
        f"<mig_device><gpu_instance_id>{gi}</gpu_instance_id>"
        f"<compute_instance_id>{ci}</compute_instance_id>{memory}</mig_device>"
        for gi, ci in ids
    )
    return f"<mig_devices>{''.join(parts)}</mig_devices>"


def nested(path, text):
    tags = path.split("/")
    return "".join(f"<{tag}>" for tag in tags) + text + "".join(f"</{tag}>" for tag in reversed(tags))


def test_xml_gives_a_cards_identity_memory_and_node():
    (card,) = read_xml(smi_xml(gpu_xml(3)))
    assert (card.id, card.pci_address, card.paths) == ("GPU-3", "0000:0d:00.0", ["/dev/nvidia3"])
    assert (card.memory_mib, card.reserved_mib, card.problem) == (16384, 400, None)


def test_words_in_place_of_values_are_unknown():
    fields = ("product_name", "uuid", "minor_number", "fb_memory_usage/total", "gpu_recovery_action")
    (card,) = read_xml(smi_xml(f'<gpu id="0000:0A:00.0">{"".join(nested(f, "N/A") for f in fields)}</gpu>'))
    assert (card.id, card.model, card.memory_mib, card.paths, card.problem) == (
        "0000:0a:00.0",
        None,
        None,
        [],
        None,
    )


@pytest.mark.parametrize(
    ("path", "text", "problem"),
    [
        ("ecc_errors/volatile/dram_uncorrectable", "2", "ECC"),
        ("ecc_errors/volatile/double_bit/total", "1", "ECC"),
        ("ecc_errors/volatile/dram_correctable", "9", None),
        ("ecc_errors/aggregate/dram_uncorrectable", "2", None),
        ("remapped_rows/remapped_row_failure", "Yes", "remapped"),
        ("gpu_recovery_action", "Reboot", "Reboot"),
        ("gpu_reset_status/reset_required", "Yes", "Reset"),
        ("gpu_reset_status/reset_required", "Requested functionality has been deprecated", None),
        ("temperature/gpu_temp", "GPU is lost", "lost"),
    ],
)
def test_health(path, text, problem):
    (card,) = read_xml(smi_xml(gpu_xml(0, nested(path, text))))
    assert problem in card.problem if problem else card.problem is None


def test_compute_instances_split_their_memory_and_the_listing_names_them():
    cards = read_xml(smi_xml(gpu_xml(0, instances((1, 0), (1, 1), (2, 0)))))
    assert [part.memory_mib for part in cards[0].slices] == [5000, 5000, 10000]
    more = "  MIG 1c.2g.10gb Device 1: (UUID: MIG-b)\n  MIG 1g.10gb+me Device 2: (UUID: MIG-c)\n"
    last = with_list(cards, LISTING + more)[0].slices[-1]
    assert (last.id, last.memory_mib, last.resources) == ("MIG-c", 10000, ["nvidia.com/mig-1g.10gb.me"])
    with pytest.raises(InputError, match="1 MIG devices on GPU-0, and the XML 3"):
        with_list(cards, LISTING)


def test_a_topology_joins_cards_by_their_order():
    cards = with_topology(read_xml(smi_xml(*map(gpu_xml, range(3)))), TOPOLOGY)
    assert [(card.numa_node, card.nvlink_peers, card.pcie_peers) for card in cards] == [
        (1, ["GPU-1"], ["GPU-2"]),
        (None, ["GPU-0"], []),
        (1, [], ["GPU-0"]),
    ]


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_xml, " ", "empty"),
        (read_xml, "Failed to initialize NVML", "'Failed to initialize NVML' is not XML"),
        (read_xml, smi_xml(gpu_xml(0))[:-30], "cut short"),
        (read_xml, smi_xml(), "no GPU"),
        (read_xml, "<html/>", "'html'"),
        (read_xml, '<!DOCTYPE a [<!ENTITY b "c">]><nvidia_smi_log>&b;</nvidia_smi_log>', "DOCTYPE"),
        pytest.param(read_xml, "<" * (MAX_CHARACTERS + 1), "limit", id="huge"),
        (read_xml, smi_xml(gpu_xml(0), gpu_xml(0)), "same UUID"),
        (read_xml, smi_xml(gpu_xml(0, memory="16 GiB")), "'16 GiB'"),
        (read_xml, smi_xml("<gpu/>"), "neither a UUID"),
        (read_list, "", "no GPU"),
        (read_list, LISTING[:-5], "cut short"),
        (read_topology, "", "no heading"),
        (read_topology, TOPOLOGY[:-30], "GPU2 is missing or cut short"),
        (read_topology, TOPOLOGY.replace("NV4", "4"), "no kind of link"),
        (read_topology, TOPOLOGY.replace("GPU2", "GPU1"), "names a GPU twice"),
        (read_xbutil, "", "xbutil"),
        (read_xbutil, '{"system": {"host": {"devices": ""}}}', "no device"),
        (read_xbutil, '{"system": {"host": {"devices": [{"bdf": "N/A"}]}}}', "not a PCI address"),
    ],
)
def test_bad_input_is_named(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_an_intel_resource_name_holds_the_interface_and_the_function():
    interface, function = "fb" * 16, "ef" * 16
    assert [board_of(name)[1:] for name in intel_resources(interface, [function])] == [
        (interface, None),
        (interface, function),
        (None, function),
    ]


@pytest.mark.parametrize(
    ("labels", "resources", "expected"),
    [
        (
            {"nvidia.com/gpu.count": "4", "nvidia.com/gpu.replicas": "2"},
            {NVIDIA: "1", f"{NVIDIA}.shared": "6"},
            {"GPU": 1, "GPU x2": 3},
        ),
        (
            {"nvidia.com/gpu.count": "3"},
            {NVIDIA: "1", "nvidia.com/mig-3g.20gb": "2"},
            {"GPU": 1, "cut": 2, "slice MIG 3g.20gb": 2},
        ),
        (
            {"nvidia.com/mig-1g.5gb.count": "7", "nvidia.com/mig-1g.5gb.replicas": "2"},
            {"nvidia.com/mig-1g.5gb": "14"},
            {"cut": 1, "slice MIG 1g.5gb x2": 7},
        ),
        (
            {"cloud.google.com/gke-gpu-partition-size": "3g.20gb"},
            {NVIDIA: "4"},
            {"cut": 2, "slice MIG 3g.20gb": 4},
        ),
        ({"amd.com/compute-memory-partition": "cpx_nps4"}, {"amd.com/gpu": "16"}, {"cut": 2, "slice": 16}),
        ({"amd.com/gpu.vram.16G": "1", "amd.com/gpu.vram.32G": "1"}, {"amd.com/gpu": "2"}, {"GPU": 2}),
        ({"gpu.intel.com/device.count": "2"}, {"gpu.intel.com/xe": "6"}, {"GPU x3": 2}),
    ],
)
def test_labels_and_resources(labels, resources, expected):
    assert summary(read_node(node("n", mode=None, labels=labels, resources=resources)).manifests) == expected


def registered(annotation, offered):
    manifest = node("n", mode=None, resources={NVIDIA: offered})
    manifest["metadata"]["annotations"] = {HAMI: annotation}
    return read_node(manifest)


def test_hamis_annotation_counts_only_while_its_plugin_is_there():
    commas = "GPU-b,5,4096,100,NVIDIA-T4,0,true,0,hami-core:GPU-a,5,4096,100,NVIDIA-T4,0,false,1,hami-core:"
    assert [(card.id, bool(card.problem)) for card in registered(commas, "10").cards] == [
        ("GPU-b", False),
        ("GPU-a", True),
    ]
    assert summary(registered(commas, "2").manifests) == {"GPU": 2}


@pytest.mark.parametrize(
    "annotation", ["GPU-a,5,4096:", '[{"id": "GPU-a", "cou', json.dumps([{"id": "a", "devmem": -1}])]
)
def test_a_broken_annotation_is_named(annotation):
    assert HAMI in registered(annotation, "5").problem


def test_an_annotation_that_is_nested_too_deeply_is_named():
    assert HAMI in registered('[{"id": "a", "mode": ' + "[" * 50_000, "5").problem


@pytest.mark.parametrize(
    ("name", "count"), [("amd.com/cpx_nps", "1152 cards"), ("amd.com/xilinx_u", "2048 cards")]
)
def test_cards_are_counted_no_further_than_the_limit(name, count):
    resources = {f"{name}{number}": "1024" for number in range(100)}
    assert count in read_node(node("n", mode=None, resources=resources)).problem
