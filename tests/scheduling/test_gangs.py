"""Preemption, gangs and guarantees, on the mirror alone."""

import random
from collections import Counter
from datetime import UTC, datetime
from itertools import combinations

import numpy as np
import pytest

from kubeplace.scheduling.gangs import Means, Member, WorkloadPlacer
from kubeplace.scheduling.nominations import nominations_for
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.queue import PendingWorkload
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.scheduling.turns import Turns
from tests.manifests import GPU, MILLI, SPECS, inventory, node, provider, resource
from tests.planning.clusters import running, waiting

SPOT = {"kubeplace.io/supply": "spot"}


def gang(name, size):
    return {"labels": {"kubeplace.io/gang": name}, "annotations": {"kubeplace.io/gang-size": str(size)}}


def of(namespace, manifests):
    for manifest in manifests if isinstance(manifests, list) else [manifests]:
        manifest["metadata"]["namespace"] = namespace
    return manifests


def granted(objects, means=Means.EVICT, budgets=None, domain="", need=None):
    """For all the pods that wait. Its rooms must pass the check of a claim."""
    world = Snapshot([item for entry in objects for item in (entry if isinstance(entry, list) else [entry])])
    assert not world.problems
    mirror, everywhere = world.mirror, np.ones(len(world.names), bool)
    pods = [mirror.pods[key] for key in mirror.roster.unbound]
    applicants = [Member(p, world.case(world.pods[p.key]), world.pods[p.key], everywhere) for p in pods]
    before = [tree.state for tree in mirror.ledger.trees()]
    grant = WorkloadPlacer(mirror, world.names, world.rules, budgets or Budgets()).grant(
        applicants, need or len(pods), means, domain
    )
    assert [tree.state for tree in mirror.ledger.trees()] == before
    rooms = list(nominations_for(mirror, PendingWorkload(pods), grant, patient=False)) if grant else []
    for consumer, holding in rooms:
        room = consumer.allocation(holding)
        room["metadata"]["uid"] = key = f"{pods[0].namespace}/{room['metadata']['name']}"
        mirror.set_allocation(key, room)
        assert mirror.claims[key].conflict is None
    return grant


def victims(objects, **options):
    grant = granted(objects, **options)
    return grant and sorted(key.partition("/")[2] for key in grant.evicted)


def test_only_the_pod_of_the_lowest_priority_is_evicted():
    halves = running("x", "a", 0, milli=500), running("y", "a", 1, milli=500, priority=1)
    assert victims([node("a", 2), *halves, waiting("p", {GPU: 1}, priority=10)]) == ["x"]


@pytest.mark.parametrize(
    ("victim", "preemptor", "evicts"),
    [
        ({}, {"priority": 1}, True),
        ({}, {}, False),
        ({"priority": 2}, {"priority": 1}, False),
        ({}, {"priority": 1, "preemptionPolicy": "Never"}, False),
        ({"annotations": SPOT, "priority": 9}, {}, True),
        ({}, {"annotations": SPOT, "priority": 9}, False),
        ({"annotations": SPOT}, {"annotations": SPOT, "priority": 9}, False),
        (
            {"annotations": SPOT | {"kubeplace.io/max-price": "1"}},
            {"annotations": SPOT | {"kubeplace.io/max-price": "2"}},
            True,
        ),
        (
            {"annotations": SPOT | {"kubeplace.io/max-price": "2"}},
            {"annotations": SPOT | {"kubeplace.io/max-price": "2"}},
            False,
        ),
        ({}, {"priority": 1, "nodeSelector": {"absent": "label"}}, False),
    ],
)
def test_who_may_evict_whom(victim, preemptor, evicts):
    found = victims([node("a", 1), running("v", "a", 0, **victim), waiting("p", {GPU: 1}, **preemptor)])
    assert found == (["v"] if evicts else None)


def test_a_budget_counts_all_victims_together():
    pods = running("x", "a", 0), running("y", "a", 1), running("z", "a", 2, priority=1)
    fleet = [node("a", 3), *pods, waiting("p", {GPU: 2}, priority=9)]
    covered = {"default/x": ["b"], "default/y": ["b"]}
    assert victims(fleet, budgets=Budgets(covered, {"b": 2})) == ["x", "y"]
    assert "z" in victims(fleet, budgets=Budgets(covered, {"b": 1}))
    assert victims(fleet, budgets=Budgets(covered, {"b": 0})) is None


