"""Kueue owns the admission of its pods, and kubeplace their placement."""

import pytest

from kubeplace.api.names import PLACEHOLDER
from kubeplace.operator.scaling.placeholders import Placeholders, PlaceholderSettings
from tests.manifests import GPU, MILLI, container, node, pod, resource
from tests.memory.cluster import Cluster, refused
from tests.memory.loop import in_virtual_time
from tests.operator.test_placeholders import scaling, status, template
from tests.operator.test_workloads import refuse
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import SPOT
from tests.scheduling.test_trust import bound, of_kueue, workload

NAMED = {"kueue.x-k8s.io/workload": "w"}
LABELS = {"kueue.x-k8s.io/podset": "main"}
OF_THREE = NAMED | {"kubeplace.io/gang-size": "3"}


def with_kueue(seats, *objects):
    cluster = Cluster(*objects)
    cluster.api.served.add(("kueue.x-k8s.io/v1beta2", "workloads"))
    admitted = workload("w", {GPU: 1}, seats)
    admitted["metadata"]["namespace"] = "default"
    cluster.api.objects["workloads"]["default", "w"] = admitted
    return cluster


def quota(**amounts):
    return resource(
        "PlacementQuota", "team", namespaces=["default"], resources=[{"resourceClass": "PGPU", **amounts}]
    )


def member(name, **spec):
    return waiting(name, {GPU: 1}, labels=LABELS | {"kubeplace.io/gang": "g"}, annotations=OF_THREE, **spec)


def stranger(objects):
    for item in objects:
        item["metadata"]["namespace"] = "other"
    return objects


@pytest.mark.parametrize(
    ("victim", "amounts", "evicted"),
    [
        (SPOT, {"limit": 9}, ["v"]),
        (SPOT, {"limit": 0}, ["v"]),
        ({}, {"limit": 9}, []),
        ({}, {"guarantee": 1}, []),
    ],
)
@in_virtual_time
async def test_an_admitted_pod_evicts_spot_pods_alone_whatever_its_quota(victim, amounts, evicted):
    fleet = node("a", 1), quota(**amounts), stranger(bound("v", {GPU: 1}, annotations=victim))
    cluster = with_kueue(1, *fleet, refused(of_kueue("p", {GPU: 1}, priority=9)))
    assert await cluster.evicted() == evicted


@in_virtual_time
async def test_an_admitted_pod_is_evicted_for_nobody():
    victim = bound("v", {GPU: 1}, labels=LABELS, annotations=NAMED | SPOT)
    cluster = with_kueue(1, node("a", 1), victim, refused(waiting("p", {GPU: 1}, priority=9)))
    assert await cluster.evicted() == []


@pytest.mark.parametrize("unanswered", ["kueue.x-k8s.io", "workloads"])
@pytest.mark.parametrize(("seats", "evicted"), [(1, []), (0, ["v"])])
@in_virtual_time
async def test_nobody_is_evicted_until_the_workloads_have_been_read(unanswered, seats, evicted, caplog):
    victim = bound("v", {GPU: 1}, labels=LABELS, annotations=NAMED)
    cluster = with_kueue(seats, node("a", 1), victim, refused(waiting("p", {GPU: 1}, priority=9)))
    hook = refuse(cluster, unanswered, 503)
    assert await cluster.evicted() == []
    cluster.api.hooks.remove(hook)
    await cluster.wait(40)
    assert cluster.api.evicted == evicted
    assert caplog.text.count("no pod is preempted until Kueue's Workloads have been read") == 1


@in_virtual_time
async def test_a_declared_gang_starts_whole_or_not_at_all_and_in_no_quota():
    cluster = with_kueue(3, node("a", 2), quota(limit=0), *map(member, "xyz"))
    mirror, extender = (await cluster.operator()).mirror, await cluster.extender()
    await cluster.wait(5)
    assert [(await extender.filter(name)).node_names for name in "xyz"] == [[], [], []]
    cluster.add(node("b", 1))
    await cluster.wait(2)
    assert cluster.rooms() == ["a", "b"]
    assert mirror.hosts.quotas.used(mirror.hosts.quotas.quotas[0], ("PGPU", "")) == 0
    for name in "xyz":
        await extender.bind(name, (await extender.filter(name)).node_names[0])


@in_virtual_time
async def test_a_gang_that_runs_in_part_is_left_to_kueue():
    alone = bound("x", {GPU: 1}, labels=LABELS | {"kubeplace.io/gang": "g"}, annotations=OF_THREE)
    assert await with_kueue(3, node("a", 1), alone, member("y"), member("z")).evicted(90) == []


@in_virtual_time
async def test_no_node_drains_for_an_admitted_gang():
    busy = [running(f"r{card}", "a", card, owner="Job") for card in range(3)]
    cluster = with_kueue(3, node("a", 3), *busy, *map(member, "xyz"))
    assert (await cluster.evicted(90), cluster.rooms()) == ([], [])


@pytest.mark.parametrize(("gates", "problems"), [([], 0), ([{"name": "kueue.x-k8s.io/admission"}], 1)])
@in_virtual_time
async def test_a_template_says_that_kueue_gates_its_placeholders(gates, problems):
    api = Cluster(pod("asks", labels={PLACEHOLDER: "t"}, schedulingGates=gates, affinity={})).api
    placeholders = Placeholders(api, PlaceholderSettings("default", "pause", ""), lambda _: False)
    found = await placeholders.keep([api.pod("asks")], {}, {"t": 1})
    assert ["managedJobsNamespaceSelector" in text for text in found.values()] == [True] * problems


def of_a_mixed_gang(name, limits, *, admitted, **fields):
    labels = {"kubeplace.io/gang": "g"} | (LABELS if admitted else {})
    annotations = OF_THREE if admitted else {"kubeplace.io/gang-size": "3"}
    return refused(waiting(name, limits, labels=labels, annotations=annotations, **fields))


@in_virtual_time
async def test_a_member_that_is_not_kueues_gives_its_gang_no_right_to_evict_by_priority():
    victims = [stranger(bound(f"v{card}", {GPU: 1}, card)) for card in range(2)]
    spot = stranger(running("spot", "a", annotations=SPOT)[:1])
    gang = [of_a_mixed_gang(f"m{number}", {GPU: 1}, admitted=True, priority=9) for number in range(2)]
    gang.append(of_a_mixed_gang("z", {"cpu": 1}, admitted=False, priority=8))
    assert await with_kueue(2, node("a", 2), spot, quota(limit=0), victims, gang).evicted(90) == []


@in_virtual_time
async def test_one_admitted_member_brings_no_nodes_for_those_that_a_quota_keeps_out():
    gang = [
        of_a_mixed_gang("a", {GPU: 1}, admitted=True),
        *(of_a_mixed_gang(name, {GPU: 8}, admitted=False) for name in "bc"),
    ]
    assert status(await scaling(with_kueue(1, template(), quota(limit=0), gang)))[0] == 0


@pytest.mark.parametrize(("beside", "nodes"), [({GPU: 1}, ["a"]), ({MILLI: 50}, [])])
@in_virtual_time
async def test_whole_cards_beside_another_containers_share_are_held_to_the_placement_quota(beside, nodes):
    containers = [container({GPU: 4}), container(beside, "side")]
    cluster = with_kueue(1, node("a", 8), quota(limit=1), of_kueue("p", {}, containers=containers))
    cluster.api.objects["workloads"]["default", "w"]["spec"]["podSets"][0]["template"]["spec"] = {
        "containers": containers
    }
    assert ((await (await cluster.extender()).filter("p")).node_names or []) == nodes
