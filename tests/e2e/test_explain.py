"""For each kind of rejection: the pod is refused for it, and following `explain`'s advice gets it bound."""

import asyncio
import importlib
import json
import pkgutil
import sys

import pytest

from kubeplace import scheduling
from kubeplace.advisor.explain import pending
from kubeplace.cluster.client import Client
from kubeplace.cluster.snapshot import snapshot
from kubeplace.placement.rejections import Rejection
from kubeplace.scheduling.snapshot import Snapshot
from tests.advisor.test_claims import CASES as OFFLINE_CASES
from tests.e2e.cluster import condition, until
from tests.e2e.test_faults import frozen
from tests.e2e.test_plugins import node_metrics
from tests.e2e.test_policy import MEMBER, POLICY
from tests.manifests import (
    GPU,
    MEMORY,
    MILLI,
    MODELS,
    NVIDIA,
    SPECS,
    allocation,
    container,
    inventory,
    node,
    pod,
    policy,
    report,
    resource,
)
from tests.policy.test_card_choice import gpu
from tests.scheduling.test_slots import TENTH, advertising

ONE = node("n", 1, memory=16384, model="Tesla-T4")
TAGGED = [node("n", labels={"x": "a"}), resource("NodeRule", "r", aggregates=["{x}"], traits=["CUSTOM_{x}"])]


def holder(limits=None, name="holder", **more):
    return pod(name, limits, nodeName="n", **more)


def asks(limits=None, **annotations):
    return pod(limits=limits, annotations=annotations)


def spec(text, limits=None):
    return asks(limits, **{SPECS: text})


