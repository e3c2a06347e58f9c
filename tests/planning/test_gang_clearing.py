"""Plans that make room for gangs."""

import random
from itertools import combinations, product

import pytest

from tests.controllers import leaderworkerset, pytorchjob
from tests.controllers.samples import SMALL, WORKER
from tests.manifests import GPU, node, resource
from tests.planning.clusters import indicator, moves_of, planned, running, said, waiting
from tests.planning.test_goals import budget
from tests.scheduling.test_gang_topology import SEGMENTS, marks

PINNED = {"annotations": {"kubeplace.io/do-not-move": "true"}}
IN_A_RACK = {"kubeplace.io/gang-topology": "rack"}


def scattered(names="abc", racks=None):
    """Return nodes of 8 cards, each with a pod of one card that has the node's name."""
    labels = [{"rack": rack} for rack in racks or names]
    return [
        [node(name, 8, labels=own), *running(name, name, 0)] for name, own in zip(names, labels, strict=True)
    ]


def gang(*cards, size=None, wishes=None):
    size = size or len(cards)
    return [waiting(f"m{i}", {GPU: count}, **marks(i, size, wishes or {})) for i, count in enumerate(cards)]


def first_wave(kind, owner):
    return [owner, *kind.waves(owner)[0].pods]


def evicted(result):
    return sorted(move["pod"]["name"] for move in result["plan"]["moves"] if move["action"] == "Move")


def admitted_to(result):
    return sorted(move["to"]["nodeName"] for move in result["plan"]["moves"] if move["action"] == "Admit")


def test_two_moves_make_room_for_a_gang_of_two_nodes():
    result = planned([*scattered(), gang(8, 8)], "defragment")
    assert sorted(moves_of(result)) == [("a", "c"), ("b", "c"), ("m0", "a"), ("m1", "b")]
    steps = [(move["action"], move["batch"], move.get("gang")) for move in result["plan"]["moves"]]
    assert steps == [("Move", 1, None)] * 2 + [("Admit", 1, "g")] * 2
    assert indicator(result, "waitingPods") == (2, 0)


@pytest.mark.parametrize(
    ("objects", "spec", "words"),
    [
        ([*scattered(), gang(8, 8)], {"maxMoves": 1}, "it would take 2 moves, and maxMoves leaves 1"),
        ([*scattered(), gang(8, 8, 8)], {}, "it needs 24 cards at once, and 21 are free in all"),
        ([*scattered(), gang(8, size=2)], {}, "1 more of its members must be created first"),
        ([*scattered(), gang(8, 8, wishes=IN_A_RACK)], {}, "no move helps it"),
        ([*scattered(), gang(8, 8, wishes={"kubeplace.io/gang-topology": "rakc"})], {}, "the label rakc"),
    ],
)
def test_nothing_moves_unless_the_whole_gang_then_fits(objects, spec, words):
    result = planned(objects, "defragment", **spec)
    assert not moves_of(result)
    assert "Waiting gang/default/g: " in said(result)
    assert words in said(result)


def test_a_gang_that_fits_gets_no_plan_and_keeps_its_room():
    fleet = [*scattered("a"), node("b", 8), gang(8, 7), waiting("z", {GPU: 8})]
    assert not moves_of(planned(fleet, "defragment"))


def test_a_required_level_is_cleared_although_other_nodes_take_fewer_moves():
    fleet = [*scattered("abc", "xxy"), node("d", 8, labels={"rack": "z"})]
    assert len(evicted(planned([*fleet, gang(8, 8)], "defragment"))) == 1
    result = planned([*fleet, gang(8, 8, wishes=IN_A_RACK)], "defragment")
    assert evicted(result) == admitted_to(result) == ["a", "b"]


def test_nobody_moves_for_a_level_that_is_only_preferred():
    fleet = [*scattered("ab", "xy"), *(node(name, 8, labels={"rack": rack}) for name, rack in ("cx", "dy"))]
    near = gang(8, 8, wishes={"kubeplace.io/gang-topology-preferred": "rack"})
    assert not moves_of(planned([*fleet, near], "defragment"))


def test_each_segment_gets_a_rack():
    result = planned([*scattered("abcdef", "wxxyzz"), gang(8, 8, 8, 8, wishes=SEGMENTS)], "defragment")
    places = dict(moves_of(result))
    assert sorted(sorted(places[f"m{i}"] + places[f"m{i + 1}"]) for i in (0, 2)) == [["b", "c"], ["e", "f"]]


