"""Departments and teams: limits, guarantees and weights at every level of the tree."""

import random
from itertools import count

import numpy as np
import pytest

from kubeplace.policy.quota_tree import MAX_LEVELS, QuotaTree
from kubeplace.scheduling.eviction_rules import rank, right_to_evict
from kubeplace.scheduling.gangs import Means, WorkloadPlacer
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.scheduling.turns import Turns
from kubeplace.state.consumers import Consumer
from kubeplace.state.pods import LivePod
from kubeplace.workload.pods import read_pod
from tests.manifests import GPU, allocation, node, resource
from tests.planning.clusters import running, waiting
from tests.scheduling.test_gangs import gang, granted, of, victims

CARDS = "PGPU", ""


def department(name, parent=None, weight=1, namespaces=(), **amounts):
    spec = {"weight": weight, "resources": [{"resourceClass": "PGPU", **amounts}]}
    spec |= {"parent": parent} if parent else {}
    return resource("PlacementQuota", name, namespaces=list(namespaces), **spec)


def team(name, parent=None, **fields):
    return department(name, parent, namespaces=[name], **fields)


def holds(namespace, host, cards, **fields):
    """One pod on each of these cards."""
    pods = (running(f"{namespace}-{host}{card}", host, card, **fields) for card in cards)
    return [manifest for pod in pods for manifest in of(namespace, pod)]


def asks(namespace, cards, name="p", **fields):
    return of(namespace, waiting(name, {GPU: cards}, **fields))


def owners(objects):
    """The namespace of each victim."""
    found = victims(objects)
    return found and [name.partition("-")[0] for name in found]


def reasons(*objects):
    world = Snapshot(objects)
    return [str(why) for why, _ in world.trial(objects[-1]).rejections()]


def research(**amounts):
    teams = (team(name, "research", guarantee=2) for name in ("vision", "speech"))
    return [department("research", **amounts), *teams]


def test_a_departments_limit_holds_for_pods_gangs_and_claims():
    fleet = [node("a", 8), *research(limit=4), *holds("speech", "a", range(3))]
    assert reasons(*fleet, asks("vision", 2)) == [
        "Over quota by 1 card: PlacementQuota research has a limit of 4"
    ]
    members = [asks("vision", 1, name, **gang("g", 2)) for name in "xy"]
    assert granted([*fleet, *members], Means.FREE) is None
    mirror = Snapshot(fleet).mirror
    for card, is_granted in ((3, True), (4, False)):
        mirror.set_allocation(f"vision/c{card}", allocation("c", (f"a.gpu-{card}", "PGPU", 1)))
        assert (mirror.claims[f"vision/c{card}"].conflict is None) == is_granted


def test_a_department_that_lists_its_teams_namespace_counts_it_once():
    quotas = [department("all", namespaces=["vision"], limit=2), team("vision", "all")]
    world = Snapshot([node("a", 4), *quotas, *holds("vision", "a", [0])])
    assert len(world.trial(asks("vision", 1)).passed) == 1
    assert world.mirror.hosts.quotas.tenant("vision").name == "vision"


@pytest.mark.parametrize("amounts", [{"guarantee": 4}, {}])
def test_a_team_takes_its_departments_guarantee_from_outsiders_and_keeps_it(amounts):
    fleet = [node("a", 4), *research(**amounts)]
    grant = granted([*fleet, holds("ads", "a", range(4), priority=9), asks("vision", 4)])
    assert set(grant.victims.values()) == {"its quota takes back its guarantee"}
    assert owners([*fleet, holds("vision", "a", range(4)), asks("ads", 1, priority=9)]) is None


def test_a_team_takes_its_own_guarantee_from_siblings_before_outsiders():
    fleet = [node("a", 4), node("b", 4), *research(guarantee=4), holds("speech", "a", range(4), priority=9)]
    fleet.append(of("ads", running("ads-large", "b", 0, 1, 2, 3)))
    assert owners([*fleet, asks("vision", 2)]) == ["speech", "speech"]
    assert owners([*fleet, asks("vision", 3)]) is None


def test_a_team_takes_from_both_when_its_siblings_have_borrowed_only_a_part():
    fleet = [node("a", 4), *research(guarantee=4), holds("speech", "a", range(3)), holds("ads", "a", [3])]
    assert owners([*fleet, asks("vision", 2)]) == ["ads", "speech"]


