"""Members that come late get what they would get if they had come at once, and no more."""

from itertools import groupby

import pytest

from tests.controllers import leaderworkerset, mpijob
from tests.controllers.controller import Controller
from tests.controllers.samples import SMALL, WORKER
from tests.controllers.waves import template
from tests.manifests import NVIDIA, room
from tests.memory.loop import in_virtual_time
from tests.operator.test_held_room import bind_all, leader_first, told, with_a_leader
from tests.operator.test_workloads import nodes, play, started
from tests.planning.clusters import waiting
from tests.scheduling.test_gangs import of

SIZE = "kubeplace.io/gang-size"


RESERVED = template({NVIDIA: "8"}, labels={"use": "booked"})


@pytest.mark.parametrize("late", [False, True])
@in_virtual_time
async def test_a_toleration_that_admission_adds_is_expected_too(late):
    taint = {"key": NVIDIA, "value": "present", "effect": "NoSchedule"}
    cluster, extender = await started([one | {"spec": {"taints": [taint]}} for one in nodes(2)])
    controller = Controller(cluster, leaderworkerset.owner("serve", WORKER, 2, leader_ready=late))
    for name in controller.sync() + controller.sync():
        toleration = {"key": NVIDIA, "operator": "Exists", "effect": "NoSchedule"}
        controller._store.patch(cluster.api.pod(name), {"spec": {"tolerations": [toleration]}})
    assert await bind_all(cluster, extender), told(cluster)


@pytest.mark.parametrize(
    "owner",
    [
        mpijob.owner("t", RESERVED, 2),
        mpijob.owner("t", RESERVED, 2, wait_for_workers=True),
        leaderworkerset.owner("t", RESERVED, 3, leader=SMALL),
        leaderworkerset.owner("t", RESERVED, 3, leader=SMALL, leader_ready=True),
    ],
    ids=["mpi", "mpi-launcher-last", "lws", "lws-leader-ready"],
)
@in_virtual_time
async def test_a_gang_starts_in_its_reservation(owner):
    rooms = [room(f"r{n}", f"n{n}", *range(8), selector={"matchLabels": {"use": "booked"}}) for n in range(2)]
    cluster, extender = await started(nodes(2), of("default", rooms))
    assert len(await play(cluster, extender, Controller(cluster, owner))) == 3, told(cluster)


@in_virtual_time
async def test_a_leader_expects_the_workers_of_its_own_revision():
    cluster, extender = await started(nodes(8))
    controller = Controller(cluster, leader_first(size=4))
    controller.sync()
    controller._store.patch(controller.owner, {"spec": leader_first(size=2)["spec"]})
    assert await bind_all(cluster, extender) == ["serve-0"], told(cluster)


@in_virtual_time
async def test_a_leader_that_keeps_crashing_does_not_keep_its_room():
    cluster, extender, controller = await with_a_leader(nodes(2))
    held = []
    for _ in range(12):
        await cluster.wait(300)
        held.append(bool(cluster.rooms()))
        old = cluster.api.pod("serve-0")["metadata"]["uid"]
        controller.replace("serve-0")
        # The garbage collector, which the harness lacks.
        for (_, name), one in list(cluster.api.objects["allocations"].items()):
            if "heldFor" in one["spec"] and one["metadata"]["ownerReferences"][0]["uid"] == old:
                cluster.api.remove("allocations", name)
        await bind_all(cluster, extender)
    assert not all(held)


@in_virtual_time
async def test_slow_leaders_do_not_take_the_room_of_each_others_workers():
    cluster, extender = await started(nodes(6))
    controller = Controller(cluster, leader_first(size=3, groups=4))
    controller.sync()
    bound = await bind_all(cluster, extender)
    for _ in range(2):
        await cluster.wait(605)
        bound += await bind_all(cluster, extender)
    controller.run(*bound)
    result = await play(cluster, extender, controller)
    assert sum(name.count("-") == 2 for name in result) == 4, result


@in_virtual_time
async def test_workers_to_come_do_not_evict_with_their_leaders_priority():
    cluster, extender = await started(nodes(2), [waiting(name, {NVIDIA: 8}, priority=5) for name in "xy"])
    await bind_all(cluster, extender)
    leader = template({"cpu": "1"}, priority=9, priorityClassName="high")
    worker = template({NVIDIA: "8"}, priority=0, priorityClassName="low")
    Controller(cluster, leader_first(size=3, worker=worker, leader=leader)).sync()
    await cluster.wait(2)
    assert cluster.api.evicted == []


@in_virtual_time
async def test_leaders_start_in_a_reservation_only_as_far_as_it_holds_their_workers():
    rooms = [room(f"r{n}", f"n{n}", *range(8), selector={"matchLabels": {"use": "booked"}}) for n in range(4)]
    cluster, extender = await started(nodes(4), of("default", rooms))
    controller = Controller(cluster, leader_first(worker=RESERVED, groups=4))
    controller.sync()
    assert len(await bind_all(cluster, extender)) == 2


@in_virtual_time
async def test_a_tenant_that_leaves_the_whole_cluster_unused_gets_it_ever_more_seldom():
    cluster, extender = await started(nodes(4))
    for name in "abc":
        Controller(cluster, leader_first(name, size=5, leader=SMALL)).sync()
    held = []
    for _ in range(175):
        await bind_all(cluster, extender)
        held.append(bool(cluster.rooms()))
        await cluster.wait(8)
    assert [round(len(list(span)) / 5) * 50 for _, span in groupby(held)][:4] == [600, 150, 600, 300]


@in_virtual_time
async def test_members_that_no_cluster_of_this_size_could_hold_are_not_even_built():
    cluster, _ = await started(nodes(2))
    Controller(cluster, leader_first(size=100, leader=SMALL)).sync()
    await cluster.wait(1)
    assert "expects 99 members, more than the cluster can hold" in told(cluster)
