import copy
import json
from pathlib import Path

from benchmarks import check
from tests.e2e.cluster import until
from tests.manifests import node

EXAMPLES = Path(__file__).parents[2] / "examples"
TRACE = "--nodes", EXAMPLES / "nodes.csv", "--pods", EXAMPLES / "pods.csv"


def test_replay_places_as_the_simulator_does_and_the_check_can_fail(cluster, tmp_path):
    done = cluster.kubeplace(
        "replay", *TRACE, "-n", cluster.namespace, "--placements", tmp_path / "out", "-o", "json"
    )
    assert done.returncode == 0, done.stderr
    real, simulated = (
        json.loads(done.stdout),
        json.loads(cluster.kubeplace("simulate", *TRACE, "-o", "json").stdout),
    )
    assert real | {"seconds": 0} == simulated | {"seconds": 0}
    assert {"train,big,0;1", "too-big,,", "etl,plain,"} <= set((tmp_path / "out").read_text().split())
    assert "earlier replay" in cluster.kubeplace("replay", *TRACE, "-n", cluster.namespace).stderr

    nodes, pods, allocations = (cluster.list(plural) for plural in ("nodes", "pods", "allocations"))
    assert check.faults(nodes, pods, allocations) == []
    assert "has 0 Allocations" in check.faults(nodes, pods, allocations[1:])[0]
    assert "has no bound pod" in check.faults(nodes, pods[1:], allocations)[0]
    twin = copy.deepcopy(cluster.get("pods", "finetune"))
    twin["metadata"]["uid"] = "twin"
    assert any("pods take 2 of" in fault for fault in check.faults(nodes, [*pods, twin], allocations))

    cluster.delete("pods")
    until(lambda: not cluster.list("allocations"))


def test_replay_leaves_a_node_that_is_not_its_own_alone(cluster):
    cluster.add_nodes(node("big", 1))
    done = cluster.kubeplace("replay", *TRACE, "-n", cluster.namespace)
    assert (done.returncode, "Node big already" in done.stderr) == (2, True)
    assert len(cluster.list("nodes")) == 1
