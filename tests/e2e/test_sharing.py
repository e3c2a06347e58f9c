"""A full cluster: preemption, gangs, quotas and spot."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import yaml

from tests.e2e.audits import pods_of, workload
from tests.e2e.cluster import Cluster, condition, scheduler_config, until
from tests.e2e.definitions import foreign_kind
from tests.e2e.test_faults import frozen
from tests.e2e.test_reservations import MINE, in_phase, reservation
from tests.manifests import GPU, MILLI, node, pod, resource

SPOT, HIGH = {"kubeplace.io/supply": "spot"}, {"priorityClassName": "test-high"}

pytestmark = pytest.mark.usefixtures("high_priority")


def names(cluster, *, bound=True):
    return sorted(p["metadata"]["name"] for p in cluster.list("pods") if ("nodeName" in p["spec"]) == bound)


def member(gang, number, size, limits, annotations=None, **spec):
    annotations = {"kubeplace.io/gang-size": str(size)} | (annotations or {})
    return pod(
        f"{gang}-{number}", limits, labels={"kubeplace.io/gang": gang}, annotations=annotations, **spec
    )


def fill(cluster, *pods):
    for one in pods:
        cluster.create(one)
        cluster.bound(one["metadata"]["name"])


def quota(tenant, weight=1, **amounts):
    entries = [{"resourceClass": "PGPU", **amounts}]
    return resource(
        "PlacementQuota", tenant.namespace, namespaces=[tenant.namespace], weight=weight, resources=entries
    )


def test_exactly_one_victim_is_evicted_and_its_room_is_held(cluster):
    cluster.add_nodes(node("n", 2))
    fill(cluster, pod("a", {MILLI: 500}), pod("filler", {MILLI: 500}), pod("b", {MILLI: 500}))
    cluster.delete("pods", "filler")
    until(lambda: len(cluster.list("allocations")) == 2)
    for name in "ab":
        cluster.patch("pods", name, {"metadata": {"finalizers": ["example.com/slow"]}})
    cluster.create(pod("high", {GPU: 1}, **HIGH))
    (victim,) = until(
        lambda: [p["metadata"]["name"] for p in cluster.list("pods") if "deletionTimestamp" in p["metadata"]]
    )
    # The free half of the victim's card is the preemptor's already.
    cluster.create(pod("small-1", {MILLI: 500}), pod("small-2", {MILLI: 500}))
    assert len({"small-1", "small-2"} & set(cluster.decided()[0])) == 1
    assert (
        f"Room is held for it on n, once {cluster.namespace}/{victim}"
        in cluster.kubeplace("explain", "high", "-n", cluster.namespace).stdout
    )
    cluster.patch("pods", victim, {"metadata": {"finalizers": None}})
    cluster.bound("high")
    assert len(names(cluster)) == 3
    assert (
        f"Preempted for {cluster.namespace}/high: it has a higher priority"
        in cluster.kubeplace("explain", victim, "-n", cluster.namespace).stdout
    )
    until(lambda: not cluster.faults())


def test_a_budget_sends_preemption_to_another_node_and_cpu_counts_too(cluster):
    cluster.add_nodes(node("a", 1))
    cluster.create(workload("web", {GPU: 1}))
    manifest = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "pdb"}}
    cluster.create(manifest | {"spec": {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 1}})
    until(lambda: cluster.get("poddisruptionbudgets", "pdb")["status"].get("currentHealthy"))
    cluster.add_nodes(node("b", 1))
    fill(cluster, pod("x", {MILLI: 500}), pod("y", {MILLI: 500}))
    (web,) = pods_of(cluster, "web")
    cluster.create(pod("high", {GPU: 1}, **HIGH))
    assert cluster.bound("high")[0] == "b"
    fill(cluster, pod("hog-1", {"cpu": 60}), pod("hog-2", {"cpu": 60}))
    fill(cluster, pod("hungry", {"cpu": 60}, **HIGH))
    assert len([name for name in names(cluster) if name.startswith("hog")]) == 1
    assert pods_of(cluster, "web")[0]["metadata"]["uid"] == web["metadata"]["uid"]


def test_the_stock_preemption_evicts_only_where_the_cards_fit_too(cluster, launch):
    """The victim on a has the lower priority, but a's card is not its to give."""
    cluster.add_nodes(node("a", 1), node("b", 1))
    cluster.kubectl("cordon", "b")
    fill(cluster, pod("card", {GPU: 1}, **HIGH), pod("on-a", {"cpu": 60}))
    cluster.kubectl("uncordon", "b")
    fill(cluster, pod("on-b-1", {"cpu": 30}), pod("on-b-2", {"cpu": 30}))
    config = scheduler_config(cluster.folder, cluster.extender, "stock")
    config["profiles"][0]["plugins"]["postFilter"] = {"disabled": [{"name": "DynamicResources"}]}
    (file := cluster.folder.private("stock.yaml")).write_text(yaml.safe_dump(config))
    launch(
        [cluster.folder.kubectl.resolve().with_name("kube-scheduler"), f"--config={file}", "--secure-port=0"]
    )
    cluster.create(pod("high", {GPU: 1, "cpu": 60}, schedulerName="stock", **HIGH))
    assert cluster.bound("high")[0] == "b"
    assert names(cluster) == ["card", "high", "on-a"]


