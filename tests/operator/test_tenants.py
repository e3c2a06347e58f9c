"""What is written into a namespace names nothing of another's. The operator's log has the names."""

import logging

import pytest

from kubeplace.api.audits import Move
from kubeplace.api.reservations import ReservationSpec
from kubeplace.api.schema import read_spec
from kubeplace.cluster.client import ClusterError
from kubeplace.operator.optimising.move_reasons import reason_for_its_tenant
from kubeplace.operator.reservations.rooms import RoomFinder
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.scheduling.turns import Turns
from tests.advisor.tenants import MARKER, OTHER, VIEWER, own, theirs
from tests.manifests import GPU, node, resource, room
from tests.memory.cluster import Cluster, refused
from tests.memory.loop import in_virtual_time
from tests.operator.test_backfill import blocked, job
from tests.operator.test_gang_plans import Run
from tests.operator.test_preemption import borrower
from tests.operator.test_reclaims import BUDGET, BY_THE_BUDGET
from tests.planning.clusters import running, waiting
from tests.planning.test_gang_clearing import gang as members
from tests.scheduling.test_gangs import gang
from tests.scheduling.test_quota_tree import team


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "kubeplace")
    return caplog


def told(cluster, namespace=VIEWER):
    return [
        event["message"] for (where, _), event in cluster.api.objects["events"].items() if where == namespace
    ]


def refuse_evictions(cluster, status, words):
    def refuse(_, address, __):
        if address.endswith("/eviction"):
            raise ClusterError(status, words)

    cluster.api.hooks.append(refuse)


def urgent(**more):
    return theirs(refused(waiting("secret-p", {GPU: 1}, **more)))


@pytest.mark.parametrize(
    ("preemptor", "whom", "ground"),
    [
        (urgent(priority=9), "secret-p", "it has a higher priority"),
        (urgent(priority=9, **gang("secret-gang", 1)), "secret-gang", "it has a higher priority"),
        ([team(OTHER, guarantee=1), *urgent()], "secret-p", "its quota takes back its guarantee"),
    ],
)
@in_virtual_time
async def test_a_victim_is_not_told_for_whom(preemptor, whom, ground, log):
    cluster = Cluster(node("n", 1), own(*running("v", "n", 0)), preemptor)
    assert await cluster.evicted() == ["v"]
    assert told(cluster) == [f"Preempted for another tenant: {ground}"]
    assert "preempted ml/v for" in log.text
    assert f"{OTHER}/{whom}" in log.text


@in_virtual_time
async def test_each_borrower_of_a_reservation_reads_only_its_own_namespaces_names(log):
    place = room("room-n", "n", 0, selector={"matchLabels": {"app": "owner"}})
    borrowers = own(*borrower("v", "n", milli=400)), theirs(*borrower("w", "n", milli=400))
    cluster = Cluster(node("n", 1), theirs(place), *borrowers, urgent(labels={"app": "owner"}))
    assert await cluster.evicted() == ["v", "w"]
    assert told(cluster) == ["Preempted for another tenant: its Reservation is needed"]
    assert told(cluster, OTHER) == [f"Preempted for {OTHER}/secret-p: Reservation room-n is needed"]
    assert f"preempted ml/v for {OTHER}/secret-p" in log.text


@in_virtual_time
async def test_a_pod_that_overran_in_held_room_is_not_told_whose_that_is(log):
    cluster = Cluster(node("n", 4), job("old", "n", 0, run_time="1h"), theirs(blocked("secret-p", 4, "2h")))
    await cluster.operator(evicts_overruns=True)
    extender = await cluster.extender()
    await cluster.wait(4)
    cluster.add(blocked("liar", 1, "1m"))
    await cluster.wait(1)
    await extender.bind("liar", *(await extender.filter("liar")).node_names)
    await cluster.wait(120)
    cluster.api.remove("pods", "old")
    await cluster.wait(1)
    (message,) = told(cluster, "default")
    assert message.startswith("Preempted for another tenant: it was let into room")
    assert f"preempted default/liar for {OTHER}/secret-p" in log.text