METRIC = {"name": "m", "resource": "cpu"}
HARD = [container({MILLI: 334 + i}, f"c{i}") for i in range(17)]
# By the rule that refuses it: the cluster, the pod, and what the first advice says.
CASES = {
    "Insufficient": ([ONE, holder({MILLI: 570})], asks({MILLI: 500}), f"ask for {MILLI} 430 instead of 500"),
    "Insufficient, by waiting": (
        [ONE, holder({MILLI: 500}, "a"), holder({MILLI: 500}, "b"), holder({"cpu": 1}, "bystander")],
        asks({GPU: 1}),
        "/a, test-",
    ),
    "Insufficient, of cpu": ([node("n")], asks({"cpu": 100}), "ask for cpu 64 instead of 100"),
    "WrongTraits": ([ONE], asks({GPU: 1}, **{MODELS: "A100"}), "allow the model Tesla-T4"),
    "NoInventory": ([node("n")], asks({GPU: 1}), f"do without {GPU}"),
    "WrongRoot": ([ONE], spec("trait:CUSTOM_X: required"), "drop trait:CUSTOM_X"),
    "WrongUnits": (
        [ONE, inventory("n", "CUSTOM_X", 64, stepSize=8, minUnit=8)],
        spec("resources:CUSTOM_X: 3"),
        "X 8 instead",
    ),
    "NoCompute": (
        [ONE, *(holder({MILLI: 500, MEMORY: "1Gi"}, name) for name in "ab")],
        asks({MEMORY: "1Gi"}),
        "wait for",
    ),
    "NoSlots": (
        [*reversed(advertising("n", 1)), holder(TENTH)],
        asks(TENTH),
        "wait for",
    ),
    "TooFew": ([node("n", 2)], asks({GPU: 3}), f"ask for {GPU} 2 instead of 3"),
    "InsufficientSum": (
        [ONE],
        pod(containers=[container({MEMORY: "10Gi"}, n) for n in "ab"]),
        "6Gi instead of 10Gi",
    ),
    "NoCombination": (
        [node("n", 2)],
        pod(containers=[container({MILLI: 600}, n) for n in "abc"]),
        "400 instead of 600",
    ),
    "TooComplex": ([node("n", 8)], pod(containers=HARD), "instead of"),
    "Unlinked": (
        [node("n", 2)],
        asks({GPU: 2}, **{"kubeplace.io/gpu-topology": "nvlink"}),
        f"{GPU} 1 instead",
    ),
    "Outnumbered": (
        [
            node("n", 2, mode=None, resources={NVIDIA: "1"}),
            allocation("vm", ("n.gpu-1", "PGPU", 1), nodeName="n"),
        ],
        asks({NVIDIA: 1}),
        "wait for allocation/",
    ),
    "VendorMode": ([node("n", 1, mode=None)], asks({MILLI: 250}), f"ask for {NVIDIA} 1 instead of {MILLI}"),
    "PluginMayChoose": (
        [node("n", 2, mode=None), report("n", [gpu(0, model="T4"), gpu(1, model="L4")])],
        asks({NVIDIA: 1}, **{MODELS: "T4"}),
        "allow the model L4",
    ),
    "Undeliverable": (
        [node("n"), report("n", [gpu(0)], deliveryProblem="no NRI")],
        asks({GPU: 1}),
        "mend the agent",
    ),
    "Crowded": ([ONE, holder(), policy(filters=[{"name": "NumInstances", "max": 1}])], asks(), "wait for"),
    "SpecUnmet": ([ONE], spec("capabilities:disk: ssd"), "drop capabilities:disk"),
    "QueryFails": (
        [ONE],
        asks(**{"kubeplace.io/query": '["<", "$cpus", 2]'}),
        "drop the annotation kubeplace.io/query",
    ),
    "UnknownMetric": ([ONE], asks(**{"kubeplace.io/query": '["<", "$metrics.x", 2]'}), "drop the annotation"),
    "OtherTenants": (
        [*TAGGED, resource("Aggregate", "a", tenants=["default"])],
        asks(),
        "in the namespace default",
    ),
    "Isolated": (
        [*TAGGED, resource("Aggregate", "a", requiredTraits=["CUSTOM_A"])],
        asks(),
        "require CUSTOM_A",
    ),
    "GroupRule": (
        [ONE, resource("ServerGroup", "g", policy="anti-affinity"), holder(labels=MEMBER)],
        pod(labels=MEMBER),
        "drop the label",
    ),
    "NoDomain": (
        [ONE, resource("ServerGroup", "g", policy="affinity", domain="rack")],
        pod(labels=MEMBER),
        "drop the label",
    ),
    "NoReading": (
        [ONE, policy("strict", metrics=[METRIC], filters=[{"name": "Metrics"}])],
        asks(**{POLICY: "strict"}),
        "pick the policy default",
    ),
    "PluginRefuses": (
        [ONE, policy("strict", filters=[{"name": "x", "plugin": {"entryPoint": "absent"}}])],
        asks(**{POLICY: "strict"}),
        "pick the policy default",
    ),
    "OverQuota": (
        [
            ONE,
            resource(
                "PlacementQuota",
                "q",
                namespaceSelector={},
                resources=[{"resourceClass": "PGPU", "limit": "300m"}],
            ),
        ],
        asks({MILLI: 500}),
        f"ask for {MILLI} 300 instead of 500",
    ),
    "Outbid": (
        [*TAGGED, resource("Aggregate", "a", price={"onDemand": 64})],
        asks({"cpu": 8}, **{"kubeplace.io/supply": "spot", "kubeplace.io/max-price": "2"}),
        "ask for cpu 2 instead of 8",
    ),
    "CardClosed": (
        [ONE, policy(sharedCards={"maxPods": 1}), holder({MILLI: 100})],
        asks({MILLI: 100}),
        "wait for",
    ),
    "Unreadable": ([ONE], asks(**{"kubeplace.io/flavour": "x"}), "drop the annotation kubeplace.io/flavour"),
    "Taint": (
        [ONE | {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}],
        asks(),
        "tolerate the taint gpu",
    ),
    "NodeSelector": ([ONE], pod(nodeSelector={"zone": "x"}), "drop zone from the nodeSelector"),
    "Unschedulable": ([ONE | {"spec": {"unschedulable": True}}], asks(), "uncordon n"),
    "TooManyPods": ([node("n", resources={"pods": "1"}), holder()], asks(), "wait for"),
}