def test_a_gang_waits_if_only_the_sum_of_the_nodes_would_hold_it(cluster):
    cluster.add_nodes(*(node(f"n{i}", resources={"cpu": "6"}) for i in range(10)))
    cluster.create(*(member("g", i, 12, {"cpu": 4}) for i in range(9)))
    cluster.refused("g-8", "more of its gang")
    assert (
        "Waiting for 3 more of its gang g"
        in cluster.kubeplace("explain", "g-0", "-n", cluster.namespace).stdout
    )
    cluster.create(*(member("g", i, 12, {"cpu": 4}) for i in range(9, 12)))
    # Gangs are heard in the order of their age, so once this one runs, the first has been turned down.
    fill(cluster, member("z-later", 0, 1, {"cpu": 1}))
    assert names(cluster) == ["z-later-0"]
    until(lambda: len(cluster.list("allocations")) == 1)
    cluster.add_nodes(*(node(f"n{i}", resources={"cpu": "6"}) for i in (10, 11)))
    until(lambda: len(names(cluster)) == 13)


def test_one_gang_runs_whole_and_gives_its_room_back_when_it_breaks(cluster):
    cluster.add_nodes(node("a", 4), node("b", 4))
    cluster.create(*(member(gang, i, 6, {GPU: 1}) for i in range(6) for gang in "xy"))
    until(lambda: len(names(cluster)) == 6 and not cluster.faults())
    (first,) = {name[0] for name in names(cluster)}
    # The queue may hold room for the other gang.
    assert sum(one["spec"]["consumer"]["kind"] == "Pod" for one in cluster.list("allocations")) == 6
    cluster.delete("pods", f"{first}-0")
    until(lambda: names(cluster) == [f"{'xy'.replace(first, '')}-{i}" for i in range(6)])


def test_a_jobs_annotation_makes_a_gang_in_one_rack_that_preempts_whole(cluster):
    cluster.add_nodes(*(node(name, 1, labels={"rack": name[0]}) for name in ("x1", "x2", "y1", "y2")))
    fill(cluster, pod("firm", {GPU: 1}, nodeSelector={"rack": "x"}, **HIGH))
    fill(cluster, *(pod(f"low-{i}", {GPU: 1}) for i in range(3)))
    template = pod("", {GPU: 1}, restartPolicy="Never", **HIGH)
    annotations = {"kubeplace.io/gang-size": "2", "kubeplace.io/gang-topology": "rack"}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train", "annotations": annotations}}
    cluster.create(
        job | {"spec": {"parallelism": 2, "completions": 3, "template": {"spec": template["spec"]}}}
    )

    def workers():
        running = (p for p in cluster.list("pods") if p["status"]["phase"] == "Running")
        return {
            p["metadata"]["name"]: p["spec"]["nodeName"]
            for p in running
            if p["metadata"]["name"].startswith("train")
        }

    first = until(lambda: len(found := workers()) == 2 and found)
    assert sorted(first.values()) == ["y1", "y2"]
    assert len(names(cluster)) == 4
    # The last completion runs alone: those that have succeeded count.
    with frozen(cluster, "operator"):
        for name in first:
            cluster.patch("pods", f"{name}/status", {"status": {"phase": "Succeeded"}})
    until(lambda: workers().keys() - first.keys())