@in_virtual_time
async def test_a_warned_borrower_is_not_told_whose_guarantee_it_is(log):
    quota = team(OTHER, guarantee=1)
    quota["spec"]["reclaimGraceSeconds"] = 20
    budget = BUDGET | {"metadata": {"name": "pdb"}}
    cluster = Cluster(node("n", 1), quota, own(*running("v", "n", 0), budget), urgent())
    refuse_evictions(cluster, 429, BY_THE_BUDGET)
    await cluster.operator(overrides_budgets=True)
    await cluster.wait(10)
    (message,) = told(cluster)
    assert message.startswith("It has borrowed room that is guaranteed to another tenant. If")
    assert f"ml/v must give room back to {OTHER}/secret-p" in log.text


@pytest.mark.parametrize(
    ("owner", "words", "shown"),
    [
        (own, "a webhook protects secret-v", "a webhook protects secret-v"),
        (theirs, "a webhook protects secret-v", "the API server refuses, and the operator's log says why"),
        (theirs, "The disruption budget secret-pdb needs 1", "a PodDisruptionBudget does not allow that"),
    ],
)
@in_virtual_time
async def test_a_gang_reads_a_refusal_only_about_its_own_namespace(owner, words, shown, log):
    member = refused(waiting("p", {GPU: 1}, priority=9, **gang("g", 1)))
    cluster = Cluster(node("n", 1), owner(*running("secret-v", "n", 0)), own(member))
    refuse_evictions(cluster, 403, words)
    assert await cluster.evicted(1) == []
    assert f"A pod that it would preempt cannot be evicted: {shown}" in told(cluster)
    assert words in log.text


@pytest.mark.parametrize(
    ("quotas", "named"),
    [
        ([], "another tenant"),
        ([team(OTHER)], "another tenant"),
        ([resource("PlacementQuota", "both", namespaces=[VIEWER, OTHER])], "both"),
    ],
)
def test_the_tenant_whose_turn_it_is_is_named_only_if_it_counts_the_refused_pod(quotas, named):
    world = Snapshot([node("n", 1), *quotas, *urgent(priority=9)])
    turns, case = Turns(world.mirror), world.case(*own(waiting("p", {GPU: 1})))
    turns.join(f"{OTHER}/secret-p", world.mirror.pods[f"{OTHER}/secret-p"].needs, 9, world.rows)
    ((why, _),) = case.placer.decide(case.shape, world.rows, turns.in_turn(case, 0, 0).pod).rejections()
    assert str(why).startswith(f"Waiting its turn: a pod of {named} comes first")


def test_a_reservations_condition_names_no_predecessor_of_another_namespace():
    after = [f"{OTHER}/secret-v"]
    first = room("first", "n", 0, after=after, exact=True)
    world = Snapshot([node("n", 1), *theirs(*running("secret-v", "n", 0)), first])
    place = {"nodeName": "n", "resources": first["spec"]["resources"], "after": after}
    spec, finder = read_spec(ReservationSpec, {"place": place}), RoomFinder(world.mirror, world.nodes)
    assert finder.find(VIEWER, "r", spec) == "Another Reservation has the room of a pod of another tenant"
    assert MARKER in finder.find(OTHER, "r", spec)


@pytest.mark.parametrize(
    ("goal", "reason", "shown"),
    [
        ("defragment", "to make room for secret/p-0", "to make room for another tenant"),
        ("defragment", "to make room for ml/p-0", None),
        (
            "defragment",
            "to make room for the gang secret/jobset/x (secret 1)",
            "to make room for another tenant",
        ),
        ("defragment", "to make room for the gang ml/jobset/x (attempt 1)", None),
        (
            "quality-of-service",
            "secret/a.b misses its service level beside the noisy ml/v, and fits nowhere else",
            "another tenant misses its service level beside the noisy ml/v, and fits nowhere else",
        ),
        ("evacuate", "its card has failed: /dev/nvidia0 is not in nvidia.com/gpu", None),
        ("compliance", "rule disks: no read/write volumes", None),
    ],
)
def test_a_moved_pod_reads_only_its_own_namespaces_names(goal, reason, shown):
    move = Move.model_construct(namespace=VIEWER, reason=reason)
    assert reason_for_its_tenant(goal, move) == (shown or reason)


@in_virtual_time
async def test_a_plan_keeps_the_name_that_the_moved_pod_is_not_told():
    run = Run(theirs(*members(8, 8)))
    await run.approve()
    await run.optimise()
    assert told(run.cluster, "default") == ["ActionPlan plan evicted it: to make room for another tenant"]
    assert OTHER in run.api.objects["actionplans"]["", "plan"]["spec"]["moves"][0]["reason"]