def test_a_replacement_gets_room_in_its_gangs_rack():
    first = running("m0", "c", *range(8), **marks(0, 2, IN_A_RACK))
    fleet = [*scattered("ab", "xy"), node("c", 8, labels={"rack": "y"}), first]
    result = planned([*fleet, gang(8, 8, wishes=IN_A_RACK)[1]], "defragment")
    assert moves_of(result) == [("b", "a"), ("m1", "b")]


def test_unequal_members_take_only_the_moves_that_they_need():
    result = planned([*scattered(), gang(2, 8, 4)], "defragment")
    assert (len(evicted(result)), len(admitted_to(result))) == (1, 3)


def test_members_share_the_room_of_one_pod():
    fleet = [node("a", 4), node("b", 4), running("wide", "a", 0, 1, 2), running("pin", "b", 0, **PINNED)]
    result = planned([*fleet, gang(2, 2, wishes={"kubeplace.io/gang-topology": "host"})], "defragment")
    assert moves_of(result) == [("wide", "b"), ("m0", "a"), ("m1", "a")]


def test_a_share_moves_to_another_card_of_its_node():
    shares = running("x", "a", 0, milli=500), running("y", "a", 1, milli=400)
    result = planned([node("a", 3), *shares, gang(1, 1)], "defragment")
    assert moves_of(result) == [("y", "a"), ("m0", "a"), ("m1", "a")]


def test_an_elastic_gang_gets_moves_for_its_minimum_alone():
    result = planned([*scattered("abcd"), gang(8, 8, 8, size=2)], "defragment")
    assert (len(evicted(result)), len(admitted_to(result))) == (2, 2)


def test_a_leader_gets_room_for_the_workers_that_do_not_exist_yet():
    group = first_wave(
        leaderworkerset, leaderworkerset.owner("serve", WORKER, 3, leader=SMALL, leader_ready=True)
    )
    result = planned([*scattered(), group], "defragment")
    expected = [move["to"]["nodeName"] for move in result["plan"]["moves"] if "expected" in move]
    assert sorted(expected) == evicted(result) == ["a", "b"]
    assert len(admitted_to(result)) == 3
    assert not moves_of(planned([*scattered("ab"), group], "defragment"))


def test_the_lower_priorities_and_the_smaller_pods_move():
    fleet = [node(name, 8) for name in "abcd"]
    pods = (
        running("a", "a", 0, priority=5),
        running("b", "b", 0, 1),
        running("c", "c", 0),
        running("d", "d", 0),
    )
    assert evicted(planned([*fleet, *pods, gang(8, 8)], "defragment")) == ["c", "d"]


def test_a_pod_with_nowhere_to_go_stays_although_more_pods_must_then_move():
    fleet = [
        node("a", 8),
        node("b", 8),
        node("c", 2),
        node("d", 2),
        node("e", 2),
        running("a", "a", 0, 1, 2, 3, 4),
    ]
    pairs = running("b0", "b", 0, 1), running("b1", "b", 2, 3)
    assert evicted(planned([*fleet, *pairs, gang(8, 1)], "defragment")) == ["b0", "b1"]


@pytest.mark.parametrize(("limit", "moves"), [(19, 2), (18, 0)])
def test_the_pods_that_move_stay_in_the_gangs_quota(limit, moves):
    resources = [{"resourceClass": "PGPU", "limit": limit}]
    quota = resource("PlacementQuota", "team", namespaces=["default"], resources=resources)
    result = planned([*scattered(), gang(8, 8), quota], "defragment")
    assert len(evicted(result)) == moves
    assert moves or "PlacementQuota team" in said(result)


def test_a_budget_that_allows_no_disruption_is_named():
    result = planned([*scattered(), gang(8, 8)], "defragment", {"budgets": [budget(0)]})
    assert not moves_of(result)
    assert "is in its way, but PodDisruptionBudget pdb allows no disruption" in said(result)