def explained(cluster):
    async def ask():
        async with Client(cluster.site.kubeconfig) as client:
            return pending(Snapshot(await snapshot(client)), cluster.get("pods", "p"))

    return asyncio.run(ask())


def follow(cluster, advice):
    """Returns the namespace in which the pod should then be bound."""
    if "pod" in advice:
        cluster.delete("pods", "p")
        there = type(cluster)(cluster.site, advice["pod"]["metadata"]["namespace"])
        there.create(advice["pod"])
        return there
    for name in advice.get("waitFor", ()):
        cluster.delete("allocations" if name.startswith("allocation/") else "pods", name.rpartition("/")[2])
    if advice.get("action") == "uncordon":
        cluster.kubectl("uncordon", advice["node"])
    if advice.get("action") == "mendAgent":
        cluster.patch("devicereports", advice["node"], {"spec": {"deliveryProblem": None}})
    return cluster


@pytest.mark.parametrize("rule", CASES)
def test_following_the_advice_gets_the_pod_bound(cluster, rule):
    (machine, *others), wanted, words = CASES[rule]
    early = [
        item
        for item in others
        if item["kind"] in ("NodeRule", "DeviceReport", "Aggregate", "PlacementPolicy", "PlacementQuota")
    ]
    for item in early:
        cluster.create(item)
    cluster.add_nodes(machine)
    for item in (item for item in others if item not in early):
        cluster.create(item)
        if item["kind"] == "Pod" and any(name in str(item) for name in (MILLI, NVIDIA)):
            cluster.uses(item["metadata"]["name"])
    cluster.create(wanted)
    cluster.refused("p", "nodes are available")

    found = explained(cluster)
    live = rule in ("NoReading", "PluginRefuses")
    assert found["beyondTheSnapshot"] if live else found["funnel"][-1]["rule"] == rule.partition(",")[0]
    assert words in found["advice"][0]["text"]
    there = follow(cluster, found["advice"][0])
    assert there.bound("p")[0] == found["advice"][0]["node"]
    there.delete("pods", "p", gracePeriodSeconds=0)


def test_a_node_that_the_operator_has_not_seen(cluster):
    cluster.add_nodes(node("other"))
    with frozen(cluster, "operator"):
        cluster.create(ONE, asks({GPU: 1}))
        cluster.refused("p", "No ResourceProvider")
        assert [advice.get("action") for advice in explained(cluster)["advice"]] == ["startOperator"]
    assert cluster.bound("p")[0] == "n"


def test_a_host_that_is_too_busy(cluster):
    cluster.add_nodes(ONE)
    metrics = [METRIC | {"max": 80, "intervalSeconds": 0.2}]
    with node_metrics(cluster, n="60"):
        cluster.create(policy("strict", metrics=metrics, filters=[{"name": "Metrics"}]))
        offer = {"Pod": asks(**{POLICY: "strict"}), "NodeNames": ["n"]}
        until(lambda: cluster.verb("filter", offer)["FailedNodes"])
        cluster.create(offer["Pod"])
        cluster.refused("p", "above its limit")
        assert follow(cluster, explained(cluster)["advice"][0]).bound("p")[0] == "n"


def test_every_kind_of_rejection_has_a_case():
    for module in pkgutil.walk_packages(scheduling.__path__, "kubeplace.scheduling."):
        importlib.import_module(module.name)
    found = {
        kind.__name__
        for kind in Rejection.__subclasses__()
        if getattr(sys.modules[kind.__module__], kind.__name__) is kind
        # These are about whole gangs, and tests/scheduling/test_gang_reasons.py has them.
        and kind.__module__ != "kubeplace.scheduling.gang_reasons"
    }
    # No pod can ask for the first two, and the others have tests of their own.
    assert found - set(CASES) - set(OFFLINE_CASES) == {
        "WrongAggregates",
        "OutsideTree",
        "MetricTooHigh",
        "NoProvider",
        "OutOfTurn",
        "Promised",
        "Throttled",
        "Barrier",
        "BudgetSpent",
        "KeptOff",
        "HolderIsDue",
        "RoomIsHeld",
    }


