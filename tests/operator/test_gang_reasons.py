"""The event that tells a gang why there is no room for it."""

from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import running
from tests.scheduling.test_gang_reasons import IN_A_RACK, gang, racks

NO_ROOM = "There is no room for its whole gang g: no rack has 4 free nodes; the best, r7, has "


@in_virtual_time
async def test_a_gang_is_told_once_why_there_is_no_room():
    cluster = Cluster(racks(r1=2, r7=4), running("x", "r7-0", 0), gang(4, IN_A_RACK))
    await cluster.evicted(100)
    assert cluster.events() == [("GangWaits", f"{NO_ROOM}3")]


@in_virtual_time
async def test_numbers_that_flicker_make_few_events_and_the_last_is_told():
    cluster, writes = Cluster(racks(r7=4), running("x", "r7-0", 0), gang(4, IN_A_RACK)), []
    cluster.api.hooks.append(lambda _, address, __: "/events/" in address and writes.append(address))
    await cluster.evicted(1)
    for number in range(30):
        cluster.add(running(f"y{number}", "r7-1", 0))
        await cluster.wait(2)
        cluster.api.remove("pods", f"y{number}")
        await cluster.wait(2)
    assert len(writes) <= 3
    cluster.add(running("y", "r7-1", 0), running("z", "r7-2", 0))
    await cluster.wait(130)
    assert cluster.events()[-1] == ("GangWaits", f"{NO_ROOM}1")


@in_virtual_time
async def test_a_node_that_has_no_providers_yet_still_has_its_labels():
    cluster, (new,) = Cluster(gang(2, IN_A_RACK)), racks(r1=1)
    cluster.api.add(new)
    cluster.nodes["r1-0"] = new
    await cluster.evicted(1)
    ((_, message),) = cluster.events()
    assert "No ResourceProvider for this node yet" in message
