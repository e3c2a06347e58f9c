"""Other projects' workloads, from the first pod to the last bind, on the API server in memory."""

import pytest

from kubeplace.cluster.client import ClusterError
from kubeplace.cluster.snapshot import snapshot
from kubeplace.operator.notices import Notices
from kubeplace.scheduling.snapshot import Snapshot
from tests import manifests
from tests.controllers import jobset, kai, leaderworkerset, pytorchjob, volcano
from tests.controllers.controller import Controller
from tests.controllers.samples import RACK, SAMPLES, WORKER
from tests.controllers.waves import template
from tests.extender.test_filter import nudged
from tests.manifests import NVIDIA, node
from tests.memory.cluster import Cluster, refused
from tests.memory.loop import in_virtual_time

SIZE = "kubeplace.io/gang-size"
# Words in the names of the pods that must end before the others are created.
FIRST_STAGE = {
    "jobset-after-complete": ("driver",),
    "trainjob-initializers": ("initializer",),
}
# The least nodes that each sample needs, and how many of its pods then run. Two nodes are a rack.
NEEDS = {
    "jobset": (4, 5),
    "jobset-in-order": (4, 5),
    "jobset-after-ready": (3, 4),
    "jobset-after-complete": (3, 3),
    "jobset-exclusive": (4, 4),
    "jobset-restarted": (4, 4),
    "trainjob": (3, 3),
    "trainjob-initializers": (3, 3),
    "trainjob-mpi": (3, 3),
    "lws": (2, 2),
    "lws-leader-ready": (2, 3),
    "lws-exclusive": (2, 2),
    "pytorchjob": (3, 3),
    "pytorchjob-elastic": (2, 2),
    "mpijob": (3, 4),
    "mpijob-launcher-last": (3, 4),
    "raycluster": (3, 4),
    "raycluster-autoscaling": (2, 3),
    "raycluster-hosts": (4, 5),
    "volcano": (3, 3),
    "kai": (3, 3),
    "kai-subgroups": (2, 3),
    "kubernetes-podgroup": (3, 3),
}


def nodes(count, first=0):
    racks = ({RACK: f"r{number // 2}"} for number in range(first, count))
    return [node(f"n{number}", 8, labels=labels) for number, labels in enumerate(racks, first)]