def test_explain_as_a_user_runs_it(cluster):
    cluster.add_nodes(node("a", 2), node("b", 1), node("plain"))
    cluster.create(
        allocation(
            "vm", ("a.gpu-1", "PGPU", "570m"), ("a.gpu-0", "PGPU", "200m"), ("b.gpu-0", "PGPU", "300m")
        )
    )
    cluster.create(pod("placed", {MILLI: 400}), pod("waits", {MILLI: 900}))
    host, _ = cluster.bound("placed")
    until(lambda: condition(cluster.get("pods", "waits"), "PodScheduled").get("status") == "False")

    text = cluster.kubeplace("-n", cluster.namespace, "explain", "pod/waits").stdout
    for words in ("Of 3 nodes", "No GPUs on the node", "Nearest misses", f"ask for {MILLI} "):
        assert words in text
    verdict = json.loads(cluster.kubeplace("explain", f"{cluster.namespace}/placed", "-o", "json").stdout)[
        "verdict"
    ]
    assert (verdict["policy"], verdict["passed"], verdict["hosts"][0]["name"]) == (
        "default",
        2,
        host,
    )
    assert "FreeDevices" in verdict["hosts"][1]["scores"]
    assert "FREEDEVICES" in cluster.kubeplace("explain", "placed", "-n", cluster.namespace).stdout
    absent = cluster.kubeplace("explain", "placed")
    assert (absent.returncode, absent.stderr) == (2, "error: the namespace default has no pod 'placed'\n")


def test_without_a_name_it_explains_the_pending_pods_that_match(cluster):
    cluster.add_nodes(ONE)
    cluster.create(pod("placed", {GPU: 1}, labels={"job": "x"}))
    cluster.bound("placed")
    cluster.create(pod("first", {GPU: 1}, labels={"job": "x"}), pod("second", {GPU: 1}))

    def explained(*flags):
        found = json.loads(cluster.kubeplace("explain", "-o", "json", *flags).stdout)["pods"]
        assert all(one["advice"][0]["waitFor"] == [f"{cluster.namespace}/placed"] for one in found)
        return [one["pod"].partition("/")[2] for one in found]

    assert explained("-A") == ["first", "second"]
    assert explained("-n", cluster.namespace, "-l", "job=x") == ["first"]
    assert cluster.kubeplace("explain", "-n", cluster.namespace).stdout.count(" is Pending.") == 2
    none = cluster.kubeplace("explain")
    assert (none.returncode, none.stdout, "namespace default" in none.stderr) == (0, "", True)


def test_a_user_with_rights_in_one_namespace_gets_what_those_allow(cluster, tmp_path):
    cluster.add_nodes(ONE)
    cluster.create(pod("placed", {GPU: 1}))
    cluster.bound("placed")
    cluster.create(pod("waits", {GPU: 1}))
    cluster.refused("waits", "Not enough GPUs")
    cluster.kubectl(
        "create", "rolebinding", "view", "--clusterrole=view", f"--serviceaccount={cluster.namespace}:default"
    )
    access = f"--kubeconfig={cluster.kubeconfig_as('default', tmp_path)}", "-n", cluster.namespace
    until(lambda: "gpu-0=1" in cluster.kubeplace("explain", "placed", *access).stdout)
    # As on a cluster without the visibility API.
    done = cluster.kubeplace("explain", "waits", "--fresh", *access)
    assert (done.returncode, "Not enough GPUs" in done.stderr, "is forbidden" in done.stderr) == (
        2,
        True,
        True,
    )
    assert "Not enough GPUs" in cluster.kubeplace("explain", "--fresh", *access).stderr
