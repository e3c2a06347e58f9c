"""Who counts as a member of a gang, and when it is whole."""

from tests.controllers import jobset, leaderworkerset, mpijob, volcano
from tests.controllers.controller import Controller
from tests.controllers.samples import WORKER
from tests.controllers.waves import new_owner, template
from tests.manifests import GPU, node
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time
from tests.operator.test_held_room import bind_all, told
from tests.operator.test_workloads import nodes, play, started
from tests.planning import clusters
from tests.planning.clusters import waiting
from tests.scheduling.test_gangs import gang, victims

SIZE = "kubeplace.io/gang-size"


@in_virtual_time
async def test_workers_do_not_wait_for_a_leader_of_another_scheduler():
    cluster, extender = await started(nodes(4))
    leader = template({"cpu": "1"}, schedulerName="default-scheduler")
    controller = Controller(cluster, leaderworkerset.owner("s", WORKER, 3, leader=leader))
    controller.sync()
    controller._store.patch(cluster.api.pod("s-0"), {"spec": {"nodeName": "n0"}})
    controller.sync()
    assert await bind_all(cluster, extender) == ["s-0-1", "s-0-2"], told(cluster)


@in_virtual_time
async def test_workers_do_not_wait_for_a_launcher_that_opts_out():
    cluster, extender = await started(nodes(4))
    launcher = template({"cpu": "1"}, annotations={SIZE: "1"})
    controller = Controller(cluster, mpijob.owner("t", WORKER, 2, launcher=launcher))
    assert len(await play(cluster, extender, controller)) == 3, told(cluster)


@in_virtual_time
async def test_workers_are_still_a_gang_when_their_driver_opts_out():
    cluster, extender = await started(nodes(2))
    driver = jobset.replicated("driver", template({"cpu": "1"}, annotations={SIZE: "1"}))
    controller = Controller(cluster, jobset.owner("t", driver, jobset.replicated("w", WORKER, 4)))
    assert len(await play(cluster, extender, controller)) == 1


@in_virtual_time
async def test_nobody_is_evicted_when_a_finished_member_is_cleaned_away():
    group = new_owner("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", {"minMember": 3})
    label = {"scheduling.x-k8s.io/pod-group": "g"}
    cluster = Cluster(
        node("a", 3), group, [clusters.running(f"m{n}", "a", n, labels=label) for n in range(3)]
    )
    await cluster.operator()
    await cluster.edit("m0", {"status": {"phase": "Succeeded"}})
    await cluster.wait(100)
    assert cluster.api.evicted == []
    cluster.api.remove("pods", "m0")
    await cluster.wait(100)
    assert cluster.api.evicted == []


@in_virtual_time
async def test_a_pod_groups_member_is_replaced_after_a_finished_one_was_cleaned_away():
    cluster, extender = await started(nodes(3))
    controller = Controller(cluster, volcano.owner("g", 3), members=[WORKER] * 3)
    await play(cluster, extender, controller)
    controller.finish("g-0")
    await cluster.wait(30)
    controller.remove("g-0")
    controller.replace("g-1")
    await cluster.wait(10)
    assert await bind_all(cluster, extender) == ["g-1"], told(cluster)


@in_virtual_time
async def test_two_deployments_in_one_gang_are_no_rolling_update():
    def member(name, card, revision):
        marks = gang("g", 3)
        marks["labels"]["pod-template-hash"] = revision
        return clusters.running(name, "a", card, **marks)

    cluster = Cluster(node("a", 2), member("prefill", 0, "aaa"), member("decode", 1, "bbb"))
    assert await cluster.evicted(200) == ["decode", "prefill"]


def test_a_gang_that_is_recorded_under_its_replica_sets_name_is_preempted_whole():
    def member(card):
        made = clusters.running(
            f"m{card}", "a", card, annotations={SIZE: "2"}, labels={"pod-template-hash": "abc"}
        )
        made[0]["metadata"]["ownerReferences"][0]["name"] = "serve-abc"
        made[1]["spec"]["atBind"] = {"gang": "serve-abc"}
        return made

    assert victims([node("a", 2), member(0), member(1), waiting("p", {GPU: 1}, priority=9)]) == ["m0", "m1"]
