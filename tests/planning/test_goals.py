import random
import sys
from datetime import UTC, datetime, timedelta

import pytest

from kubeplace.placement.errors import InputError
from tests.manifests import GPU, MILLI, allocation, node, policy, resource
from tests.planning.clusters import indicator, moves_of, planned, running, said, waiting

CHARACTER, LEVEL = "kubeplace.io/workload-character", "kubeplace.io/service-level"


def fragmented():
    fleet = [node(name, 8) for name in "abc"]
    for name in "abc":
        fleet += [running(f"{name}4", name, 0, 1, 2, 3), running(f"{name}2", name, 4, 5)]
    return [*fleet, running("a1", "a", 6), running("c1", "c", 6), waiting("big", {GPU: 4})]


def test_two_moves_make_room_for_a_pod_of_four_cards():
    result = planned(fragmented(), "defragment")
    assert sorted(moves_of(result)[:2]) == [("a1", "c"), ("a2", "b")]
    assert moves_of(result)[2:] == [("big", "a")]
    assert indicator(result, "waitingPods") == (1, 0)


def test_a_budget_of_moves():
    result = planned(fragmented(), "defragment", maxMoves=1)
    assert not moves_of(result)
    assert "no 1 or fewer moves make room" in said(result)


def test_shares_move_between_the_cards_of_one_node():
    pods = running("x", "a", 0, milli=500), running("y", "a", 1, milli=400), waiting("whole", {GPU: 1})
    first, second = planned([node("a", 2), *pods], "defragment")["plan"]["moves"]
    assert (first["pod"]["name"], first["to"]["cards"]) == ("y", "gpu-0=400m")
    assert (second["action"], second["to"]["cards"], second["to"]["after"]) == (
        "Admit",
        "gpu-1=1",
        ["default/y"],
    )


def test_the_lower_priority_moves():
    pods = (
        running("x", "a", 0, milli=500),
        running("y", "a", 1, milli=400, priority=10),
        waiting("whole", {GPU: 1}),
    )
    assert moves_of(planned([node("a", 2), *pods], "defragment"))[0] == ("x", "a")


def test_a_victim_displaces_another():
    fleet = [node("a", 4), node("b", 3), node("c", 2), waiting("big", {GPU: 4})]
    pinned = {"annotations": {"kubeplace.io/do-not-move": "true"}}
    pods = (
        running("two", "a", 0, 1),
        running("one", "b", 0),
        running("b", "b", 1, **pinned),
        running("c", "c", 0, **pinned),
    )
    assert moves_of(planned([*fleet, *pods], "defragment")) == [("one", "c"), ("two", "b"), ("big", "a")]


def test_cpu_can_be_what_lacks():
    fleet = [node("a", 1), node("b", 0), running("hog", "a", cpu=60), waiting("p", {GPU: 1, "cpu": 8})]
    assert moves_of(planned(fleet, "defragment")) == [("hog", "b"), ("p", "a")]


def test_a_pod_that_fits_or_is_not_ours_gets_no_plan():
    fleet = [node("a", 2), running("x", "a", 0, milli=500), running("y", "a", 1, milli=400)]
    assert not moves_of(planned([*fleet, waiting("p", {MILLI: 500})], "defragment"))
    assert not moves_of(planned([*fleet, waiting("p", {GPU: 1}, schedulerName="other")], "defragment"))


def test_consolidation_moves_a_pod_once_however_many_nodes_go():
    fleet = [node(name, 8) for name in "abcd"]
    pods = [running(f"{name}{card}", name, card) for name in "abcd" for card in range(2)]
    result = planned([*fleet, *pods], "consolidate")
    assert len(moves_of(result)) == 6
    assert indicator(result, "nodesInUse") == (4, 1)
    assert indicator(result, "gpusOnEmptyNodes") == (0, 24)


def test_a_small_node_is_woken_to_empty_a_large_one_but_no_equal_one():
    assert moves_of(planned([node("a", 8), node("b", 2), running("p", "a", 0)], "consolidate")) == [
        ("p", "b")
    ]
    assert not moves_of(planned([node("a", 8), node("b", 8), running("p", "a", 0)], "consolidate"))