def test_a_pod_group_gives_the_size(cluster):
    cluster.add_nodes(node("n", 3))
    with foreign_kind(cluster, "scheduling.x-k8s.io", "v1alpha1", "PodGroup"):
        group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "metadata": {"name": "g"}}
        cluster.kubectl("create", "-f", "-", stdin=group | {"spec": {"minMember": 2}})
        members = [pod(f"m{i}", {GPU: 1}, labels={"scheduling.x-k8s.io/pod-group": "g"}) for i in range(2)]
        cluster.create(members[0])
        until(lambda: "Waiting for 1 more of its gang g" in cluster.call("GET", "events").text)
        assert names(cluster) == []
        cluster.create(members[1])
        until(lambda: names(cluster) == ["m0", "m1"])


def test_a_limit_holds_in_a_burst_at_two_replicas(cluster, extra_extender):
    cluster.add_nodes(node("a", 8), node("b", 8))
    cluster.create(quota(cluster, limit="2.5"))
    cluster.create(pod("probe", {GPU: 4}))
    cluster.refused("probe", "Over quota by 1.5 cards")
    assert "Over quota by 1.5 cards" in cluster.kubeplace("explain", "probe", "-n", cluster.namespace).stdout
    extenders = cluster.extender, extra_extender()
    pods = [cluster.create(pod(f"p{i}", {MILLI: 500}, schedulerName="nobody"))["metadata"] for i in range(24)]

    def bind(number):
        body = {
            "PodName": pods[number]["name"],
            "PodNamespace": cluster.namespace,
            "PodUID": pods[number]["uid"],
        }
        return Cluster(cluster.site, cluster.namespace).verb(
            "bind", body | {"Node": "ab"[number % 2]}, extenders[number % 2]
        )

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(bind, range(24)))
    assert 1 <= len(names(cluster)) <= 5
    for number in range(24):
        bind(number)
    assert len(names(cluster)) == 5
    until(
        lambda: (
            cluster.get("placementquotas", cluster.namespace).get("status", {}).get("summary")
            == "GPUs 2.5/2.5"
        )
    )


def test_a_borrowed_guarantee_is_taken_back(cluster, other):
    cluster.add_nodes(node("n", 4))
    cluster.create(quota(cluster, guarantee=2), quota(other, guarantee=2))
    fill(other, *(pod(f"borrower-{i}", {GPU: 1}, **HIGH) for i in range(4)))
    cluster.create(*(pod(f"owner-{i}", {GPU: 1}) for i in range(3)))
    until(lambda: len(names(cluster)) == 2)
    assert len(names(other)) == 2
    assert "takes back its guarantee" in other.call("GET", "events").text


def test_a_departments_guarantee_comes_back_despite_a_disruption_budget(cluster, other):
    def row():
        return cluster.kubectl("get", "pq", "team", "--no-headers").split()

    cluster.add_nodes(node("n", 1))
    cluster.create(workload("web", {GPU: 1}))
    manifest = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "pdb"}}
    cluster.create(manifest | {"spec": {"selector": {"matchLabels": {"app": "web"}}, "minAvailable": 1}})
    until(lambda: cluster.get("poddisruptionbudgets", "pdb")["status"].get("currentHealthy"))
    cluster.create(resource("PlacementQuota", "team", namespaces=[other.namespace], parent="department"))
    until(lambda: "ParentMissing" in row())
    guarantee = [{"resourceClass": "PGPU", "guarantee": 1}]
    cluster.create(resource("PlacementQuota", "department", resources=guarantee))
    other.create(pod("p", {GPU: 1}))
    until(lambda: "Valid" in row())
    said = cluster.kubeplace("explain", "p", "-n", other.namespace).stdout
    assert f"PodDisruptionBudget {cluster.namespace}/pdb allows 0 disruptions" in said
    cluster.patch("placementquotas", "department", {"spec": {"reclaimGraceSeconds": 0}})
    other.bound("p")
    assert "Reclaiming" in cluster.call("GET", "events").text


