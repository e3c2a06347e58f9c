import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.e2e.cluster import Cluster, condition, scheduler_config, until
from tests.e2e.test_chart import rendered
from tests.manifests import GPU, MILLI, SPECS, inventory, node, pod, policy, provider, resource

EXAMPLES = Path(__file__).parents[2] / "examples"
MEMBER, POLICY = {"kubeplace.io/server-group": "g"}, "kubeplace.io/policy"


def checked(cluster, plural, name):
    """Waits for the operator's verdict on the newest spec."""

    def verdict():
        found = cluster.get(plural, name)
        ready = condition(found, "Ready")
        return ready.get("observedGeneration") == found["metadata"]["generation"] and ready

    return until(verdict)


def set_policy(cluster, name="default", **spec):
    cluster.kubectl("apply", "-f", "-", stdin=policy(name, **spec))
    return checked(cluster, "placementpolicies", name)


def host_of(cluster, name, limits=None, **more):
    cluster.create(pod(name, limits or {MILLI: 100}, **more))
    return cluster.bound(name)[0]


def test_an_edit_a_namespace_and_a_pod_each_change_the_policy(cluster):
    cluster.add_nodes(*(node(name, 1) for name in "abc"))
    first = host_of(cluster, "first")
    assert host_of(cluster, "packed") == first
    set_policy(cluster, preset="spread")
    assert host_of(cluster, "spread") != first

    cluster.kubectl("annotate", "namespace", cluster.namespace, f"{POLICY}=tight")
    assert host_of(cluster, "its-own", annotations={POLICY: "default"}) != first
    cluster.create(pod("waits", {MILLI: 100}))
    cluster.refused("waits", "PlacementPolicy 'tight' does not exist")
    set_policy(cluster, "tight", preset="power-saving")
    assert cluster.bound("waits")[0] == first


def test_an_invalid_policy_is_refused_or_leaves_the_last_good_one(cluster, extra_extender):
    refused = cluster.try_create(policy(filters=[{"name": "Ram"}]))
    assert (refused.status_code, "docs/policy.md" in refused.text) == (422, True)
    cluster.add_nodes(node("a"), node("b"))
    set_policy(cluster, filters=[{"name": "Json", "query": '["=", "$host", "b"]'}])
    verdict = set_policy(cluster, filters=[{"name": "Json", "query": "[" * 10_000}])
    assert (verdict["status"], "nested deeper" in verdict["message"]) == ("False", True)
    cluster.create(pod("deep", annotations={"kubeplace.io/query": "[" * 10_000}))
    cluster.refused("deep", "nested deeper")
    assert host_of(cluster, "p", {"cpu": 1}) == "b"
    assert cluster.verb("filter", {"Pod": pod(), "NodeNames": ["a", "b"]}, extra_extender())["NodeNames"] == [
        "b"
    ]


def test_twenty_anti_affine_pods_on_ten_hosts(cluster):
    cluster.add_nodes(*(node(f"n{i}") for i in range(10)))
    cluster.create(resource("ServerGroup", "g", policy="anti-affinity"))
    cluster.create(*(pod(f"p{i}", labels=MEMBER) for i in range(20)))
    bound, refused = until(lambda: len((split := cluster.decided())[0]) >= 10 and split)
    assert len({cluster.bound(name)[0] for name in bound}) == len(bound) == 10
    cluster.refused(refused[0], "10 ServerGroup g (anti-affinity) is at its limit of 1")
    cluster.delete("pods", bound[0])
    until(lambda: [len(names) for names in cluster.decided()] == [10, 9])


@pytest.mark.parametrize(("kind", "most"), [("anti-affinity", 2), ("affinity", 9)])
def test_a_group_holds_between_racing_replicas(cluster, extra_extender, kind, most):
    cluster.add_nodes(*(node(f"n{i}", labels={"rack": str(i % 2)}) for i in range(6)))
    cluster.create(resource("ServerGroup", "g", policy=kind, domain="rack"))
    extenders = [extra_extender(), extra_extender(), cluster.extender]
    uids = [
        cluster.create(pod(f"p{i}", labels=MEMBER, schedulerName="nobody"))["metadata"]["uid"]
        for i in range(18)
    ]

    def bind(i):
        body = {"PodName": f"p{i}", "PodNamespace": cluster.namespace, "PodUID": uids[i], "Node": f"n{i % 6}"}
        return Cluster(cluster.folder, cluster.namespace).verb("bind", body, extenders[i % 3])["Error"]

    def race():
        with ThreadPoolExecutor(18) as pool:
            racks = [i % 2 for i, error in enumerate(pool.map(bind, range(18))) if not error]
        assert len(set(racks)) <= 1 if kind == "affinity" else len(set(racks)) == len(racks)
        return len(racks) == most

    until(race)


