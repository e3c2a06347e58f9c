"""Room that is held for a gang's members that do not exist yet."""

from itertools import groupby

from tests.controllers import jobset, leaderworkerset, mpijob, raycluster
from tests.controllers.controller import Controller
from tests.controllers.samples import RACK, SMALL, WORKER
from tests.controllers.waves import template
from tests.manifests import NVIDIA
from tests.memory.cluster import Cluster, refused
from tests.memory.loop import in_virtual_time
from tests.operator.test_workloads import nodes, play, running, started
from tests.planning.clusters import waiting
from tests.scheduling.test_gangs import quota


def leader_first(name="serve", size=2, worker=WORKER, **options):
    return leaderworkerset.owner(name, worker, size, leader_ready=True, **options)


async def bind_all(cluster, extender):
    """Bind the pods that may be bound, and return their names. None of them turns ready."""
    await cluster.wait(1)
    bound = []
    for (_, name), pod in list(cluster.api.objects["pods"].items()):
        passed = [] if pod["spec"].get("nodeName") else (await extender.filter(name)).node_names
        if passed:
            await extender.bind(name, passed[0])
            bound.append(name)
    await cluster.wait(1)
    return bound


async def with_a_leader(*objects, owner=None):
    """Return a cluster on which a leader is bound and not ready, with its extender and its controller."""
    cluster, extender = await started(*objects)
    controller = Controller(cluster, owner or leader_first())
    controller.sync()
    assert await bind_all(cluster, extender) == ["serve-0"]
    return cluster, extender, controller


def told(cluster):
    return "\n".join(message for _, message in cluster.events())


@in_virtual_time
async def test_no_other_pod_gets_the_room_of_the_workers_to_come():
    cluster, extender, controller = await with_a_leader(nodes(2))
    cluster.add(refused(waiting("other", {NVIDIA: 1})))
    await cluster.wait(500)
    assert await bind_all(cluster, extender) == []
    controller.run("serve-0")
    controller.sync()
    assert await bind_all(cluster, extender) == ["serve-0-1"]
    assert cluster.rooms() == []


@in_virtual_time
async def test_the_room_outlives_the_operator():
    cluster, _, controller = await with_a_leader(nodes(2))
    held = dict(cluster.api.objects["allocations"])
    cluster.kill_all()
    controller.run("serve-0")
    controller.sync()
    await cluster.operator()
    await cluster.wait(5)
    assert cluster.api.objects["allocations"].keys() == held.keys()
    assert await bind_all(cluster, await cluster.extender()) == ["serve-0-1"]


@in_virtual_time
async def test_the_room_of_a_leader_that_never_turns_ready_expires():
    cluster, extender, _ = await with_a_leader(nodes(2))
    cluster.add(refused(waiting("other", {NVIDIA: 1})))
    await cluster.wait(600)
    assert await bind_all(cluster, extender) == ["other"]


@in_virtual_time
async def test_workers_that_come_after_their_room_has_expired_start_together():
    cluster, extender, controller = await with_a_leader(nodes(3), owner=leader_first(size=3))
    await cluster.wait(601)
    cluster.add(refused(waiting("other", {NVIDIA: 1})))
    assert await bind_all(cluster, extender) == ["other"]
    controller.run("serve-0")
    controller.sync()
    assert await bind_all(cluster, extender) == []
    cluster.api.remove("pods", "other")
    assert await bind_all(cluster, extender) == ["serve-0-1", "serve-0-2"]


@in_virtual_time
async def test_a_leader_that_is_replaced_and_still_not_ready_waits_ever_longer_for_room():
    cluster, extender, controller = await with_a_leader(nodes(2))
    held = []
    for _ in range(270):
        await cluster.wait(8)
        if not cluster.rooms() and cluster.api.pod("serve-0")["spec"].get("nodeName"):
            controller.replace("serve-0")
        await bind_all(cluster, extender)
        held.append(bool(cluster.rooms()))
    spans = [round(len(list(span)) / 5) * 50 for _, span in groupby(held)]
    assert spans[:5] == [600, 150, 600, 300, 600]
    assert "backs off" in told(cluster)


@in_virtual_time
async def test_the_room_goes_with_its_leader():
    cluster, _, controller = await with_a_leader(nodes(2))
    controller.remove("serve-0")
    await cluster.wait(25)
    assert cluster.rooms() == []