def test_a_pod_that_is_leaving_anyway_spares_a_victim():
    leaving = running("x", "a", 0, priority=99)
    leaving[0]["metadata"]["deletionTimestamp"] = datetime.now(UTC).isoformat()
    grant = granted([node("a", 2), leaving, running("y", "a", 1), waiting("p", {GPU: 1}, priority=1)])
    assert grant.victims == {"default/x": ""}
    leaving[0]["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z"
    assert victims([node("a", 2), leaving, running("y", "a", 1), waiting("p", {GPU: 1}, priority=1)]) == ["y"]


def test_a_seat_of_a_pool_is_freed_on_another_node():
    pool = (
        provider("pool", traits=["MISC_SHARES_VIA_AGGREGATE"], aggregates=["all"]),
        inventory("pool", "CUSTOM_SEAT", 1),
    )
    holder = running("holder", "b", annotations={SPECS: "resources:CUSTOM_SEAT: 1"})
    holder[1]["spec"]["resources"].append({"provider": "pool", "resourceClass": "CUSTOM_SEAT", "amount": 1})
    fleet = [
        resource("NodeRule", "all", aggregates=["all"]),
        node("a", 2),
        node("b"),
        *pool,
        holder,
        running("bystander", "a", 0),
    ]
    assert victims(
        [*fleet, waiting("p", {GPU: 1}, priority=1, annotations={SPECS: "resources:CUSTOM_SEAT: 1"})]
    ) == ["holder"]


def test_a_victims_gang_goes_whole_and_so_costs_more():
    members = running("g1", "a", 0, **gang("g", 2)), running("g2", "b", 0, **gang("g", 2))
    fleet = [node("a", 1), node("b", 1), *members, waiting("p", {GPU: 1}, priority=9)]
    assert victims(fleet) == ["g1", "g2"]
    assert victims([*fleet, node("c", 1), running("single", "c", 0, priority=5)]) == ["single"]


def test_a_gang_preempts_whole_or_not_at_all():
    members = [waiting(f"m{i}", {GPU: 2}, priority=5, **gang("g", 3)) for i in range(3)]
    fleet = [node("a", 4), node("b", 2), running("large", "a", 0, 1, 2, 3), *members]
    assert victims([*fleet, running("small", "b", 0)]) == ["large", "small"]
    assert victims([*fleet, running("small", "b", 0, priority=5)]) is None


def test_a_gang_takes_the_tightest_rack_that_holds_it():
    racks = [
        node(name, cards, labels={"rack": name[0]})
        for name, cards in (("x1", 2), ("y1", 2), ("y2", 2), ("z1", 8))
    ]
    members = [waiting(f"m{i}", {GPU: 2}, **gang("g", 2)) for i in range(2)]
    grant = granted([*racks, *members], Means.FREE, domain="rack")
    assert sorted(holding.node for holding in grant.places.values()) == ["y1", "y2"]


def quota(name, **amounts):
    return resource(
        "PlacementQuota", name, namespaces=[name], resources=[{"resourceClass": "PGPU", **amounts}]
    )


def test_a_guarantee_is_reclaimed_from_borrowers_alone_and_outranks_priority():
    fleet = [node("n", 4), quota("a", guarantee=2), quota("b", guarantee=2)]
    theirs = [of("b", running(f"b{card}", "n", card, priority=9)) for card in range(4)]
    assert len(victims([*fleet, *theirs, of("a", waiting("p", {GPU: 2}))])) == 2
    assert victims([*fleet, *theirs, of("a", waiting("p", {GPU: 3}))]) is None
    assert victims([*fleet, *theirs, of("c", waiting("p", {GPU: 3}, priority=99))]) is None
    assert len(victims([*fleet, *theirs, of("c", waiting("p", {GPU: 2}, priority=99))])) == 2


def test_nobody_is_evicted_for_a_pod_that_its_limit_keeps_out():
    fleet = [node("n", 2), quota("a", limit=1), of("b", running("v", "n", 0, 1))]
    assert victims([*fleet, of("a", waiting("p", {GPU: 2}, priority=9))]) is None
    own = [node("n", 2), quota("a", limit=1), of("a", running("v", "n", 1))]
    assert victims([*own, of("a", waiting("p", {GPU: 1}, priority=9))]) == ["v"]


def test_a_gang_reclaims_only_if_its_guarantee_covers_all_of_it():
    fleet = [node("n", 4), quota("a", guarantee=2), of("b", running("v", "n", 0, 1, 2, 3, priority=9))]
    members = [of("a", waiting(f"m{i}", {GPU: 1}, **gang("g", 2))) for i in range(3)]
    assert victims([*fleet, *members[:2]]) == ["v"]
    assert victims([*fleet, *members], need=2) is None


def test_a_guarantee_of_cpu_is_none_of_cards():
    cpus = resource(
        "PlacementQuota", "a", namespaces=["a"], resources=[{"resourceClass": "VCPU", "guarantee": 50}]
    )
    fleet = [node("n", 1), cpus, quota("b", guarantee=1)]
    assert victims([*fleet, of("c", running("v", "n", 0)), of("a", waiting("p", {GPU: 1, "cpu": 1}))]) is None
    assert victims([*fleet, of("a", running("v", "n", 0)), of("b", waiting("p", {GPU: 1}))]) == ["v"]


def test_a_gang_spares_its_own_members_and_a_bad_gang_is_a_single_pod():
    launcher = waiting("p", {GPU: 1}, priority=9, **gang("g", 2))
    assert victims([node("n", 1), running("v", "n", 0, **gang("g", 2)), launcher]) is None
    nameless = running("v", "n", 0, owner=None, annotations={"kubeplace.io/gang-size": "2"})
    assert victims([node("n", 1), nameless, waiting("p", {GPU: 1}, priority=1)]) == ["v"]


def test_patience_picks_the_node_that_drains_first():
    def declared(name, host, card, run_time):
        return running(name, host, card, annotations={"kubeplace.io/run-time": run_time})

    pods = (
        declared("a0", "a", 0, "9h"),
        declared("a1", "a", 1, "1m"),
        declared("b0", "b", 0, "1h"),
        declared("b1", "b", 1, "1h30m"),
    )
    grant = granted([node("a", 2), node("b", 2), *pods, waiting("p", {GPU: 2})], Means.WAIT)
    assert (grant.evicted, sorted(grant.victims)) == ([], ["default/b0", "default/b1"])


@pytest.mark.parametrize("seed", range(150))
def test_victims_are_lower_needed_and_as_few_as_can_be(seed):
    """Against plain arithmetic over all sets of pods."""
    draw, fleet, pods = random.Random(seed), [], {}
    for host in "abc":
        fleet.append(node(host, 4, resources={"cpu": "16"}))
        cards, cpus = [0, 1, 2, 3], 16
        while cards:
            own, cards = cards[: (count := draw.choice([1, 1, 1, 2]))], cards[count:]
            for milli in (
                draw.choice([[1000], [500], [300, 600], [200, 300, 400], []]) if len(own) == 1 else [1000]
            ):
                if (cpu := draw.randint(1, 3)) <= cpus:
                    cpus, name = cpus - cpu, f"p{len(pods)}"
                    pods[name] = host, own, milli, cpu, (priority := draw.randrange(4))
                    fleet.append(running(name, host, *own, milli=milli, cpu=cpu, priority=priority))
    count, milli, cpu = (
        *draw.choice([(1, 700), (1, 1000), (2, 1000), (2, 600), (3, 1000)]),
        draw.choice([1, 9]),
    )
    members, priority = draw.choice([1, 1, 2]), draw.randint(1, 4)
    fleet += [
        waiting(f"w{i}", {GPU: count, MILLI: milli, "cpu": cpu}, priority=priority) for i in range(members)
    ]

    def fits_without(gone):
        room = 0
        for host in "abc":
            own = [one for name, one in pods.items() if one[0] == host and name not in gone]
            used = Counter()
            for _, cards, share, _, _ in own:
                used.update(dict.fromkeys(cards, share))
            room += min(
                sum(used[card] + milli <= 1000 for card in range(4)) // count,
                (16 - sum(one[3] for one in own)) // cpu,
            )
        return room >= members

    lower = [name for name, one in pods.items() if one[4] < priority]
    found = victims(fleet)
    assert (found is not None) == fits_without(lower)
    if found:
        assert set(found) <= set(lower)
        assert fits_without(found)
        assert not any(fits_without(set(found) - {spared}) for spared in found)
    if found and members == 1:
        assert not any(fits_without(fewer) for fewer in combinations(lower, len(found) - 1))


def test_a_pod_leaves_room_to_a_tenant_that_is_behind_but_not_for_ever():
    fleet = [
        node("n", 2),
        quota("a"),
        quota("b"),
        *of("a", running("held", "n", 0)),
        of("b", waiting("q", {GPU: 1})),
    ]
    world = Snapshot(fleet)
    line, case = Turns(world.mirror), world.case(of("a", waiting("p", {GPU: 1})))
    line.join("b/q", world.mirror.pods["b/q"].needs, 0, world.rows)

    def refusals(priority, now):
        decision = case.placer.decide(case.shape, world.rows, line.in_turn(case, priority, now).pod)
        return [str(why) for why, _ in decision.rejections()]

    assert refusals(0, 100)[0].startswith("Waiting its turn: a pod of another tenant comes first")
    assert not refusals(1, 100)
    assert [bool(refusals(0, now)) for now in (104, 108, 112, 200)] == [True, True, False, True]