def running(cluster):
    pods = cluster.api.objects["pods"].values()
    return sorted(pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running")


async def play(cluster, extender, controller, ending=()):
    """Act as the controller, kube-scheduler and the kubelets. Pods with these words in their names end."""
    for _ in range(8):
        controller.sync()
        await cluster.wait(1)
        for (_, name), pod in list(cluster.api.objects["pods"].items()):
            passed = [] if pod["spec"].get("nodeName") else (await extender.filter(name)).node_names
            if passed:
                await extender.bind(name, passed[0])
                (controller.finish if any(word in name for word in ending) else controller.run)(name)
    return running(cluster)


async def started(*objects):
    cluster = Cluster(*objects)
    await cluster.operator()
    return cluster, await cluster.extender()


async def reason(extender, name):
    reply = await extender.filter(name)
    return next(iter((reply.failed_nodes | reply.failed_and_unresolvable_nodes).values()), "")


def refuse(cluster, plural, status):
    def hook(_, address, __):
        if address.endswith(f"/{plural}"):
            raise ClusterError(status, "refused")

    cluster.api.hooks.append(hook)
    return hook


@pytest.mark.parametrize("name", SAMPLES)
@in_virtual_time
async def test_a_workload_waits_whole_while_one_node_is_lacking_and_then_starts(name):
    least, pods = NEEDS[name]
    cluster, extender = await started(nodes(least - 1))
    controller = Controller(cluster, SAMPLES[name].owner, **SAMPLES[name].options)
    assert await play(cluster, extender, controller, FIRST_STAGE.get(name, ())) == []
    assert cluster.rooms() == []
    cluster.add(nodes(least, least - 1))
    assert len(await play(cluster, extender, controller)) == pods
    assert cluster.rooms() == []


@in_virtual_time
async def test_of_three_leaders_only_one_starts_whose_workers_have_room():
    cluster, extender = await started(nodes(5))
    controller = Controller(cluster, leaderworkerset.owner("s", WORKER, 3, groups=3, leader_ready=True))
    leader, *workers = await play(cluster, extender, controller)
    assert workers == [f"{leader}-1", f"{leader}-2"]


@pytest.mark.parametrize(
    ("on_owner", "on_pods", "starting"),
    [({SIZE: "1"}, None, 2), ({SIZE: "2"}, None, 2), (None, {SIZE: "1"}, 2), (None, {SIZE: "3"}, 0)],
)
@in_virtual_time
async def test_an_annotation_sets_the_size_or_opts_out(on_owner, on_pods, starting):
    cluster, extender = await started(nodes(2))
    owner = pytorchjob.owner("t", template({NVIDIA: "8"}, annotations=on_pods), 4, annotations=on_owner)
    assert len(await play(cluster, extender, Controller(cluster, owner))) == starting


@in_virtual_time
async def test_the_first_pod_of_a_kind_that_has_just_been_installed_waits_for_its_gang():
    cluster, extender = await started(nodes(2))
    first, *_ = Controller(cluster, volcano.owner("g", 3), members=[WORKER] * 3).sync()
    assert "its whole gang" in await reason(extender, first)


@in_virtual_time
async def test_a_mark_means_nothing_while_its_kind_is_not_served():
    owner = volcano.owner("g", 3)
    cluster, extender = await started(nodes(1), volcano.waves(owner, [WORKER])[0].pods)
    assert await reason(extender, "g-0") == ""
    cluster.add(owner)
    await cluster.wait(11)
    assert extender.mirror.roster.gangs() == {"default/podgroup.scheduling.volcano.sh/g"}
    assert "2 more" in await reason(extender, "g-0")
    cluster.api.served.clear()
    await cluster.wait(11)
    assert nudged(cluster) == ["g-0"]
    assert await reason(extender, "g-0") == ""


@pytest.mark.parametrize("is_installed", [True, False])
@in_virtual_time
async def test_a_marked_pod_waits_until_the_cluster_says_whether_it_has_the_kind(is_installed):
    owner = volcano.owner("g", 3)
    pods = [*volcano.waves(owner, [WORKER])[0].pods, manifests.pod("plain")]
    cluster = Cluster(nodes(2), [owner] if is_installed else [], pods)
    # An API server that is starting lists objects already, but has no answer for discovery.
    hook = refuse(cluster, "scheduling.volcano.sh", 503)
    extender = await cluster.extender()
    assert "was not found" in await reason(extender, "g-0")
    assert await reason(extender, "plain") == ""
    cluster.api.hooks.remove(hook)
    await cluster.wait(11)
    assert nudged(cluster) == ["g-0"]
    said = await reason(extender, "g-0")
    assert "2 more" in said if is_installed else not said


@in_virtual_time
async def test_room_that_was_made_for_a_lone_pod_is_not_its_own_once_it_is_in_a_gang():
    owner = volcano.owner("g", 2)
    first, second = volcano.waves(owner, [template({NVIDIA: "8"}, priority=9)] * 2)[0].pods
    cluster = Cluster(nodes(1), manifests.pod("old", {NVIDIA: 8}, nodeName="n0"), refused(first))
    with cluster.briefly():
        assert await cluster.evicted() == ["old"]
        cluster.api.remove("pods", "old")
        await cluster.wait(1)
    cluster.add(owner)
    extender = await cluster.extender()
    assert cluster.rooms() == ["n0"]
    assert "1 more" in await reason(extender, "g-0")
    await cluster.operator()
    await cluster.wait(1)
    assert cluster.rooms() == []
    cluster.add(nodes(2, 1), second)
    await cluster.wait(1)
    assert cluster.rooms() == ["n0", "n1"]


@in_virtual_time
async def test_a_later_stage_takes_its_room_although_a_new_extender_cannot_read_its_owner_yet():
    cluster, extender = await started(nodes(3))
    controller = Controller(cluster, SAMPLES["jobset-after-complete"].owner)
    (driver,) = controller.sync()
    await cluster.wait(1)
    await extender.bind(driver, (await extender.filter(driver)).node_names[0])
    controller.finish(driver)
    workers = controller.sync()
    await cluster.wait(2)
    refuse(cluster, "jobset.x-k8s.io", 503)
    restarted = await cluster.extender()
    assert [len((await restarted.filter(name)).node_names) for name in workers] == [1, 1, 1]


@in_virtual_time
async def test_an_owner_that_arrives_in_the_middle_of_a_round_gives_its_gang_its_size():
    ahead, late = volcano.owner("ahead", 2), volcano.owner("late", 2)
    urgent = volcano.waves(ahead, [template({NVIDIA: "8"}, priority=9)] * 2)[0].pods
    cluster, to_come = Cluster(nodes(3), ahead, urgent, volcano.waves(late, [WORKER] * 2)[0].pods), [late]

    def arrive(method, address, _):
        if to_come and method == "POST" and address.endswith("/allocations"):
            cluster.add(to_come.pop())

    cluster.api.hooks.append(arrive)
    await cluster.operator()
    await cluster.wait(5)
    held = {claim["spec"]["consumer"]["name"] for claim in cluster.api.objects["allocations"].values()}
    assert (to_come, held) == ([], {"podgroup.scheduling.volcano.sh/ahead"})


@pytest.mark.parametrize("sized", "ab")
@in_virtual_time
async def test_the_size_that_one_member_states_counts_for_those_that_state_none(sized):
    labels = {"scheduling.x-k8s.io/pod-group": "g"}
    members = [
        manifests.pod(name, {NVIDIA: 8}, labels=labels, annotations={SIZE: "2"} if name == sized else {})
        for name in "ab"
    ]
    cluster, _ = await started(nodes(1), members)
    await cluster.wait(5)
    assert cluster.rooms() == []
    cluster.add(nodes(2, 1))
    await cluster.wait(5)
    assert cluster.rooms() == ["n0", "n1"]


@in_virtual_time
async def test_a_pod_is_tried_again_when_its_owner_arrives_or_changes():
    owner = volcano.owner("g", 3)
    cluster, extender = await started(
        nodes(1), volcano.owner("other", 2), volcano.waves(owner, [WORKER])[0].pods
    )
    assert "was not found" in await reason(extender, "g-0")
    controller = Controller(cluster, owner, members=[WORKER])
    await cluster.wait(1)
    assert nudged(cluster) == ["g-0"]
    assert "2 more" in await reason(extender, "g-0")
    await cluster.edit("g-0", {"metadata": {"annotations": {"kubeplace.io/nudged": None}}})
    await cluster.wait(30)
    assert nudged(cluster) == []
    controller.update(volcano.owner("g", 1))
    await cluster.wait(1)
    assert nudged(cluster) == ["g-0"]
    assert await reason(extender, "g-0") == ""


@in_virtual_time
async def test_a_pod_whose_owner_is_missing_can_opt_out():
    alone = volcano.waves(volcano.owner("g", 3), [template(annotations={SIZE: "1"})])[0].pods
    _, extender = await started(nodes(1), volcano.owner("other", 2), alone)
    assert await reason(extender, "g-0") == ""


@in_virtual_time
async def test_a_new_version_of_a_kind_is_followed_without_losing_an_owner():
    cluster, extender = await started(nodes(1))
    controller = Controller(cluster, kai.owner("g", 3), members=[WORKER])
    controller.sync()
    assert "2 more" in await reason(extender, "g-0")
    asked = []
    cluster.api.hooks.append(lambda _, address, __: asked.append(address))
    cluster.api.served = {("scheduling.run.ai/v3", "podgroups")}
    await cluster.wait(11)
    assert ("/apis/scheduling.run.ai/v3/podgroups" in asked, nudged(cluster)) == (True, [])
    controller.update(kai.owner("g", 2))
    assert "1 more" in await reason(extender, "g-0")


@pytest.mark.parametrize(("status", "words"), [(403, ""), (500, "was not found")])
@in_virtual_time
async def test_a_forbidden_or_broken_kind_stops_nothing_else(status, words, caplog):
    cluster = Cluster(nodes(2))
    hook = refuse(cluster, "pytorchjobs", status)
    first, *_ = Controller(cluster, pytorchjob.owner("t", WORKER, 3)).sync()
    Controller(cluster, volcano.owner("g", 3), members=[WORKER]).sync()
    assert not (await cluster.cache()).trouble
    extender = await cluster.extender()
    said = await reason(extender, first)
    assert (words in said, bool(said)) == (True, bool(words))
    assert "2 more" in await reason(extender, "g-0")
    assert "watch of pytorchjobs.kubeflow.org interrupted: refused" in caplog.text
    cluster.api.hooks.remove(hook)
    await cluster.wait(6)
    assert "its whole gang" in await reason(extender, first)


@in_virtual_time
async def test_a_server_keeps_only_the_templates_of_pods_that_come_late():
    cluster, extender = await started()
    Controller(cluster, SAMPLES["lws-leader-ready"].owner).sync()
    await cluster.wait(1)
    (leader,) = extender.mirror.pods.values()
    roles = extender.mirror.roster.gang_of(leader).roles
    assert [(role.name, bool(role.template)) for role in roles] == [("leader", False), ("worker", True)]


@in_virtual_time
async def test_a_member_is_replaced_after_a_finished_one_was_cleaned_away():
    cluster, extender = await started(nodes(3))
    controller = Controller(cluster, jobset.owner("t", jobset.replicated("w", WORKER, 3)))
    done, lost, kept = await play(cluster, extender, controller)
    controller.finish(done)
    controller.remove(done)
    replacement = controller.replace(lost)
    assert await play(cluster, extender, controller) == sorted([kept, replacement])
    assert extender.mirror.roster.succeeded_of_job("default", "t-w-0") == 1


@pytest.mark.parametrize(("scheduler", "told"), [("kubeplace", 1), ("volcano", 0)])
@in_virtual_time
async def test_a_pod_of_ours_is_told_what_is_ignored_of_its_owner(scheduler, told):
    cluster = Cluster()
    cache = await cluster.cache(new_pod=lambda pod: notices.new_pod(pod))
    notices = Notices(cluster.api, cache.mirror, "kubeplace")
    cluster.start(notices.queue.run())
    Controller(cluster, volcano.owner("g", 2, queue="a"), members=[template(schedulerName=scheduler)]).sync()
    await cluster.wait(2)
    assert ["spec.queue is ignored" in message for _, message in cluster.events()] == [True] * told


@pytest.mark.parametrize(("status", "sizes"), [(None, [3]), (403, []), (500, [0])])
@in_virtual_time
async def test_a_snapshot_has_the_owners_that_its_caller_may_list(status, sizes):
    cluster = Cluster(nodes(1))
    Controller(cluster, volcano.owner("g", 3), members=[WORKER]).sync()
    if status:
        refuse(cluster, "podgroups", status)
    world = Snapshot(await snapshot(cluster.api))
    gangs = map(world.mirror.roster.gang_of, world.mirror.pods.values())
    assert (world.problems, [gang.size for gang in gangs if gang]) == ([], sizes)