def test_free_cards_go_by_weight_and_not_by_age(cluster, other):
    cluster.add_nodes(node("n", 8))
    cluster.create(quota(cluster), quota(other, weight=3))
    fill(cluster, *(pod(f"first-{i}", {GPU: 1}) for i in range(8)))
    for tenant in (cluster, other):
        tenant.create(*(pod(f"next-{i}", {GPU: 1}) for i in range(7)))
        for i in range(7):
            tenant.refused(f"next-{i}", "Not enough GPUs")
    for i in range(7):
        cluster.delete("pods", f"first-{i}")
        until(lambda i=i: f"first-{i}" not in (mine := names(cluster)) and len(mine) + len(names(other)) == 8)
    assert (len(names(cluster)), len(names(other))) == (2, 6)


def test_a_large_pod_gets_a_node_as_it_drains_and_is_told_when(cluster):
    def lasting(name, time):
        return pod(name, {GPU: 1}, annotations={"kubeplace.io/run-time": time})

    def explained(name, *flags):
        return cluster.kubeplace("explain", name, "-n", cluster.namespace, *flags).stdout

    cluster.add_nodes(node("n", 2))
    fill(cluster, lasting("old-1", "1h"), lasting("old-3", "3h"))
    cluster.create(pod("large", {GPU: 2}))
    until(lambda: len(cluster.list("allocations")) == 3)
    found = json.loads(explained("large", "-o", "json"))
    wait = datetime.fromisoformat(found["expectedStart"]) - datetime.now(UTC)
    assert (found["heldRoom"]["nodes"], wait.total_seconds()) == (["n"], pytest.approx(3 * 3600, abs=300))
    cluster.delete("pods", "old-1")
    until(lambda: len(cluster.list("allocations")) == 2)
    cluster.create(lasting("long", "5h"))
    cluster.refused("long", "1 idle card is held for a waiting workload until")
    assert "A pod that declares kubeplace.io/run-time of 2h5" in explained("long")
    fill(cluster, lasting("short", "10m"))
    for name in ("short", "old-3"):
        cluster.delete("pods", name)
    cluster.bound("large")
    assert names(cluster, bound=False) == ["long"]


def test_spot_pods_use_idle_and_reserved_room_and_yield_it(cluster, other):
    rule = resource("NodeRule", "all", aggregates=["priced"])
    cluster.create(
        rule, resource("Aggregate", "priced", cardPrice={"onDemand": 3600, "reserved": 1800, "spot": 900})
    )
    cluster.add_nodes(node("n", 2))
    cluster.create(reservation())
    (room,) = in_phase(cluster, "Held")["rooms"]
    fill(
        other,
        *(pod(f"spot-{i}", {GPU: 1}, annotations=SPOT, terminationGracePeriodSeconds=1) for i in range(2)),
    )
    assert in_phase(cluster, "Held")["taken"] == 0
    other.patch("pods", "spot-0", {"metadata": {"finalizers": ["example.com/slow"]}})

    fill(cluster, pod("reserved", {GPU: 1}, labels=MINE))
    assert cluster.bound("reserved")[1] == [f"n.{room['cards'][:-2]}"]
    assert names(other) == ["spot-0"]
    rows = json.loads(cluster.kubeplace("usage", "-A", "--by=namespace", "-o", "json").stdout)
    assert {row["namespace"]: row["costPerHour"] for row in rows} == {
        cluster.namespace: 1800,
        other.namespace: 900,
    }

    def counter(name, **labels):
        lines = cluster.http.get(f"{cluster.operator}/metrics", timeout=10).text.splitlines()
        own = (
            line
            for line in lines
            if line.startswith(name) and all(f'{k}="{v}"' in line for k, v in labels.items())
        )
        return float(re.split(r"\s", next(own, "x 0"))[-1])

    seconds = until(
        lambda: counter("kubeplace_card_seconds_total", tenant_namespace=cluster.namespace, supply="reserved")
    )
    assert (
        seconds / 2 - 1e-3
        <= counter("kubeplace_cost_total", tenant_namespace=cluster.namespace)
        <= seconds / 2 + 5
    )

    cluster.create(pod("on-demand", {GPU: 1}))
    until(lambda: condition(other.get("pods", "spot-0"), "DisruptionTarget"))
    other.patch("pods", "spot-0", {"metadata": {"finalizers": None}})
    cluster.bound("on-demand")
