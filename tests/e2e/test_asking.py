from pathlib import Path

from tests.e2e.cluster import until
from tests.manifests import GPU, MILLI, MODELS, NVIDIA, SPECS, container, inventory, node, pod, provider

EXAMPLES = Path(__file__).parents[2] / "examples"
U200, U50 = "amd.com/xilinx_u200_gen3x16_xdma_base_2-0", "amd.com/xilinx_u50_gen3x16_xdma_base_5-0"


def test_the_examples(cluster):
    cluster.kubectl("apply", "-f", EXAMPLES / "nodes.yaml", "-f", EXAMPLES / "pods.yaml")
    assert cluster.bound("whole-card") == ("node-b", ["node-b.gpu-0"])
    assert cluster.bound("quarter-card")[0] == cluster.bound("by-memory")[0] == "node-a"
    cluster.kubectl("apply", "--server-side", "-f", EXAMPLES / "licence-pool.yaml")
    assert cluster.bound("licensed") == ("node-a", [])
    assert cluster.uses("licensed") == {("licences", "CUSTOM_SEAT"): 1}

    until(lambda: cluster.status_of("node-b.gpu-0.pgpu").get("used") == "1")
    rows = [line.split() for line in cluster.kubectl("get", "rp,inv,alloc", "-A").splitlines()]
    assert ["node-b.gpu-0", "PGPU", "1", "1", "0", "True"] in [row[1:7] for row in rows]
    assert ["whole-card", "node-b", "gpu-0=1"] in [row[2:5] for row in rows]
    assert f"{cluster.namespace}/whole-card" in cluster.kubeplace("tree", "node-b").stdout
    assert (
        cluster.kubeplace("candidates", "resources=PGPU:1&in_tree=node-b").stdout == "node-b.gpu-1 (1 GPU)\n"
    )


def test_vendors_and_models(cluster):
    cluster.add_nodes(
        node("amd", mode=None, resources={"amd.com/gpu": "2"}),
        node("t4", 2, model="Tesla-T4"),
        node("a10", 2, model="A10"),
    )
    cluster.create(pod("amd", {"amd.com/gpu": 2}), pod("t4", {NVIDIA: 2}, annotations={MODELS: "P100,T4"}))
    assert cluster.bound("amd") == ("amd", ["amd.gpu-0", "amd.gpu-1"])
    assert cluster.bound("t4") == ("t4", ["t4.gpu-0", "t4.gpu-1"])


def test_fpgas_in_both_modes(cluster):
    cluster.add_nodes(node("v", mode=None, resources={U200: "1", U50: "1"}), node("m", resources={U200: "1"}))
    cluster.create(pod("u50", {U50: 1}), pod("any", {"kubeplace.io/fpga": 1}))
    assert cluster.bound("u50") == ("v", ["v.fpga-1"])
    assert cluster.bound("any") == ("m", ["m.fpga-0"])
    cluster.create(pod("another", {"kubeplace.io/fpga": 1}), pod("u200", {U200: 1}))
    cluster.refused("another", "vendor mode")
    assert cluster.bound("u200") == ("v", ["v.fpga-0"])


def test_a_vendors_fpga_name_on_a_managed_node_whose_plugin_is_off(cluster):
    managed = node("m", resources={U200: "1"})
    managed["status"]["allocatable"][U200] = "0"
    cluster.add_nodes(managed)
    cluster.create(pod("p", {U200: 1}))
    assert cluster.bound("p") == ("m", ["m.fpga-0"])


def test_each_container_gets_its_own_cards(cluster):
    cluster.add_nodes(node("n", 3))
    cluster.create(
        pod("p", containers=[container({GPU: 2}, "a"), container({MILLI: 500}, "b"), container(name="c")])
    )
    cluster.bound("p")
    cards = {c["name"]: c["devices"] for c in cluster.allocation("p")["spec"]["containers"]}
    assert cards == {"a": ["n.gpu-0", "n.gpu-1"], "b": ["n.gpu-2"]}


def test_a_pod_waits_until_a_custom_resource_alone_makes_room(cluster):
    cluster.add_nodes(node("a"), node("b"))
    cluster.create(provider("pool", traits=["MISC_SHARES_VIA_AGGREGATE"], aggregates=["lab"]))
    cluster.create(
        inventory("pool", "CUSTOM_SEAT", 1), pod("one", annotations={SPECS: "resources:CUSTOM_SEAT: 1"})
    )
    cluster.refused("one", "No CUSTOM_SEAT on the node")
    cluster.patch("resourceproviders", "b", {"spec": {"aggregates": ["lab"]}})
    assert cluster.bound("one")[0] == "b"
    cluster.create(pod("two", annotations={SPECS: "resources:CUSTOM_SEAT: 1"}))
    cluster.refused(
        "two", "Not enough CUSTOM_SEAT: the pod asks for 1 on one provider, and the most free is 0"
    )
    cluster.patch("inventories", "pool.custom-seat", {"spec": {"total": 2}})
    assert cluster.bound("two")[0] == "b"


def test_an_unreadable_request_stops_that_pod_alone(cluster):
    cluster.add_nodes(node("n", 1))
    cluster.create(pod("bad", annotations={SPECS: "resources:PGPU: lots"}), pod("good", {MILLI: 500}))
    cluster.bound("good")
    cluster.refused("bad", "'resources:PGPU' is 'lots'")
    until(lambda: "is not a quantity" in cluster.kubectl("describe", "pod", "bad"))
    cluster.patch("pods", "bad", {"metadata": {"annotations": {SPECS: "resources:PGPU: 500m"}}})
    assert cluster.bound("bad") == ("n", ["n.gpu-0"])


def test_a_soft_preference_outweighs_packing(cluster):
    cluster.add_nodes(node("busy", 2), node("liked", 2, labels={"liked": "yes"}))
    cluster.create(pod("first", {MILLI: 500}))
    start = cluster.bound("first")[0]
    other = {"busy": "DoesNotExist", "liked": "Exists"}["liked" if start == "busy" else "busy"]
    term = {"weight": 1, "preference": {"matchExpressions": [{"key": "liked", "operator": other}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster.create(pod("second", {MILLI: 500}, affinity=affinity))
    assert cluster.bound("second")[0] != start


def test_a_deployment_is_packed_and_collected(cluster):
    """One node is the best only for a mix without pods that want most of a node's CPU, such as a new one."""
    cluster.add_nodes(node("a", 2), node("b", 2))
    template = {"metadata": {"labels": {"app": "x"}}, "spec": pod(limits={MILLI: 500, "cpu": 1})["spec"]}
    spec = {"replicas": 4, "selector": {"matchLabels": {"app": "x"}}, "template": template}
    cluster.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "x"}, "spec": spec})
    cluster.kubectl("rollout", "status", "deployment/x")
    assert len({p["spec"]["nodeName"] for p in cluster.list("pods")}) == 1
    assert cluster.faults() == []
    cluster.kubectl("delete", "deployment/x")
    until(lambda: not cluster.list("pods") and not cluster.list("allocations"))
