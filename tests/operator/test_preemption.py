"""Preemption and gangs, from the watch to the evictions, on the API server in memory."""

from kubeplace.cluster.client import ClusterError
from tests.manifests import GPU, node
from tests.memory.cluster import Cluster, refused
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import gang


def urgent(name="p", limits=None, **fields):
    return refused(waiting(name, limits or {GPU: 1}, priority=9, **fields))


@in_virtual_time
async def test_room_is_held_before_the_eviction_and_goes_to_the_preemptor_alone():
    cluster, held = Cluster(node("a", 1), running("v", "a", 0), urgent(), waiting("other", {GPU: 1})), []
    cluster.api.hooks.append(lambda _, at, __: at.endswith("/eviction") and held.append(cluster.rooms()))
    assert await cluster.evicted() == ["v"]
    assert held[0] == ["a"]
    cluster.api.remove("pods", "v")
    extender = await cluster.extender()
    assert (await extender.filter("other")).node_names == []
    assert await extender.bind("p", "a") == "a.gpu-0"
    await cluster.wait(1)
    assert cluster.rooms() == []


@in_virtual_time
async def test_an_eviction_that_is_refused_is_tried_ever_more_seldom_and_holds_no_room():
    cluster, tries = Cluster(node("a", 1), running("v", "a", 0), urgent()), []

    def refuse(_, address, __):
        if address.endswith("/eviction"):
            tries.append(cluster.clock.monotonic())
            raise ClusterError(429, "a budget forbids it")

    cluster.api.hooks.append(refuse)
    assert await cluster.evicted(200) == []
    assert cluster.rooms() == []
    assert tries[1] - tries[0] < 6 < 30 <= tries[-1] - tries[-2]


@in_virtual_time
async def test_room_that_its_pod_does_not_take_is_given_back():
    cluster = Cluster(node("a", 1), running("v", "a", 0), urgent())
    await cluster.evicted()
    cluster.api.remove("pods", "v")
    await cluster.wait(29)
    assert cluster.rooms() == ["a"]
    await cluster.wait(3)
    assert cluster.rooms() == []


@in_virtual_time
async def test_a_gang_gets_room_only_when_all_of_it_is_there():
    first, second = (refused(waiting(name, {GPU: 1}, **gang("g", 2))) for name in "xy")
    cluster = Cluster(node("a", 1), node("b", 1), first)
    await cluster.evicted()
    assert (cluster.rooms(), cluster.events()) == ([], [("GangWaits", "Waiting for 1 more of its gang g")])
    cluster.add(second)
    await cluster.wait(1)
    assert cluster.rooms() == ["a", "b"]


@in_virtual_time
async def test_a_gang_that_stays_short_gives_its_room_back():
    cluster = Cluster(node("a", 1), running("x", "a", 0, **gang("g", 2)))
    assert await cluster.evicted(59) == []
    await cluster.wait(3)
    assert cluster.api.evicted == ["x"]
