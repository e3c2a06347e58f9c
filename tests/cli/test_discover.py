import json

import pytest

from tests.discovery.machines import gpu_xml, resource_slice, smi_xml, specs
from tests.manifests import kubeplace, node

XML = smi_xml(gpu_xml(0), gpu_xml(1, "<gpu_recovery_action>Reset</gpu_recovery_action>"))


def test_the_table_has_a_line_for_each_card():
    done = kubeplace("discover", "--nvidia-smi", "-", stdin=XML)
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "PROVIDER MODEL MIB RESERVED NUMA RESOURCE NOTES",
        "node.gpu-0 Tesla T4 16384 400 - nvidia.com/gpu",
        "node.gpu-1 Tesla T4 16384 400 - nvidia.com/gpu disabled: the driver asks for recovery: Reset",
    ]


def test_inputs_combine_into_manifests_that_other_commands_read(tmp_path):
    (tmp_path / "xml").write_text(XML, encoding="utf-16")
    manifest = json.dumps(node("n", 2, mode=None))
    done = kubeplace(
        "discover", "--nvidia-smi", tmp_path / "xml", "--node", "-", "-o", "json", stdin=manifest
    )
    found = specs(json.loads(done.stdout)["items"])
    assert (found["n.gpu-1"]["device"]["id"], found["n.vcpu"]["total"], "n.gpu-2" in found) == (
        "GPU-1",
        64,
        False,
    )
    assert "0/15984" in kubeplace("tree", "-f", "-", stdin=done.stdout).stdout


def test_without_an_input_it_reads_this_machine():
    done = kubeplace("discover", "-o", "json")
    assert "nodeName" in json.loads(done.stdout)["items"][-1]["spec"]


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("--nvidia-smi", XML[:200], "cut short"),
        ("--node", "", "no Node"),
        ("--node", json.dumps(node("n", labels={"nvidia.com/gpu.count": "N/A"})), "gpu.count: 'N/A'"),
        ("--node", json.dumps(node("n") | {"status": {"capacity": [1]}}), "must be maps"),
        ("--resource-slices", json.dumps(resource_slice("n", count=2)), "only 1 of its 2"),
        ("--resource-slices", json.dumps(resource_slice("n", {"attributes": {}})), "`name`"),
        ("--sysfs", "", "not a folder"),
    ],
)
def test_bad_input_is_one_line(option, text, cause):
    done = kubeplace("discover", option, "-", stdin=text)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert cause in done.stderr
