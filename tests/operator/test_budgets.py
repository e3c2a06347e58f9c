"""Budgets and past use, with the extender and the operator on the API server in memory."""

import pytest

from kubeplace.cluster.client import path
from tests.manifests import GPU, node, resource
from tests.memory.cluster import Cluster
from tests.memory.loop import in_virtual_time
from tests.operator.test_history import finish, start, writes_to
from tests.operator.test_scaling import asked
from tests.planning.clusters import running, waiting
from tests.policy.test_past_use import spent
from tests.scheduling.test_gangs import gang


def lab(**budget):
    entry = {"resourceClass": "PGPU", "budget": {"hours": 0.1, "period": "10m"} | budget}
    return resource("PlacementQuota", "lab", namespaces=["default"], resources=[entry])


def status(cluster):
    return cluster.api.objects["placementquotas"]["", "lab"]["status"]


def is_nudged(cluster, name):
    return "kubeplace.io/nudged" in cluster.api.pod(name)["metadata"]["annotations"]


async def overspent(**budget):
    """Return a cluster in which two cards have been held for a few seconds more than the budget allows."""
    cluster = Cluster(node("a", 4), lab(**budget))
    await cluster.accountant()
    await start(cluster, "first", {GPU: 2})
    await cluster.wait(175)
    assert "spent" not in status(cluster)["budget"]
    await cluster.wait(10)
    assert status(cluster)["budget"].startswith("0.1")
    assert "/0.1 card-hours spent until 20" in status(cluster)["budget"]
    cluster.add(waiting("next", {GPU: 1}))
    return cluster, await cluster.extender()


@in_virtual_time
async def test_new_work_waits_until_the_budget_is_renewed_and_is_then_tried_again():
    cluster, extender = await overspent()
    await extender.filter("next")
    assert extender.rejections() == {"BudgetSpent": 1}
    await cluster.wait(405)
    assert not is_nudged(cluster, "next")
    await cluster.wait(15)
    assert is_nudged(cluster, "next")
    assert await extender.bind("next", "a")
    assert cluster.claim("first")


@in_virtual_time
async def test_raising_the_budget_lets_work_in_at_once():
    cluster, extender = await overspent()
    await extender.filter("next")
    await cluster.api.patch(path("placementquotas", "lab"), {"spec": lab(hours=1)["spec"]})
    await cluster.wait(1)
    assert is_nudged(cluster, "next")


@in_virtual_time
async def test_new_work_runs_as_spot_until_the_budget_is_renewed():
    cluster, extender = await overspent(whenSpent="Spot")
    await extender.filter("next")
    await extender.bind("next", "a")
    cluster.add(waiting("later", {GPU: 1}))
    await cluster.wait(420)
    await extender.filter("later")
    await extender.bind("later", "a")
    supplies = [cluster.claim(name)["spec"].get("supply") for name in ("first", "next", "later")]
    assert supplies == [None, "spot", None]
    assert extender.mirror.pods["default/next"].needs.hints.bid is not None


@in_virtual_time
async def test_the_figures_catch_up_after_an_outage_and_rest_in_an_idle_cluster():
    cluster = Cluster(node("a", 4), lab(hours=100, period="30d"))
    await cluster.accountant(half_life=1800)
    await start(cluster, "p", {GPU: 4})
    await cluster.wait(900)
    cluster.kill_all()
    await cluster.wait(900)
    await finish(cluster, "p")
    await cluster.wait(1800)
    for _ in range(2):
        cluster.kill_all()
        await cluster.accountant(half_life=1800)
        await cluster.wait(2)
    past = status(cluster)["pastUse"]
    assert past["budgets"][0]["hours"] == pytest.approx(2, abs=0.01)
    assert past["average"][0] == {"resourceClass": "PGPU", "amount": pytest.approx(1, abs=0.01)}
    writes = writes_to(cluster, "placementquotas")
    await cluster.wait(3600)
    assert not writes


@pytest.mark.parametrize("when", ["Wait", "Spot"])
@in_virtual_time
async def test_only_a_running_gangs_missing_member_asks_for_a_node(when):
    cluster = Cluster(
        node("a", 1), spent(when), running("m0", "a", 0, **gang("g", 2)), waiting("p", {GPU: 8})
    )
    assert (await asked(cluster))[0] == [0]
    cluster.add(waiting("m1", {GPU: 1}, **gang("g", 2)))
    assert (await asked(cluster))[0] == [1]