def test_outsiders_take_from_the_team_that_borrows():
    fleet = [node("a", 5), *research(guarantee=4), team("ads", guarantee=2)]
    fleet += [holds("speech", "a", range(3), priority=9), holds("vision", "a", [3, 4])]
    assert owners([*fleet, asks("ads", 1)]) == ["speech"]
    assert owners([*fleet, asks("ads", 2)]) is None


def test_a_team_takes_its_guarantee_back_where_only_the_departments_limit_keeps_it_out():
    fleet = [*(node(name, 2) for name in "abcde"), *research(guarantee=4, limit=4)]
    fleet += [holds("speech", name, [0]) for name in "abcd"]
    assert owners([*fleet, asks("vision", 2)]) == ["speech", "speech"]
    assert owners([*fleet, *(asks("vision", 1, name, **gang("g", 2)) for name in "xy")]) == ["speech"] * 2


def test_a_flat_teams_limit_does_not_void_its_departments_guarantee():
    quotas = department("research", namespaces=["vision", "speech"], guarantee=2), team("vision", limit=2)
    fleet = [node("a", 4), *quotas, team("ads", guarantee=2)]
    assert owners([*fleet, holds("ads", "a", range(4)), asks("vision", 2)]) == ["ads", "ads"]
    full = [*fleet, holds("ads", "a", [0, 1]), holds("vision", "a", [2, 3])]
    assert owners([*full, asks("ads", 1, priority=9)]) == ["ads"]


def test_the_released_form_of_an_entitlement_is_the_tenants():
    mirror = Snapshot(
        [node("a", 1), team("own", guarantee=1), *holds("ads", "a", [0]), asks("own", 1)]
    ).mirror
    victim, pod = sorted(mirror.pods.values(), key=lambda one: one.namespace)
    entitlement = mirror.hosts.quotas.entitlement("own", ((CARDS, 1000),))
    assert right_to_evict(mirror, pod, entitlement, victim) == "its quota takes back its guarantee"


def two_departments():
    """`big` holds 3 cards and `small` 2, so `lone` goes first although `idle` holds nothing."""
    quotas = [department("big"), department("small"), team("lone", "small")]
    quotas += [team("busy", "big"), team("idle", "big")]
    return [node("a", 6), *quotas, *holds("busy", "a", range(3)), *holds("lone", "a", [3, 4])]


def test_shares_are_compared_level_by_level():
    mirror = Snapshot([*two_departments(), *(asks(name, 1) for name in ("busy", "idle", "lone"))]).mirror
    pods = sorted(map(mirror.pods.get, mirror.roster.unbound), key=lambda pod: rank(mirror, pod))
    assert [pod.namespace for pod in pods] == ["lone", "idle", "busy"]


@pytest.mark.parametrize(("first", "second"), [("lone", "idle"), ("idle", "busy")])
def test_a_pod_leaves_free_room_to_the_branch_that_is_behind(first, second):
    world = Snapshot([*two_departments(), asks(first, 1), asks(second, 1)])
    pods = {pod.namespace: pod for pod in map(world.mirror.pods.get, world.mirror.roster.unbound)}
    turns = Turns(world.mirror)
    for pod in pods.values():
        turns.join(pod.key, pod.needs, 0, world.rows)
    yields = {
        name: turns.in_turn(world.case(world.pods[pod.key]), 0, 0).pod.yields for name, pod in pods.items()
    }
    assert (bool(yields[first]), yields[second][1]) == (False, first)


def chain(levels):
    below = [department(f"q{level}", f"q{level - 1}") for level in range(2, levels)]
    return [department("q1", limit=1), *below, team("own", f"q{levels - 1}")]


@pytest.mark.parametrize(
    ("quotas", "faults"),
    [
        (chain(MAX_LEVELS), {}),
        (chain(MAX_LEVELS + 1), {"own": "TooDeep"}),
        ([team("own", "own", limit=1)], {"own": "Cycle"}),
        (
            [team("own", "x"), department("x", "y"), department("y", "x", limit=1)],
            {"x": "Cycle", "y": "Cycle"},
        ),
        ([team("own", "x"), department("x", "gone", limit=1)], {"x": "ParentMissing"}),
    ],
)
def test_a_fault_in_the_tree_is_named_and_lifts_no_limit(quotas, faults):
    found = Snapshot(quotas).mirror.hosts.quotas.tree.faults
    assert {name: fault.reason for name, fault in found.items()} == faults
    assert reasons(node("a", 2), *quotas, asks("own", 2))[0].startswith("Over quota by 1 card")