def test_the_dearer_node_is_emptied():
    prices = [resource("Aggregate", name, price={"onDemand": price}) for name, price in (("a", 1), ("b", 5))]
    rule = resource("NodeRule", "own", aggregates=["{name}"])
    fleet = [node(name, 8, labels={"name": name}) for name in "ab"]
    result = planned([*prices, rule, *fleet, running("p", "a", 0), running("q", "b", 0)], "consolidate")
    assert moves_of(result) == [("q", "a")]
    assert indicator(result, "costPerHour") == (6, 1)


def budget(allowed, name="pdb"):
    status = {"disruptionsAllowed": allowed, "currentHealthy": 1, "desiredHealthy": 1 - allowed}
    return {"metadata": {"name": name}, "spec": {"selector": {}}, "status": status}


def storage(zone):
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
    return [
        {"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": {"volumeName": "v"}},
        {
            "kind": "PersistentVolume",
            "metadata": {"name": "v"},
            "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}},
        },
    ]


VOLUME = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
SPREAD = [{"whenUnsatisfiable": "DoNotSchedule", "topologyKey": "zone", "maxSkew": 1}]
NOWHERE = "fits nowhere else"


@pytest.mark.parametrize(
    ("fields", "facts", "why"),
    [
        ({}, {}, ""),
        ({"annotations": {"kubeplace.io/do-not-move": "yes"}}, {}, "kubeplace.io/do-not-move"),
        ({"annotations": {"kubeplace.io/do-not-move": "False"}}, {}, ""),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, {}, "do-not-disrupt"),
        ({"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}}, {}, "safe-to-evict"),
        ({"owner": None}, {}, "no controller would bring it back"),
        ({"owner": None, "annotations": {"kubeplace.io/may-move": "true"}}, {}, "no controller"),
        ({"owner": "Job"}, {}, "it belongs to a Job"),
        ({"owner": "StatefulSet"}, {}, "it belongs to a StatefulSet"),
        ({"owner": "Job", "annotations": {"kubeplace.io/may-move": "true"}}, {}, ""),
        ({}, {"budgets": [budget(0)]}, "PodDisruptionBudget pdb allows no disruption"),
        ({}, {"budgets": [budget(1)]}, ""),
        ({}, {"budgets": [budget(1), budget(1, "other")]}, "several PodDisruptionBudgets"),
        (VOLUME, {"storage": storage("east")}, NOWHERE),
        (VOLUME, {"storage": storage("west")}, ""),
        (VOLUME, {}, "is not bound"),
        ({"nodeSelector": {"zone": "east"}}, {}, NOWHERE),
        ({"topologySpreadConstraints": SPREAD}, {}, ""),
        ({"resourceClaims": [{"name": "nic"}]}, {}, "cannot check its resource claims"),
    ],
)
def test_what_keeps_a_pod_where_it_is(fields, facts, why):
    fleet = node("a", 1, labels={"zone": "east"}), node("b", 1, labels={"zone": "west"})
    result = planned([*fleet, running("p", "a", 0, **fields)], "maintenance", facts, providers=["a"])
    assert moves_of(result) == ([] if why else [("p", "b")])
    assert why in said(result)
    assert result["plan"]["disable"] == ["a"]


def test_a_pod_with_a_zone_spread_moves_where_the_spread_holds_without_its_old_self():
    spread = [SPREAD[0] | {"labelSelector": {"matchLabels": {"app": "web"}}}]
    fields = {"labels": {"app": "web"}, "topologySpreadConstraints": spread}
    fleet = [node(name, 2, labels={"zone": zone}) for name, zone in zip("abc", "121", strict=True)]
    pods = running("p", "a", 0, **fields), running("q", "b", 0, **fields)
    assert moves_of(planned([*fleet, *pods], "maintenance", providers=["a"])) == [("p", "c")]


def not_ready(minutes):
    since = (datetime.now(UTC) - timedelta(minutes=minutes)).isoformat()
    return {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": since}]}


@pytest.mark.parametrize(
    ("spec", "status", "scope"),
    [
        ({"unschedulable": True}, {}, {}),
        ({"taints": [{"key": "k", "effect": "NoSchedule"}]}, {}, {}),
        ({}, not_ready(0), {}),
        ({}, {}, {"nodeSelector": {"matchLabels": {"zone": "east"}}}),
        ({}, {}, {"namespaces": ["other"]}),
        ({}, {}, {"podSelector": {"matchLabels": {"app": "other"}}}),
    ],
)
def test_what_is_no_destination(spec, status, scope):
    other = node("b", 1) | {"spec": spec}
    other["status"] |= status
    fleet = [node("a", 1, labels={"zone": "east"}), other, running("p", "a", 0)]
    assert not moves_of(planned(fleet, "maintenance", providers=["a"], scope=scope))


def affinity(kind, app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "host"}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def test_pod_affinities():
    fleet = [node(name, 4, labels={"host": name}) for name in "ab"]
    web = running("web", "a", 0, labels={"app": "web"})
    repelled = planned(
        [*fleet, web, running("q", "b", 0, **affinity("podAntiAffinity", "web"))],
        "maintenance",
        providers=["a"],
    )
    attached = planned(
        [*fleet, web, running("q", "a", 1, **affinity("podAffinity", "web"))], "maintenance", providers=["a"]
    )
    assert moves_of(repelled) == moves_of(attached) == []
    assert "the required pod affinity of default/q selects it" in said(attached)


def test_one_card_is_emptied_and_an_unknown_one_is_named():
    fleet = [node("a", 3), running("p", "a", 0), running("q", "a", 1)]
    (move,) = planned(fleet, "maintenance", providers=["a.gpu-0"])["plan"]["moves"]
    assert (move["pod"]["name"], move["to"]["cards"]) == ("p", "gpu-2=1")
    with pytest.raises(InputError, match=r"no node or card is named 'a\.gpu-7'"):
        planned(fleet, "maintenance", providers=["a.gpu-7"])


@pytest.mark.parametrize(("minutes", "moves"), [(0, []), (5, [("p", "b")])])
def test_a_node_is_evacuated_after_a_minute(minutes, moves):
    down = node("a", 1)
    down["status"] |= not_ready(minutes)
    assert moves_of(planned([down, node("b", 1), running("p", "a", 0)], "evacuate")) == moves


LOAD = {"prometheus": "http://localhost", "query": "q", "max": 70}


def test_balance_moves_the_smallest_pod_that_is_enough_to_the_coolest_node():
    fleet = [
        *(node(name, 8) for name in "abcd"),
        running("one", "a", 0),
        running("two", "a", 1, 2),
        running("five", "a", 3, 4, 5, 6, 7),
    ]
    facts = {"loads": {"a": 88, "b": 60, "c": 20}}
    result = planned(fleet, "balance", facts, load=LOAD)
    assert moves_of(result) == [("two", "c")]
    assert indicator(result, "highestLoad") == (88, 66)
    assert "node/d: it has no value of load" in said(result)
    assert not moves_of(planned(fleet, "balance", facts | {"cooling": frozenset("a")}, load=LOAD))
    assert "Hot node/a" in said(planned(fleet, "balance", {"loads": {"a": 88, "b": 69}}, load=LOAD))


def io_bound(name, host, card, weight):
    return running(name, host, card, annotations={CHARACTER: f"io: disk.device.iops > 1000 weight {weight}"})


def test_the_higher_weight_yields_and_unknown_is_left_alone():
    fleet = [node("a", 4), node("b", 4), io_bound("db", "a", 0, -10), io_bound("backup", "a", 1, 10)]
    iops = {"default/db": 2000, "default/backup": 3000}
    result = planned(fleet, "quality-of-service", {"pod_metrics": {"disk.device.iops": iops}})
    assert moves_of(result) == [("backup", "b")]
    assert "Matches pod/default/db: io: disk.device.iops=2000" in said(result)
    assert indicator(result, "noisyPairs") == (1, 0)
    result = planned(fleet, "quality-of-service", {"pod_metrics": {"disk.device.iops": {"default/db": 2000}}})
    assert not moves_of(result)
    assert "Unknown pod/default/backup: io: no value for disk.device.iops" in said(result)


def test_stopping_is_opt_in():
    web = running("web", "a", 0, annotations={LEVEL: "fast: latency < 100 weight -5"})
    fleet = [node("a", 2), web, running("batch", "a", 1)]
    facts = {
        "pod_metrics": {"latency": {"default/web": 250}, "cpu_util": {"default/batch": 99, "default/web": 5}}
    }
    result = planned(fleet, "quality-of-service", facts, characters=["cpu_util > 90"])
    assert not moves_of(result)
    assert "Breached pod/default/web: fast: latency=250" in said(result)
    (move,) = planned(fleet, "quality-of-service", facts, characters=["cpu_util > 90"], stopSeconds=60)[
        "plan"
    ]["moves"]
    assert (move["action"], move["pod"]["name"], move["to"]["cards"]) == ("Stop", "batch", "gpu-1=1")


def test_gpu_bound_pods_contend_only_on_one_card():
    facts = {"pod_metrics": {"gpu_util": {"default/p": 99, "default/q": 99}}}
    for card, moves in ((0, 1), (1, 0)):
        fleet = [
            node("a", 2),
            node("b", 2),
            running("p", "a", 0, milli=400),
            running("q", "a", card, milli=400),
        ]
        assert (
            len(moves_of(planned(fleet, "quality-of-service", facts, characters=["gpu_util > 90"]))) == moves
        )


GROUP = {"labels": {"kubeplace.io/server-group": "g"}}


def test_compliance_with_server_groups():
    fleet = [node(name, 8) for name in "abc"]
    apart = [
        resource("ServerGroup", "g", policy="anti-affinity"),
        running("p", "a", 0, **GROUP),
        running("q", "a", 1, 2, **GROUP),
    ]
    result = planned([*fleet, *apart], "compliance")
    assert moves_of(result) == [("p", "b")]
    assert indicator(result, "violatingPods") == (2, 0)
    members = [
        running(name, host, card, **GROUP)
        for card, (name, host) in enumerate(zip("pqrst", "aabbb", strict=True))
    ]
    result = planned([*fleet, resource("ServerGroup", "g", policy="affinity"), *members], "compliance")
    assert moves_of(result) == [("p", "b"), ("q", "b")]


def test_compliance_with_policies_and_labels():
    fleet = [node("a", 8, labels={"tier": "old"}), node("b", 8, labels={"tier": "new"})]
    lasting = policy(filters=[{"name": "Json", "query": '["=", "$labels.tier", "new"]'}])
    passing = policy(filters=[{"name": "Json", "query": '[">", "$gpus_free", 7.5]'}])
    assert moves_of(planned([*fleet, lasting, running("p", "a", 0)], "compliance")) == [("p", "b")]
    assert not said(planned([*fleet, passing, running("p", "a", 0), running("q", "a", 1)], "compliance"))
    result = planned(
        [*fleet, running("p", "a", 0, nodeSelector={"tier": "new"})], "compliance", reportOnly=True
    )
    assert (moves_of(result), said(result)) == ([], "Violation pod/default/p: Without the label tier=new")


@pytest.mark.parametrize(
    ("expression", "moves", "finding"),
    [
        ("pod.metadata.name != 'p' || node.metadata.labels.tier == 'new'", [("p", "c")], "rule r"),
        ("pod.metadata.name != 'p' || cards.all(c, c.model == 'H100')", [("p", "b")], "rule r"),
        ("size(neighbours) == 0", [("p", "b")], "rule r"),
        ("pod.metadata.labels.absent == 'x'", [], "rule r has no value"),
        ("1 + 1", [], "neither true nor false"),
        ("__import__('os').system('true') == 0", [], "has no value"),
    ],
)
def test_rules_in_cel(expression, moves, finding):
    fleet = [
        node(n, 8, model=m, labels={"tier": t})
        for n, m, t in (("a", "T4", "old"), ("b", "H100", "old"), ("c", "T4", "new"))
    ]
    pods = running("p", "a", 0), running("q", "a", 1, 2)
    result = planned([*fleet, *pods], "compliance", rules=[{"name": "r", "expression": expression}])
    assert moves_of(result) == moves
    assert finding in said(result)


def test_bad_audits():
    with pytest.raises(InputError, match="the rule r is not CEL: see line 1"):
        planned([], "compliance", rules=[{"name": "r", "expression": "a == == b"}])
    with pytest.raises(InputError, match="the goal 'tidy' is unknown; there are defragment"):
        planned([], "tidy")


def test_a_strategy_of_your_own_is_held_to_the_obstacles(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "def away(board):\n    for key in board.keys_on(board.audit.args['node']):\n"
        "        board.move(key, board.find(key), 'mine')\n"
    )
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info" / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info" / "entry_points.txt").write_text(
        "[kubeplace.strategies]\naway = mine:away"
    )
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    fleet = [node("a", 1), node("b", 1)]
    assert moves_of(planned([*fleet, running("p", "a", 0)], "away", args={"node": "a"})) == [("p", "b")]
    with pytest.raises(InputError, match="moves default/p, but no controller"):
        planned([*fleet, running("p", "a", 0, owner=None)], "away", args={"node": "a"})


@pytest.mark.parametrize("goal", ["defragment", "consolidate", "maintenance"])
def test_plans_on_random_clusters_never_overdraw(goal):
    moved = 0
    for seed in range(40):
        draw, fleet = random.Random(seed), []
        for name in "abcdef":
            free = list(range(size := draw.choice([2, 4, 8])))
            fleet.append(node(name, size))
            while len(free) > draw.randrange(3):
                cards, free = free[: (count := draw.choice([1, 1, 2, 4]))], free[count:]
                for milli in draw.choice([[1000], [500], [300, 300], [700]]) if len(cards) == 1 else [1000]:
                    fleet.append(running(f"p{len(fleet)}", name, *cards, milli=milli, cpu=draw.randint(1, 4)))
        fleet += [
            waiting(f"w{i}", {GPU: draw.choice([1, 2, 4]), "cpu": draw.choice([1, 50])}) for i in range(3)
        ]
        moves = planned(fleet, goal, maxMoves=6, providers=["a"])["plan"]["moves"]
        assert sum(move["action"] != "Admit" for move in moves) <= 6
        moved += len(moves)
    assert moved > 40


IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
FAIL = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}


