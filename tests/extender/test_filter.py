"""Filter, prioritize and the nudge, on the API server in memory."""

import pytest

from kubeplace.extender.holds import HOLD_SECONDS
from tests.manifests import GPU, MILLI, SPECS, node, room
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import SPOT, gang

NUDGED = "kubeplace.io/nudged"


def nudged(cluster):
    pods = cluster.api.objects["pods"].values()
    return [pod["metadata"]["name"] for pod in pods if NUDGED in pod["metadata"]["annotations"]]


@in_virtual_time
async def test_a_node_that_is_only_full_is_told_from_one_that_could_never_serve():
    cluster = Cluster(node("free", 1), node("full", 1), node("plain"), running("x", "full", 0))
    cluster.add(waiting("p", {GPU: 1}))
    reply = await (await cluster.extender()).filter("p")
    assert reply.node_names == ["free"]
    assert (list(reply.failed_nodes), list(reply.failed_and_unresolvable_nodes)) == (["full"], ["plain"])


@in_virtual_time
async def test_a_card_is_held_from_filter_until_the_hold_lapses():
    cluster = Cluster(node("a", 1), waiting("p", {GPU: 1}), waiting("q", {GPU: 1}))
    extender = await cluster.extender()
    assert (await extender.filter("p")).node_names == ["a"]
    assert (await extender.filter("q")).node_names == []
    await cluster.wait(HOLD_SECONDS - 1)
    assert nudged(cluster) == []
    await cluster.wait(2)
    assert nudged(cluster) == ["q"]


@in_virtual_time
async def test_prioritize_gives_the_top_score_to_the_node_that_it_holds():
    cluster = Cluster(node("empty", 1), node("half", 1), running("x", "half", 0, milli=500))
    cluster.add(waiting("p", {MILLI: 500}), waiting("q", {MILLI: 500}))
    extender = await cluster.extender()
    assert (await extender.filter("p")).node_names == ["empty", "half"]
    assert await extender.prioritize("p") == {"empty": 0, "half": 10}
    assert (await extender.filter("q")).node_names == ["empty"]


@in_virtual_time
async def test_a_pod_is_nudged_only_for_a_node_that_it_was_offered():
    cluster = Cluster(node("a", 1), node("b", 1), running("x", "a", 0), running("y", "b", 0))
    cluster.add(waiting("p", {GPU: 1}), waiting("q", {GPU: 1}))
    extender = await cluster.extender()
    await extender.filter("p", ["a"])
    await extender.filter("q", ["b"])
    cluster.api.remove("pods", "y")
    cluster.api.remove("allocations", "y")
    await cluster.wait(1)
    assert nudged(cluster) == ["q"]


@in_virtual_time
async def test_reserved_room_goes_to_its_own_pod_or_is_lent_to_a_spot_pod():
    cluster = Cluster(node("a", 1), room("r", "a", 0, selector={"matchLabels": {"app": "own"}}))
    cluster.add(waiting("other", {GPU: 1}), waiting("spot", {GPU: 1}, annotations=SPOT))
    extender = await cluster.extender()
    assert (await extender.filter("other")).node_names == []
    assert (await extender.filter("spot")).node_names == ["a"]
    await cluster.wait(HOLD_SECONDS + 1)
    cluster.add(waiting("own", {GPU: 1}, labels={"app": "own"}))
    assert (await extender.filter("spot")).node_names == []
    assert (await extender.filter("own")).node_names == ["a"]


@in_virtual_time
async def test_a_pod_that_must_go_nowhere_is_refused_on_every_node_with_the_reason():
    cluster = Cluster(node("a", 4), room("r", "a", 0, ownerUid="paused", paused=True))
    cluster.add(waiting("paused", {GPU: 1}), waiting("member", {GPU: 1}, **gang("g", 2)))
    cluster.add(waiting("odd", {}, annotations={SPECS: "resources:PGPU: many"}))
    extender = await cluster.extender()
    said = {name: await extender.filter(name) for name in ("paused", "member", "odd")}
    said = {name: reply.failed_and_unresolvable_nodes["a"] for name, reply in said.items()}
    assert said["paused"] == "Reservation r is paused, and holds this pod back"
    assert said["member"] == "Waiting for 1 more of its gang g"
    assert said["odd"].startswith("Unreadable request")


@in_virtual_time
async def test_a_waiting_gang_is_counted_as_such_and_nudged_in_the_turn_of_its_priority():
    members = [waiting(name, {GPU: 1}, priority=9, **gang("g", 2)) for name in "xy"]
    cluster = Cluster(node("a", 2), running("old", "a", 0, 1), waiting("low", {GPU: 1}, priority=1), *members)
    extender, order = await cluster.extender(), []
    for name in ("low", "x", "y"):
        await extender.filter(name)
    assert extender.rejections() == {"GangWaiting": 2, "Insufficient": 1}

    cluster.api.hooks.append(lambda _, address, __: order.append(address.rpartition("/")[2]))
    cluster.api.remove("allocations", "old")
    cluster.api.remove("pods", "old")
    cluster.add(node("b", 1), *(room(f"r{card}", "a", card, selector={}) for card in (0, 1)))
    await cluster.wait(1)
    assert order == ["x", "y", "low"]


@pytest.mark.parametrize(("emptied", "nodes"), [(False, 2), (True, 1)])
@in_virtual_time
async def test_earlier_pods_steer_the_packing_until_their_whole_fleet_is_gone(emptied, nodes):
    cluster = Cluster(node("old", 1), waiting("hungry", {GPU: 1, "cpu": 60}))
    extender = await cluster.extender()
    await extender.filter("hungry")
    for _, name in list(cluster.api.objects["resourceproviders"]) if emptied else ():
        cluster.api.remove("resourceproviders", name, "")
    cluster.add(node("a", 2), node("b", 2), [waiting(name, {MILLI: 500, "cpu": 1}) for name in "wxyz"])
    for name in "wxyz":
        scores = await extender.prioritize(name, (await extender.filter(name, ["a", "b"])).node_names)
        await extender.bind(name, max(scores, key=scores.get))
    assert len({cluster.api.pod(name)["spec"]["nodeName"] for name in "wxyz"}) == nodes


@in_virtual_time
async def test_a_large_gang_lingers_for_its_room_only_as_long_as_its_size_allows():
    members = [waiting(f"m{number}", {GPU: 1}, **gang("g", 300)) for number in range(300)]
    cluster = Cluster([node(f"n{number}", 1) for number in range(300)], members)
    extender, seconds = await cluster.extender(), []
    for name in ("m0", "m1", "m2"):
        began = cluster.clock.monotonic()
        assert (await extender.filter(name)).node_names == []
        seconds.append(round(cluster.clock.monotonic() - began, 1))
    assert seconds == [0.5, 0.2, 0]
