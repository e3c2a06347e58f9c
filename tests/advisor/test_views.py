"""What the console's pages show: the cards, the quotas, the timeline, and when a newcomer starts."""

from datetime import UTC, datetime
from functools import partial
from itertools import count
from unittest.mock import Mock

import pytest

from kubeplace.advisor import forecast, wording
from kubeplace.advisor.card_map import CardUse
from kubeplace.advisor.fit import what_if
from kubeplace.advisor.questions import Advisor
from kubeplace.api.past_use import past_use_status
from kubeplace.cluster.visibility import Question
from kubeplace.policy.meters import Reading, Spending
from kubeplace.scheduling.snapshot import Snapshot
from tests.advisor.holds import NOW, asking, busy
from tests.advisor.tenants import held_room, own, theirs
from tests.manifests import GPU, node, pod, resource
from tests.planning.clusters import running
from tests.scheduling.test_gangs import gang


def ask(objects, about, namespace="", use=None, **terms):
    advisor = Advisor(Snapshot(objects, strict=True), use=use or CardUse())
    return advisor.answer(Question(about, namespace, **terms), is_tenant=bool(namespace))


def hours_until(moment):
    return (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds() / 3600


SHARED = [
    node("a", 2, model="L4", labels={"example.com/rack": "r10", "topology.kubernetes.io/zone": "z"}),
    node("b", 1, model="T4", labels={"example.com/rack": "r2"}) | {"spec": {"unschedulable": True}},
    node("cpus"),
    *own(*running("mine", "a", 0, milli=250)),
    *theirs(*running("x", "a", 0, milli=250), *running("y", "a", 0, milli=250), *running("z", "a", 1)),
]


def test_cards_come_by_rack_with_their_sums():
    cards = ask(SHARED, "cards")
    assert [(one["rack"], one["name"], one["problem"]) for one in cards["nodes"]] == [
        ("r2", "b", "Cordoned"),
        ("r10", "a", ""),
    ]
    sums = [(one["name"], one["cards"], one["promised"], one["free"]) for one in cards["models"]]
    assert sums == [("T4", 1, 0, 1), ("L4", 2, 1.75, 0.25)]
    for terms, found in (({"search": "ML/"}, 1), ({"rack": "r2"}, 1), ({"model": "L4", "search": "b"}, 1)):
        assert ask(SHARED, "cards", **terms)["matching"] == found


def test_a_tenant_sees_others_as_one_holder_and_the_use_of_its_own_cards_alone():
    use = CardUse({"a.gpu-0": 40, "a.gpu-1": 90})
    shared, foreign = ask(SHARED, "cards", "ml", use, name="a")["nodes"][0]["cards"]
    assert [(one["name"], one["share"]) for one in shared["holders"]] == [
        ("ml/mine", 0.25),
        ("another tenant", 0.5),
    ]
    assert (shared["busyPercent"], "busyPercent" in foreign) == (40, False)
    assert ask(SHARED, "cards", "", use, name="a")["nodes"][0]["cards"][1]["busyPercent"] == 90


def test_the_tree_of_quotas_has_guarantees_in_force_borrowing_and_budgets():
    gpus = {
        "resourceClass": "PGPU",
        "guarantee": "100m",
        "limit": 4,
        "budget": {"hours": 100, "period": "1d"},
    }
    team = resource("PlacementQuota", "team", parent="all", namespaces=["ml"], resources=[gpus])
    spent = Reading(0, spending={(("PGPU", ""), 86400): Spending(0, 40)})
    quotas = [team | {"status": {"pastUse": past_use_status(spent)}}, resource("PlacementQuota", "all")]
    states = ask([*SHARED, *quotas, resource("PlacementQuota", "other")], "quotas", "ml")["quotas"]
    assert [" ".join(line.split()) for line in wording.quotas(states)][1:] == [
        "all 1 GPUs 0.1 0.25 0.15 - -",
        "team 1 GPUs 0.1 0.25 0.15 4 60 of 100 card-hours, until 1970-01-02T00:00:00Z",
    ]
    assert [state["level"] for state in states] == [0, 1]


def test_the_timeline_has_what_ends_first_and_the_room_that_waits_for_it():
    timeline = ask(held_room(), "timeline", "ml")
    spans = [(one["name"], one["cards"], round(hours_until(one["end"]))) for one in timeline["running"]]
    assert spans == [("ml/a", 2, 1), ("another tenant", 1, 1), ("another tenant", 1, 2)]
    assert [(one["name"], one["cards"]) for one in timeline["held"]] == [("ml/p", 4)]


def job(size, cards, **more):
    template = pod("", {GPU: cards}, **more)
    spec = {"parallelism": size, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "new"}, "spec": spec}


@pytest.mark.parametrize(
    ("ahead", "workload", "hours"),
    [
        ([], pod("new", {GPU: 1}), 1),
        ([], job(2, 1), 2),
        ([], job(2, 1, **gang("new", 2)), 2),
        ([asking("first", 2, time="30m")], pod("new", {GPU: 2}), 2.5),
        ([], pod("new", {GPU: 3}), None),
    ],
)
def test_a_workload_that_does_not_fit_is_told_when_it_would_start(ahead, workload, hours):
    objects = [node("n", 2), *busy("a", "n", 0, time="1h"), *busy("b", "n", 1, time="2h"), *ahead]
    (found,) = what_if(objects, [workload], "default", (), (), "")["workloads"]
    start = found.get("startsBy")
    assert (start and hours_until(start)) == (hours and pytest.approx(hours, abs=0.3))


def test_a_forecast_that_runs_out_of_time_gives_the_earliest_starts_as_they_are(monkeypatch):
    waiting = (asking(f"w{number}", 1, time="1h") for number in range(6))
    world = Snapshot([node("n", 1), *busy("a", "n", 0, time="1h"), *waiting])
    whole = forecast.forecast(world, NOW)
    monkeypatch.setattr(forecast, "time", Mock(process_time=partial(next, count(0, 0.4))))
    cut = forecast.forecast(world, NOW)
    assert 0 < len(cut) < len(whole)
    assert list(cut.items()) == list(whole.items())[: len(cut)]


def test_a_forecast_without_any_time_still_knows_when_held_room_drains(monkeypatch):
    world = Snapshot(held_room())
    whole = forecast.forecast(world, NOW)
    monkeypatch.setattr(forecast, "_MAX_SECONDS", -1)
    assert forecast.forecast(world, NOW) == whole != {}