def test_a_flavor_claims_a_whole_node_and_a_bound_pod_keeps_it(cluster):
    cluster.add_nodes(node("plain", 1), node("metal", 1, labels={"class": "gold"}))
    whole = [{"resourceClass": "CUSTOM_METAL", "total": "1"}]
    cluster.create(resource("NodeRule", "metal", nodeSelector={"class": "gold"}, inventories=whole))
    cluster.create(pod("p", {"cpu": 2}, annotations={"kubeplace.io/flavor": "metal"}))
    cluster.refused("p", "Flavor 'metal' does not exist")
    specs = {"resources:CUSTOM_METAL": "1", "resources:VCPU": "0", "resources:PGPU": "1"}
    cluster.create(resource("Flavor", "metal", extraSpecs=specs))
    assert cluster.bound("p") == ("metal", ["metal.gpu-0"])
    cluster.patch("flavors", "metal", {"spec": {"extraSpecs": {"resources:VCPU": "lots"}}})
    assert "'lots' is not a quantity" in checked(cluster, "flavors", "metal")["message"]
    cluster.create(pod("next", annotations={"kubeplace.io/flavor": "metal"}))
    cluster.refused("next", "its Flavor")
    until(lambda: cluster.status_of("metal.custom-metal").get("used") == "1")
    assert cluster.uses("p") == {("metal", "CUSTOM_METAL"): 1, ("metal.gpu-0", "PGPU"): 1}
    assert cluster.kubeplace("audit").returncode == 0


def test_rules_follow_labels_and_leave_an_administrators_edits(cluster):
    labels = {"example.com/rack": "7", "example.com/tier": "gold-plus", "example.com/gbps": "100"}
    cluster.add_nodes(node("a", 1, labels=labels), node("b", 1, labels={"example.com/gbps": "fast"}))
    cluster.kubectl("apply", "--server-side", "-f", "-", stdin=provider("a", aggregates=["mine"]))
    cluster.kubectl("apply", "-f", EXAMPLES / "policy.yaml")
    until(lambda: cluster.status_of("a.custom-gbps").get("capacity") == "100")
    until(lambda: "CUSTOM_TIER_GOLD_PLUS" in cluster.get("resourceproviders", "a")["spec"]["traits"])
    until(
        lambda: (
            "NodeRule racks: 'fast'" in condition(cluster.get("resourceproviders", "b"), "Ready")["message"]
        )
    )
    cluster.create(pod("p", annotations={SPECS: "resources:CUSTOM_GBPS: 25", POLICY: "zonal"}))
    cluster.refused("p", "kept for other namespaces")

    cluster.patch("noderules", "racks", {"spec": {"aggregates": ["rack-{oops"]}})
    assert "stray brace" in checked(cluster, "noderules", "racks")["message"]
    cluster.kubectl("label", "node", "a", "example.com/rack=8", "--overwrite")
    assert cluster.bound("p")[0] == "a"
    assert set(cluster.get("resourceproviders", "a")["spec"]["aggregates"]) == {"mine", "rack-8"}
    cluster.delete("noderules", "racks")
    until(lambda: cluster.get("resourceproviders", "a")["spec"]["aggregates"] == ["mine"])


