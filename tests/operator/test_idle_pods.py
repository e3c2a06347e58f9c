"""Pods whose cards are idle, from the agent's report to the eviction."""

from datetime import UTC, datetime

import pytest

from kubeplace.advisor import explain, wording
from kubeplace.api.reports import Card, ReportSpec
from kubeplace.cluster.clock import stamp
from kubeplace.cluster.snapshot import snapshot
from kubeplace.operator.preemption.idle_pods import IdleLimits, IdlePods
from kubeplace.scheduling.snapshot import Snapshot
from tests.manifests import GPU, node
from tests.memory.cluster import Cluster, refused
from tests.memory.loop import in_virtual_time
from tests.planning.clusters import waiting
from tests.scheduling.test_gangs import SPOT, gang
from tests.scheduling.test_trust import bound

LIMITS = IdleLimits(600, 60)
RUNNING = {"status": {"phase": "Running"}}
LONG_AGO = "2020-01-01T00:00:00Z"


def old(name, limits, card=0, **fields):
    pod, claim = bound(name, limits, card, then={"creationTimestamp": LONG_AGO}, **fields)
    return [pod | RUNNING, claim]


class Site(Cluster):
    def __init__(self, *objects, cards=1):
        super().__init__(node("a", cards), *objects)
        self.reports = {}

    async def watch(self, limits=LIMITS):
        mirror = (await self.cache()).mirror
        self.idle_pods = IdlePods(self.api, mirror, self.reports, limits, self.clock)
        self.start(self.idle_pods.run())
        await self.idle_pods.wait_until_true()

    async def report(self, *idle_since, age=0):
        """Report since when each card is idle, or None if it is busy, and let a second pass."""
        cards = [
            Card(kind="GPU", vendor="nvidia", index=index, idle_since=since)
            for index, since in enumerate(idle_since)
        ]
        measured = None if age is None else stamp(datetime.fromtimestamp(self.clock.wall() - age, UTC))
        self.reports["a"] = ReportSpec(cards=cards, measured_at=measured)
        self.idle_pods.queue.add("a")
        await self.wait(1)

    async def until_spot(self, *idle_since):
        await self.report(*idle_since)
        await self.wait(65)

    def standing(self, name):
        mark = self.claim(name)["spec"].get("idle")
        return mark and ("spot" if mark["spot"] else "warned")


@in_virtual_time
async def test_an_idle_pod_is_warned_and_yields_only_after_its_notice():
    site = Site(old("book", {GPU: 1}, priority=9), refused(waiting("next", {GPU: 1})))
    await site.watch()
    await site.report(LONG_AGO)
    assert (await site.evicted(50), site.standing("book")) == ([], "warned")
    assert [reason for reason, _ in site.events()] == ["IdleCards"]
    site.kill_all()
    await site.watch()
    assert await site.evicted(20) == ["book"]
    said = "\n".join(wording.bound(explain.bound(site.api.pod("book"), site.claim("book"))))
    assert f"idle since {LONG_AGO}.\nIt counts as spot" in said
    assert "supply" not in site.claim("book")["spec"]


@pytest.mark.parametrize(("since", "age"), [(None, 0), (LONG_AGO, None), (LONG_AGO, 301), ("soon", 0)])
@in_virtual_time
async def test_a_busy_card_or_a_doubtful_reading_ends_it(since, age):
    site = Site(old("book", {GPU: 1}))
    await site.watch()
    await site.until_spot(LONG_AGO)
    await site.operator()
    assert site.standing("book") == "spot"
    await site.report(since, age=age)
    site.add(refused(waiting("next", {GPU: 1})))
    await site.wait(100)
    assert (site.standing("book"), site.api.evicted) == (None, [])


@pytest.mark.parametrize(("limits", "away"), [(LIMITS, 400), (IdleLimits(), 0)])
@in_virtual_time
async def test_a_mark_that_lapsed_while_no_operator_ran_is_gone_before_anybody_preempts(limits, away):
    site = Site(old("book", {GPU: 1}))
    await site.watch()
    await site.until_spot(LONG_AGO)
    site.kill_all()
    await site.wait(away)
    await site.watch(limits)
    assert site.standing("book") is None


@in_virtual_time
async def test_the_time_before_a_pod_started_does_not_count():
    pod, claim = bound("new", {GPU: 1})
    site = Site(pod | RUNNING, claim)
    await site.watch()
    await site.until_spot(LONG_AGO)
    assert site.standing("new") is None
    await site.wait(600)
    await site.report(LONG_AGO)
    assert site.standing("new") == "warned"


@in_virtual_time
async def test_a_gang_is_judged_as_one():
    members = [old(f"m{card}", {GPU: 1}, card, **gang("g", 3)) for card in (0, 1)]
    site = Site(members, old("launcher", {"cpu": 1}, **gang("g", 3)), cards=2)
    await site.watch()
    for second, standing in ((None, None), (LONG_AGO, "spot"), (None, None)):
        await site.until_spot(LONG_AGO, second)
        assert [site.standing(name) for name in ("m0", "m1", "launcher")] == [standing] * 3


@in_virtual_time
async def test_a_spot_pod_does_not_preempt_an_idle_one():
    site = Site(old("book", {GPU: 1}), refused(waiting("cheap", {GPU: 1}, annotations=SPOT)))
    await site.watch()
    await site.until_spot(LONG_AGO)
    assert await site.evicted() == []


@in_virtual_time
async def test_a_replacement_takes_back_neither_the_room_nor_the_card():
    site = Site(old("book", {GPU: 1}, priority=9), refused(waiting("next", {GPU: 1})))
    await site.watch()
    await site.until_spot(LONG_AGO)
    assert await site.evicted() == ["book"]
    again = refused(waiting("book", {GPU: 1}, priority=9))
    again["metadata"] |= {"name": "again", "uid": "again"}
    site.add(again)
    await site.wait(10)
    site.api.remove("pods", "book")
    await site.wait(2)
    extender = await site.extender()
    await extender.bind("next", *(await extender.filter("next")).node_names)
    await site.edit("next", RUNNING)
    site.kill_all()
    await site.watch()
    assert await site.evicted(700) == ["book"]
    (said,) = explain.standing(Snapshot(await snapshot(site.api)), site.api.pod("again"))
    assert said.startswith("It may not preempt default/next")
    await site.until_spot(LONG_AGO)
    assert (site.standing("next"), site.api.evicted) == ("spot", ["book"])
    site.add(refused(waiting("third", {GPU: 1})))
    await site.wait(10)
    assert site.api.evicted == ["book", "next"]
    assert site.claim("nomination-third")["spec"]["displaced"] == ["default/next-owner", "default/book-owner"]