def test_guarantees_above_the_parents_are_cut_in_proportion():
    fleet = [node("a", 4), *research(guarantee=2), *holds("speech", "a", [0]), *holds("ads", "a", [1, 2, 3])]
    assert Snapshot(fleet).mirror.hosts.quotas.tree.faults["vision"].message == (
        "The quotas under research are guaranteed 4 GPUs, and research has only 2. "
        "This one's guarantee counts as 1"
    )
    assert (owners([*fleet, asks("vision", 1)]), owners([*fleet, asks("vision", 2)])) == (["ads"], None)


def test_a_list_of_many_quotas_makes_one_tree(monkeypatch):
    made = []
    monkeypatch.setattr(
        "kubeplace.policy.quotas.QuotaTree", lambda quotas: made.append(1) or QuotaTree(quotas)
    )
    mirror = Snapshot([node("a", 1), team("t0", "all"), *holds("t0", "a", [0])]).mirror
    made.clear()
    for quota in [department("all"), *(team(f"t{number}", "all") for number in range(300))]:
        mirror.catalogue.set_quota(quota["metadata"]["name"], quota)
    quotas = mirror.hosts.quotas
    assert (quotas.used(quotas.counting("t9")[-1], CARDS), made) == (1000, [1])


class Churn:
    """A random tree on a small fleet, where each evicted pod comes back at once."""

    def __init__(self, seed):
        self.draw, quotas = random.Random(seed), []
        names = [f"q{number}" for number in range(self.draw.randint(3, 8))]
        for at, name in enumerate(names):
            # One tree in ten may have cycles.
            parent = self.draw.choice([None, *(names[:at] if seed % 10 else names)])
            amounts = {"guarantee": self.draw.randint(0, 6)} if self.draw.random() < 0.7 else {}
            amounts |= {"limit": self.draw.randint(6, 9)} if self.draw.random() < 0.3 else {}
            namespaces = {name, self.draw.choice(names)} if self.draw.random() < 0.2 else {name}
            quotas.append(department(name, parent, namespaces=sorted(namespaces), **amounts))
        self.namespaces, self._serials = [*names, "outsider"], count()
        self.world = Snapshot([*(node(name, 4) for name in "abc"), *quotas])
        # By a running pod's key: its number and its request.
        self.running = {}

    def start(self, number, request):
        """Start the pod if it finds room. Return the pods that it evicts, or None if it must wait."""
        world, mirror, (namespace, cards, priority) = self.world, self.world.mirror, request
        manifest = asks(namespace, cards, f"p{next(self._serials)}", priority=priority)
        pod = LivePod.of(read_pod(manifest))
        mirror.set_pod(pod.key, pod)
        placer = WorkloadPlacer(mirror, world.names, world.rules, Budgets())
        member = world.member(manifest)._replace(allowed=np.ones(len(world.names), bool))
        grant = placer.grant([member], 1, Means.FREE) or placer.grant([member], 1, Means.EVICT)
        if grant is None:
            mirror.set_pod(pod.key, None)
            return None
        for key in grant.evicted:
            mirror.set_allocation(key, None)
            mirror.set_pod(key, None)
        holding = grant.places[pod.key]
        claim = Consumer.pod(pod).allocation(holding)
        claim["metadata"]["uid"] = pod.key
        mirror.set_allocation(pod.key, claim)
        assert mirror.claims[pod.key].conflict is None
        manifest["spec"]["nodeName"] = holding.node
        mirror.set_pod(pod.key, LivePod.of(read_pod(manifest)))
        self.running[pod.key] = number, request
        return [self.running.pop(key) for key in grant.evicted]


@pytest.mark.parametrize("seed", range(12))
def test_no_two_pods_evict_each_other_in_turn_and_evictions_come_to_an_end(seed):
    churn = Churn(seed)
    for newcomer in range(25):
        draw = churn.draw
        queue = [(newcomer, (draw.choice(churn.namespaces), draw.choice([1, 1, 2, 3]), draw.randint(0, 2)))]
        evictions = set()
        while queue:
            number, request = queue.pop(draw.randrange(len(queue)))
            evicted = churn.start(number, request) or []
            for victim, _ in evicted:
                assert evictions.isdisjoint({(victim, number), (number, victim)})
                evictions.add((number, victim))
            queue += evicted