def test_the_audits_scope_and_rules_hold_for_the_members():
    rule = {"name": "not-a", "expression": "!pod.metadata.name.startsWith('m') || node.metadata.name != 'a'"}
    assert admitted_to(planned([*scattered(), gang(8, 8)], "defragment", rules=[rule])) == ["b", "c"]
    scope = {"nodeSelector": {"matchLabels": {"rack": "y"}}}
    result = planned([*scattered("abcd", "xyyy"), gang(8, 8)], "defragment", scope=scope)
    assert "a" not in [*evicted(result), *dict(moves_of(result)).values()]
    assert len(evicted(result)) == 2


def test_gangs_and_single_pods_are_served_in_the_order_of_the_queue():
    urgent = waiting("urgent", {GPU: 8}, priority=9)
    assert admitted_to(planned([*scattered(), gang(8, 8), urgent], "defragment")) == ["a"]
    result = planned([*scattered("abcd"), gang(8, 8), urgent], "defragment")
    assert [name for name, _ in moves_of(result) if len(name) > 1] == ["urgent", "m0", "m1"]


def recognised_pair():
    """Return a PyTorchJob whose two pods run on `a` and `b`, and say that they may move."""
    job = pytorchjob.owner("train", WORKER, 2)
    objects = [job]
    for real, host in zip(pytorchjob.waves(job)[0].pods, "ab", strict=True):
        pod, claim = running(host, host, 0, annotations={"kubeplace.io/may-move": "true"})
        pod["metadata"] |= {part: real["metadata"][part] for part in ("labels", "ownerReferences")}
        objects += [pod, claim]
    return objects


def declared_pair():
    return [item for i, host in enumerate("ab") for item in running(host, host, 0, **marks(i, 2, {}))]


@pytest.mark.parametrize(("pair", "name"), [(declared_pair, "g"), (recognised_pair, "pytorchjob/train")])
def test_no_member_of_a_gang_is_moved_and_the_gang_is_named(pair, name):
    fleet = [node("a", 8), node("b", 8), pair()]
    other = [waiting(f"o{i}", {GPU: 8 - 7 * i}, **marks(i, 2, {})) for i in range(2)]
    for pod in other:
        pod["metadata"]["labels"] = {"kubeplace.io/gang": "other"}
    for goal, spec in (("defragment", {}), ("consolidate", {}), ("maintenance", {"providers": ["a"]})):
        result = planned([*fleet, other], goal, **spec)
        assert not moves_of(result)
        assert f"it is in a gang, {name}" in said(result)


def fewest_moves(pods, hosts, members, in_a_rack):
    """Return the fewest moves after which the members fit, if each goes to room that is free beforehand."""
    free = {host: 4 - sum(size for at, size in pods if at == host) for host in hosts}
    for count in range(4):
        for moved, places in product(combinations(pods, count), product(hosts, repeat=len(members))):
            if in_a_rack and len({hosts[place] for place in places}) > 1:
                continue
            left = dict(free)
            for at, size in [*((at, -size) for at, size in moved), *zip(places, members, strict=True)]:
                left[at] -= size
            room = {host: min(free[host], left[host]) for host in hosts}
            for targets in product(hosts, repeat=count) if min(room.values()) >= 0 else ():
                arriving = list(zip(targets, (size for _, size in moved), strict=True))
                if all(sum(size for at, size in arriving if at == host) <= room[host] for host in hosts):
                    return count
    return None


def test_nearly_every_gang_that_moves_can_help_gets_the_fewest():
    possible = fewest = 0
    for seed in range(150):
        draw, hosts = random.Random(seed), dict(zip("abcd", "xxyy", strict=True))
        objects, pods = [node(host, 4, labels={"rack": rack}) for host, rack in hosts.items()], []
        for host in hosts:
            used = 0
            for size in draw.choice([(1,), (2,), (1, 1), (2, 1), (3,)]):
                objects.append(running(f"{host}{used}", host, *range(used, used + size)))
                pods.append((host, size))
                used += size
        members, in_a_rack = [draw.choice([1, 2, 3, 4]), draw.choice([3, 4])], draw.random() < 0.5
        result = planned([*objects, gang(*members, wishes=in_a_rack and IN_A_RACK)], "defragment", maxMoves=3)
        best = fewest_moves(pods, hosts, members, in_a_rack)
        assert best or not moves_of(result), seed
        possible += bool(best)
        fewest += bool(best) and len(evicted(result)) == best
    assert fewest >= 0.9 * possible > 40, (fewest, possible)