@pytest.mark.parametrize(
    ("retries", "rules", "moves"), [(1, [], 1), (0, [], 0), (0, [IGNORE, FAIL], 1), (6, [FAIL, IGNORE], 0)]
)
def test_no_eviction_fails_a_job(retries, rules, moves):
    spec = {"backoffLimit": retries, "podFailurePolicy": {"rules": rules}}
    job = {"kind": "Job", "metadata": {"name": "p", "uid": "p-owner"}, "spec": spec}
    opted = running("p", "a", 0, owner="Job", annotations={"kubeplace.io/may-move": "true"})
    assert (
        len(moves_of(planned([node("a", 1), node("b", 1), job, opted], "maintenance", providers=["a"])))
        == moves
    )


def test_a_pod_that_a_paused_reservation_selects_stays():
    terms = {"selector": {}, "paused": True}
    pause = allocation("r", consumer={"kind": "Reservation", "name": "r"}, heldFor=terms)
    result = planned(
        [node("a", 1), node("b", 1), pause, running("p", "a", 0)], "maintenance", providers=["a"]
    )
    assert (moves_of(result), "Reservation r is paused" in said(result)) == ([], True)


def test_room_is_made_where_a_waiting_pods_volume_is():
    fleet = [node("a", 4, labels={"zone": "east"}), node("b", 4), running("small", "a", 0)]
    result = planned([*fleet, waiting("p", {GPU: 4}, **VOLUME)], "defragment", {"storage": storage("east")})
    assert moves_of(result) == [("small", "b"), ("p", "a")]


def test_a_daemon_on_a_card_is_reported():
    result = planned(
        [node("a", 2), running("d", "a", 0, owner="DaemonSet")], "maintenance", providers=["a.gpu-0"]
    )
    assert "Stuck pod/default/d" in said(result)