@in_virtual_time
async def test_held_room_counts_against_a_quota():
    cluster, extender, _ = await with_a_leader(nodes(4), quota("default", limit=16))
    cluster.add(refused(waiting("other", {NVIDIA: 1})))
    assert await bind_all(cluster, extender) == []
    assert extender.rejections()["OverQuota"]


@in_virtual_time
async def test_a_leader_does_not_start_if_its_workers_would_pass_a_quota():
    cluster, extender = await started(nodes(4), quota("default", limit=15))
    Controller(cluster, leader_first()).sync()
    assert (await bind_all(cluster, extender), cluster.rooms()) == ([], [])


@in_virtual_time
async def test_a_tenant_holds_only_so_much_for_members_to_come():
    cluster, extender = await started(nodes(8))
    controller = Controller(cluster, leader_first(groups=8, leader=SMALL))
    controller.sync()
    assert len(await bind_all(cluster, extender)) == 4
    assert "its tenant may hold 50% of the cluster" in told(cluster)
    await play(cluster, extender, controller)
    controller.run(*(f"serve-{group}" for group in range(4)))
    await play(cluster, extender, controller)
    assert len(running(cluster)) == 16


@in_virtual_time
async def test_held_room_gives_way_to_a_higher_priority_and_evicts_nobody():
    cluster, extender, _ = await with_a_leader(nodes(2))
    cluster.add(refused(waiting("urgent", {NVIDIA: 8}, priority=9)))
    assert (await bind_all(cluster, extender), cluster.api.evicted) == (["urgent"], [])


@in_virtual_time
async def test_a_leader_preempts_for_its_workers_too():
    cluster, extender = await started(nodes(2), [waiting(name, {NVIDIA: 8}) for name in "xy"])
    await bind_all(cluster, extender)
    Controller(cluster, leader_first(worker=template({NVIDIA: "8"}, priority=9))).sync()
    await cluster.wait(1)
    assert sorted(cluster.api.evicted) == ["x", "y"]


@in_virtual_time
async def test_a_replaced_worker_returns_to_its_groups_rack():
    cluster, extender = await started(nodes(4))
    wishes = {"kubeplace.io/gang-topology": RACK}
    controller = Controller(cluster, mpijob.owner("train", WORKER, 2, annotations=wishes))
    await play(cluster, extender, controller)
    before = cluster.api.pod("train-worker-1")["spec"]["nodeName"]
    controller.replace("train-worker-1")
    await cluster.wait(1)
    assert cluster.rooms() == [before]


@in_virtual_time
async def test_a_recognised_gang_that_is_short_is_evicted_only_behind_the_switch():
    for is_on, evicted in ((False, 0), (True, 2)):
        cluster = Cluster(nodes(3))
        await cluster.operator(evicts_inferred_gangs=is_on)
        controller = Controller(cluster, jobset.owner("train", jobset.replicated("w", WORKER, 3)))
        await play(cluster, await cluster.extender(), controller)
        controller.remove(running(cluster)[0])
        await cluster.wait(70)
        assert len(cluster.api.evicted) == evicted


@in_virtual_time
async def test_held_room_counts_as_members_of_a_gang_that_could_be_evicted():
    cluster = Cluster(nodes(2))
    await cluster.operator(evicts_inferred_gangs=True)
    Controller(cluster, leader_first()).sync()
    assert await bind_all(cluster, await cluster.extender()) == ["serve-0"]
    await cluster.wait(590)
    assert cluster.api.evicted == []
    await cluster.wait(80)
    assert cluster.api.evicted == ["serve-0"]


@in_virtual_time
async def test_a_group_that_ran_before_it_was_recognised_is_left_alone():
    cluster, owner = Cluster(nodes(2)), raycluster.owner("ray", raycluster.group("gpu", WORKER, 4))
    pods = raycluster.waves(owner)[0].pods
    cluster.add(pods[:2])
    extender = await cluster.extender()
    assert len(await bind_all(cluster, extender)) == 2
    cluster.add(owner, pods[2:])
    await cluster.operator(evicts_inferred_gangs=True)
    await cluster.wait(20)
    assert len(await bind_all(cluster, extender)) == 1
    await cluster.wait(200)
    assert cluster.api.evicted == []
