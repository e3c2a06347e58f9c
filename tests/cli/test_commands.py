import csv
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml

from tests.manifests import allocation, inventory, kubeplace, node, provider

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def fleet(tmp_path):
    def write(*manifests):
        (tmp_path / "fleet.yaml").write_text(yaml.safe_dump_all(manifests))
        return tmp_path / "fleet.yaml"

    return write


@pytest.mark.parametrize(
    "name",
    [
        "demo",
        "sandbox up",
        "sandbox down",
        "tree",
        "candidates",
        "simulate",
        "replay",
        "extender",
        "operator",
        "audit",
        "character",
        "uninstall",
    ],
)
def test_help(name):
    done = kubeplace(*name.split(), "--help")
    assert done.returncode == 0
    assert f"Usage: kubeplace {name}" in done.stdout


def test_help_loads_no_heavy_library():
    code = (
        "import sys, kubeplace.cli.main; print({'kubernetes', 'kopf', 'aiohttp', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True) == "set()\n"


def test_candidates(fleet):
    file = fleet(node("n", 2, memory=16384), allocation("busy", ("n.gpu-0", "PGPU", "600m")))
    done = kubeplace("candidates", "-f", file, "resources=VCPU:2&resources_g=PGPU:500m", "-o", "json")
    allocations = {"n": {"resources": {"VCPU": 2}}, "n.gpu-1": {"resources": {"PGPU": "500m"}}}
    expected = [{"allocations": allocations, "mappings": {"": ["n"], "_g": ["n.gpu-1"]}}]
    assert (done.returncode, json.loads(done.stdout)) == (0, {"allocation_requests": expected})

    done = kubeplace("candidates", "-f", "-", "resources=PGPU:100m&limit=1", stdin=file.read_text())
    assert done.stdout == "n.gpu-0 (0.1 GPUs)\n"
    query = "resources=VCPU:2&resources_g=PGPU:500m,CUSTOM_GPU_MEMORY_MB:8192"
    done = kubeplace("candidates", "-f", file, query)
    assert done.stdout == "n (2 CPUs)  n.gpu-1 (0.5 GPUs, 8Gi of GPU memory)  _g=n.gpu-1\n"
    done = kubeplace("candidates", "-f", file, "resources=PGPU:2", "-o", "json")
    assert (done.returncode, json.loads(done.stdout)) == (1, {"allocation_requests": []})


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (provider("x", parent="x"), "cycle: x -> x"),
        (provider("x", parent="y"), "parent y of provider x does not exist"),
        (provider("x", parnet="n"), "spec.parnet"),
        (inventory("n", "CUSTOM_X", "plenty"), "spec.total: 'plenty' is not a quantity"),
        (inventory("n", "CUSTOM_X", 1, stepSize=0), "spec.stepSize: must be above 0"),
        (inventory("n", "seats", 1), "'seats' is not a standard resource class"),
        (node("m") | {"status": ["up"]}, "must be maps"),
        ({"kind": "Inventory"}, "object 2 has no kind, or no metadata.name"),
    ],
)
def test_a_bad_manifest_is_named_and_the_rest_answer(fleet, bad, cause):
    done = kubeplace("candidates", "-f", fleet(node("n", 1), bad), "resources=PGPU:1")
    assert (done.returncode, done.stdout) == (2, "n.gpu-0 (1 GPU)\n")
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a: [", "line 2"), ("a: " + "[" * 500, "limit of 100 levels"), ("", "no manifests")],
    ids=range(3),
)
def test_an_unreadable_file(tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    done = kubeplace("tree", "-f", tmp_path / "bad.yaml")
    assert done.returncode == 2
    assert cause in done.stderr


def test_tree_keeps_names_as_text(fleet):
    busy = allocation("a", ("n.gpu-1", "PGPU", "500m"), consumer={"kind": "External", "name": "[red]\x1b[2J"})
    file = fleet(node("n", 2, model="T4"), busy)
    assert kubeplace("tree", "-f", file).stdout.splitlines()[1:] == [
        "├─ n.gpu-0  T4  PGPU ░░░░░░░░░░ 0/1  limit: none",
        "└─ n.gpu-1  T4  PGPU █████░░░░░ 500m/1  limit: none  default/[red]\\x1b[2J",
    ]
    (root,) = json.loads(kubeplace("tree", "-f", file, "-o", "json").stdout)["providers"]
    assert root["children"][1]["inventories"] == {"PGPU": {"capacity": "1", "used": "500m"}}


def test_no_cluster_is_one_line():
    done = kubeplace("tree")
    assert done.returncode == 2
    assert done.stderr.startswith("error: no kubeconfig at /nonexistent")
    assert done.stderr.count("\n") == 1


def test_simulate_reports_a_bad_row_and_places_the_rest(tmp_path):
    (tmp_path / "n.csv").write_text("sn,cpu_milli,memory_mib,gpu,model\nNode_1,8000,8192,3,T4\n")
    rows = ["=a,1,1,2,1000", "b,x,1,0,0", "c,1,1,1,600", "d,1,1,1,600", "e,1,1,0,0"]
    (tmp_path / "p.csv").write_text("\n".join(["name,cpu_milli,memory_mib,num_gpu,gpu_milli", *rows]))
    out = tmp_path / "out.csv"
    done = kubeplace(
        "simulate", "--nodes", tmp_path / "n.csv", "--pods", tmp_path / "p.csv", "--placements", out
    )
    assert done.returncode == 2
    assert "line 3: cpu_milli is 'x'" in done.stderr
    assert out.read_text() == "pod,node,gpus\n'=a,Node_1,0;1\nc,Node_1,2\nd,,\ne,Node_1,\n"


def simulate_and_check(nodes_file, pods_file, out, *options):
    done = kubeplace(
        "simulate", "--nodes", nodes_file, "--pods", pods_file, "--placements", out, "-o", "json", *options
    )
    assert done.returncode == 0, done.stderr

    def rows(file):
        return list(csv.DictReader(file.read_text().splitlines()))

    nodes, pods = {n["sn"]: n for n in rows(nodes_file)}, {p["name"]: p for p in rows(pods_file)}
    used, cards = Counter(), Counter()
    for placed in filter(lambda row: row["node"], rows(out)):
        wanted, host = pods[placed["pod"].partition("-copy-")[0]], nodes[placed["node"]]
        indexes = set(map(int, filter(None, placed["gpus"].split(";"))))
        assert len(indexes) == int(wanted["num_gpu"])
        assert all(index < int(host["gpu"]) for index in indexes)
        assert not wanted["gpu_spec"] or host["model"] in wanted["gpu_spec"].split("|")
        used.update({(host["sn"], column): int(wanted[column]) for column in ("cpu_milli", "memory_mib")})
        cards.update({(host["sn"], index): int(wanted["gpu_milli"]) for index in indexes})
    assert all(amount <= int(nodes[name][column]) for (name, column), amount in used.items())
    assert max(cards.values()) <= 1000
    percent = cards.total() / sum(int(n["gpu"]) for n in nodes.values()) / 10
    assert json.loads(done.stdout)["gpuAllocatedPercent"] == pytest.approx(percent, abs=0.01)
    return percent


def test_the_example_trace(tmp_path):
    assert simulate_and_check(EXAMPLES / "nodes.csv", EXAMPLES / "pods.csv", tmp_path / "out.csv") > 80


def test_the_production_trace_fills_the_cards(test_data, tmp_path):
    nodes, pods = (
        test_data / "traces" / f"openb_{name}.csv" for name in ("node_list_gpu_node", "pod_list_default")
    )
    assert simulate_and_check(nodes, pods, tmp_path / "out.csv", "--demand", 130) >= 95


@pytest.mark.parametrize(
    ("value", "status", "output"),
    [
        ("cpu_util=91", 0, "true\n"),
        ("cpu_util=9", 1, "false\n"),
        ("a=1", 1, "unknown: no value for cpu_util\n"),
    ],
)
def test_character(value, status, output):
    done = kubeplace("character", "cpu_util > 90 %", value)
    assert (done.returncode, done.stdout) == (status, output)