def test_what_kubernetes_and_the_core_do_for_novas_other_filters(cluster):
    def labels(name, zone, arch):
        return {
            "kubernetes.io/hostname": name,
            "topology.kubernetes.io/zone": zone,
            "kubernetes.io/arch": arch,
        }

    def beside(kind):
        term = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "kubernetes.io/hostname"}
        return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    cluster.add_nodes(
        node("a", labels=labels("a", "east", "amd64")), node("b", 1, labels=labels("b", "west", "arm64"))
    )
    nic = provider("b.nic-0", parent="b", traits=["CUSTOM_MLX"])
    cluster.create(nic, inventory("b.nic-0", "PCI_DEVICE", 1))
    cpu = {"cpu": 1}
    assert host_of(cluster, "all-hosts", cpu, labels={"app": "x"}) == "a"
    ways = {
        "zone": {"nodeSelector": {"topology.kubernetes.io/zone": "west"}},
        "image-properties": {"nodeSelector": {"kubernetes.io/arch": "arm64"}},
        "different-host": {"affinity": beside("podAntiAffinity")},
        "pci": {"annotations": {SPECS: "{'resources_n:PCI_DEVICE': 1, 'trait_n:CUSTOM_MLX': required}"}},
    }
    assert {name: host_of(cluster, name, cpu, **way) for name, way in ways.items()} == dict.fromkeys(
        ways, "b"
    )
    assert host_of(cluster, "ram", {"memory": "256Gi"}) != host_of(cluster, "more-ram", {"memory": "1Gi"})
    cluster.create(pod("same-host", {GPU: 1}, affinity=beside("podAffinity")))
    cluster.refused("same-host", "pod affinity")
    cluster.kubectl("cordon", "a")
    assert host_of(cluster, "compute", cpu) == "b"


def test_a_pods_own_preference_outweighs_the_policy(cluster):
    cluster.add_nodes(node("a"), node("b", 1, labels={"liked": "yes"}))
    term = {"weight": 1, "preference": {"matchExpressions": [{"key": "liked", "operator": "Exists"}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    assert [host_of(cluster, "plain", {"cpu": 1}), host_of(cluster, "p", {"cpu": 1}, affinity=affinity)] == [
        "a",
        "b",
    ]


def test_a_node_that_failed_to_start_a_pod_is_avoided(cluster):
    cluster.add_nodes(node("failing"), node("b", 1))
    cluster.create(pod("failed", nodeName="failing"))
    until(lambda: cluster.get("pods", "failed")["status"]["phase"] == "Running")
    offer = {"Pod": pod(limits={"cpu": 1}), "NodeNames": ["failing", "b"]}
    assert cluster.verb("filter", offer)["NodeNames"] == ["failing"]
    cluster.patch(
        "pods", "failed/status", {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}}
    )
    until(lambda: cluster.verb("filter", offer)["NodeNames"] == ["b"])


def test_two_cells_share_a_pool_and_never_overdraw_it(cluster, extra_extender, launch, tmp_path):
    cluster.create(resource("NodeRule", "storage", aggregates=["san"]))
    cluster.add_nodes(
        *(node(f"{cell}{i}", labels={"kubeplace.io/cell": cell}) for cell in "ab" for i in range(2))
    )
    pool = provider("pool", traits=["MISC_SHARES_VIA_AGGREGATE"], aggregates=["san"])
    cluster.create(pool, inventory("pool", "CUSTOM_SAN_GB", 100))
    objects, asks = rendered("--set=cells={a,b}"), {SPECS: "resources:CUSTOM_SAN_GB: 10"}
    for cell in "ab":
        deployment = objects["Deployment", f"kubeplace-extender-{cell}"]["spec"]["template"]["spec"]
        extender = extra_extender(
            *(arg for arg in deployment["containers"][0]["args"][1:] if "monitor" not in arg)
        )
        known = cluster.verb("prioritize", {"Pod": pod(), "NodeNames": ["a0", "b0"]}, extender)
        assert [entry["Host"] for entry in known if entry["Score"]] == [f"{cell}0"]
        config = yaml.safe_load(objects["ConfigMap", f"kubeplace-scheduler-{cell}"]["data"]["config.yaml"])
        config = scheduler_config(cluster.folder, extender) | {"profiles": config["profiles"]}
        (tmp_path / cell).write_text(json.dumps(config))
        launch(
            [
                cluster.folder.kubectl.resolve().with_name("kube-scheduler"),
                f"--config={tmp_path / cell}",
                "--secure-port=0",
            ]
        )
        assert (
            host_of(
                cluster, f"{cell}-first", {"cpu": 1}, schedulerName=f"kubeplace-{cell}", annotations=asks
            )[0]
            == cell
        )
    cluster.create(
        *(pod(f"{c}{i}", annotations=asks, schedulerName=f"kubeplace-{c}") for i in range(15) for c in "ab")
    )
    bound, _ = until(lambda: len((split := cluster.decided())[0]) >= 10 and split)
    assert (len(bound), {name[0] == cluster.bound(name)[0][0] for name in bound}) == (10, {True})
    until(lambda: cluster.status_of("pool.custom-san-gb").get("used") == "100")
