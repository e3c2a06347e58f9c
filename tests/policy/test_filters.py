import json
import random
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeplace.placement.errors import InputError
from kubeplace.policy.conditions import condition
from kubeplace.policy.interfaces import Hints, Subject
from kubeplace.policy.variables import NUMBERS
from kubeplace.state.claims import Holding
from tests.manifests import GPU, MILLI, SPECS, allocation, node, pod, policy, resource
from tests.policy.fleet import Fleet, running
from tests.policy.test_weighers import MEMBER, SHARE, in_aggregates

QUERY = "kubeplace.io/query"
THREE = [
    node("a", 2, labels={"disk": "ssd", "cores": "8", "x": "fast"}, resources={"memory": "8Gi", "cpu": "8"}),
    node("b", 1, labels={"disk": "hdd", "cores": "16"}, resources={"memory": "1Gi", "cpu": "16"}),
    node("c", resources={"memory": "4Gi", "cpu": "2"}),
    in_aggregates("x"),
    *running("a", 2, {"cpu": 1}),
    *running("b", phase="Pending"),
]


@pytest.mark.parametrize(
    ("text", "meets", "fails"),
    [
        ("ssd", "ssd", "SSD"),
        ("two words", "two words", "two"),
        ("= 4", "5", "3"),
        ("== 4", "4.0", "5"),
        ("!= 4", "5", "many"),
        (">= 10", "10", "9"),
        ("<= 10", "9", "11"),
        ("s== 4", "4", "4.0"),
        ("s!= a", "b", "a"),
        ("s< 2", "10", "2"),
        ("s>= b", "b", "a"),
        ("<in> avx", "sse avx2", "sse"),
        ("<all-in> a b", "b,a", "a"),
        ("<or> a <or> b", "b", "ab"),
    ],
)
def test_conditions(text, meets, fails):
    assert (condition(text)(meets), condition(text)(fails)) == (True, False)


@pytest.mark.parametrize("text", [">=4", ">= four", "<or> a b", "<in>", "s== a b", "=> 4", "<any> a"])
def test_a_mistyped_condition_is_never_taken_as_text(text):
    with pytest.raises(InputError, match="no condition"):
        condition(text)


@pytest.mark.parametrize(
    ("specs", "hosts"),
    [
        ("", "abc"),
        ("capabilities:disk: ssd", "a"),
        ("capabilities:cores: '>= 10'", "b"),
        ("capabilities:disk: s!= ssd", "b"),
        ("capabilities:vcpus_used: '2'", "a"),
        ("{'capabilities:free_ram_mb': '= 2048', 'capabilities:gpus_total': '== 0'}", "c"),
        ("aggregate_instance_extra_specs:net: ib", "a"),
        ("aggregate_instance_extra_specs:net: wifi", ""),
        ("aggregate_instance_extra_specs:other: s!= x", ""),
    ],
)
def test_extra_specs(specs, hosts):
    fleet = Fleet(*THREE, resource("Aggregate", "fast", metadata={"net": "eth, ib"}))
    assert fleet.passed(pod(annotations={SPECS: specs})) == hosts


@pytest.mark.parametrize(
    ("query", "hosts"),
    [
        ([], "abc"),
        (["and", [">=", "$free_ram_mb", 2048], [">", "$vcpus_total", 4]], "a"),
        (["or", ["<", "$cpus", 4], ["=", "$num_io_ops", 1]], "bc"),
        (["and", ["not", ["=", "$host", "a"]], True], "bc"),
        (["in", "$labels.disk", "hdd", "nvme"], "b"),
        ([">", "$labels.cores", 9], "b"),
        (["<", "$labels.disk", "zzz"], "ab"),
        (["not", ["=", "$labels.disk", "ssd"]], "bc"),
        (["<", 0, "$gpus_free", "$num_instances"], "ab"),
        (["=", "$free_disk_mb", "102400"], "abc"),
        (["=", 1, 2], ""),
        (["=", ["=", "$host", "b"], False], "ac"),
        ([">", "$metrics.load", 1], ""),
    ],
)
def test_json_queries(query, hosts):
    assert Fleet(*THREE).passed(pod(annotations={QUERY: json.dumps(query)})) == hosts


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[">", "$free_ram", 1]', "'$free_ram' is unknown"),
        ('["xor", true]', "starts with one of"),
        ("[[], 1]", "starts with one of"),
        ('[">", "$cpus"]', "too few"),
        ('[">", "$cpus", "many"]', "compares a number"),
        ('["and", "$host"]', "takes queries"),
        ('["=", null, {}]', "starts with one of"),
        ("[>, 1]", "not JSON"),
        ("7", "not a list"),
        (r'["=", "$host", "\ud800"]', "not printable"),
        ('["not",' * 40 + "true" + "]" * 40, "nested deeper"),
        ("[" * 10_000, "nested deeper"),
        ('["not",' * 10_000 + "true" + "]" * 10_000, "longer than"),
        (json.dumps(["or", *[True] * 600]), "512 terms"),
        (json.dumps(["in", *(f"$labels.k{i}" for i in range(17))]), "16 labels"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_query_is_named_in_a_pod_and_in_a_policy(text, words):
    fleet = Fleet(*THREE)
    with pytest.raises(InputError, match=QUERY) as error:
        fleet.passed(pod(annotations={QUERY: text}))
    assert words in str(error.value)
    with pytest.raises(InputError, match=r"query|takes|few|number|unknown"):
        fleet.mirror.catalogue.set_policy("default", policy(filters=[{"name": "Json", "query": text}]))
    assert fleet.passed(pod()) == "abc"


@pytest.mark.parametrize(
    ("entry", "limits", "hosts"),
    [
        ({"name": "NumInstances"}, {}, "abc"),
        ({"name": "NumInstances", "max": 2}, {}, "bc"),
        ({"name": "NumInstances", "max": 1}, {"numInstances": 3}, "ac"),
        ({"name": "IoOps", "max": 1}, {}, "ac"),
        ({"name": "Json", "query": '["=", "$host", "c"]'}, {}, "c"),
    ],
)
def test_a_policys_filters(entry, limits, hosts):
    assert (
        Fleet(*THREE, policy(filters=[entry]), resource("Aggregate", "fast", limits=limits)).passed(pod())
        == hosts
    )


def test_the_first_filter_that_a_host_fails_gives_the_reason():
    filters = [{"name": "IoOps", "max": 1}, {"name": "NumInstances", "max": 1}]
    assert Fleet(*THREE, policy(filters=filters)).reasons(pod()) == [
        "Host is at its limit of 1 pods still starting (IoOps)",
        "Host is at its limit of 1 pods (NumInstances)",
    ]
    assert len(Fleet(*THREE, policy(filters=filters[::-1])).reasons(pod())) == 1


def test_the_metrics_filter_wants_a_value_under_the_limit():
    fleet = Fleet(
        *THREE, policy(filters=[{"name": "Metrics"}], metrics=[{"name": "cpu", "resource": "cpu", "max": 80}])
    )
    fleet.mirror.hosts.set_readings(
        fleet.mirror.catalogue.policies["default"].metrics[0].source, {"a": 85, "b": 80}
    )
    assert fleet.passed(pod()) == "b"
    assert fleet.reasons(pod())[1] == "Metric cpu is above its limit of 80: at least 85"
    assert fleet.passed(pod(annotations={QUERY: '["<", "$metrics.cpu", 50]'})) == ""


def test_no_policy_lets_a_pod_into_another_tenants_aggregate():
    fleet = Fleet(*THREE, resource("Aggregate", "fast", tenants=["ours"]), policy("open", preset="none"))
    picking = pod(annotations={"kubeplace.io/policy": "open"})
    assert [fleet.passed(picking, namespace) for namespace in ("ours", "theirs")] == ["abc", "bc"]


def test_tenants_stay_apart_after_an_edit_that_changes_nothing():
    red, blue = (resource("Aggregate", name, tenants=[name]) for name in ("red", "blue"))
    nodes = node("a", labels={"x": "red"}), node("b", labels={"x": "blue"})
    fleet = Fleet(*nodes, in_aggregates("x"), red, blue)
    assert fleet.passed(pod(), "red") == "a"
    fleet.mirror.catalogue.set_aggregate("red", red)
    assert [fleet.passed(pod(), namespace) for namespace in ("red", "blue")] == ["a", "b"]


def test_an_isolated_aggregate_takes_only_pods_that_require_its_traits():
    rule = resource("NodeRule", "licensed", traits=["CUSTOM_{x}"])
    fleet = Fleet(*THREE, rule, resource("Aggregate", "fast", requiredTraits=["CUSTOM_FAST"]))
    assert [fleet.passed(pod(annotations={SPECS: s})) for s in ("", "trait:CUSTOM_FAST: required")] == [
        "bc",
        "a",
    ]


@given(st.integers(0, 2**32))
def test_a_hard_group_holds_and_refuses_nobody_needlessly(seed):
    rng = random.Random(seed)
    domain, together, most = rng.choice(["card", "host", "rack"]), rng.random() < 0.4, rng.randint(1, 2)
    spec = {"policy": "affinity"} if together else {"policy": "anti-affinity", "maxPerDomain": most}
    nodes = [node(f"n{i}", 2, labels={"rack": str(i // 2)}) for i in range(4)]
    fleet, placed = Fleet(*nodes, resource("ServerGroup", "g", domain=domain, **spec)), []
    while uses := fleet.uses(pod(limits={MILLI: 250}, labels=MEMBER)):
        ((card, _),) = uses
        placed.append({"card": card, "host": card[:2], "rack": int(card[1]) // 2}[domain])
        if rng.random() < 0.5:
            fleet.mirror.hold(
                f"default/p{len(placed)}", Holding(card[:2], uses, {}), Subject(hints=Hints(group="g"))
            )
        else:
            claim = allocation("x", (card, "PGPU", "250m"), nodeName=card[:2], serverGroup="g")
            fleet.mirror.set_allocation(f"default/p{len(placed)}", claim)
    cards = {"card": 1, "host": 2, "rack": 4}[domain]
    assert sorted(map(placed.count, set(placed))) == ([4 * cards] if together else [most] * (8 // cards))


@pytest.mark.parametrize(("kind", "second"), [("anti-affinity", "a"), ("affinity", "b")])
def test_of_two_claims_that_break_a_group_the_later_yields(kind, second):
    mirror = Fleet(node("a"), node("b"), resource("ServerGroup", "g", policy=kind)).mirror
    for name, host in (("first", "a"), ("second", second), ("third", second)):
        mirror.claiming[f"default/{name}"] += 1
        consumer = {"kind": "Pod", "name": name, "uid": name}
        mirror.set_allocation(
            f"default/{name}", allocation(name, consumer=consumer, nodeName=host, serverGroup="g")
        )
    assert [bool(claim.conflict) for claim in mirror.claims.values()] == [False, True, True]


def test_a_soft_group_picks_the_card_and_gives_way():
    held = allocation("x", ("a.gpu-0", "PGPU", "100m"), nodeName="a", serverGroup="g")
    group = resource("ServerGroup", "g", policy="soft-anti-affinity", domain="card")
    member = pod(limits={MILLI: 100}, labels=MEMBER)
    assert [Fleet(node("a", count), held, group).cards(member) for count in (2, 1)] == [
        ["a.gpu-1"],
        ["a.gpu-0"],
    ]
    assert Fleet(node("a", 2), held, group).cards(SHARE) == ["a.gpu-0"]


def test_a_host_without_the_groups_label_is_refused():
    fleet = Fleet(*THREE, resource("ServerGroup", "g", policy="anti-affinity", domain="disk"))
    assert fleet.reasons(pod(labels=MEMBER)) == ["Host lacks the label disk, which ServerGroup g goes by"]
    assert fleet.passed(pod(limits={GPU: 1}, labels=MEMBER)) == "ab"


def test_a_key_that_no_reply_could_hold_is_refused():
    with pytest.raises(InputError, match="invalid Unicode character"):
        Fleet(*THREE).passed(pod(annotations={SPECS: r'"capabilities:\ud800": a'}))


def test_conditions_on_the_host_are_limited():
    specs = "".join(f"capabilities:k{i}: a\n" for i in range(33))
    with pytest.raises(InputError, match="32 conditions"):
        Fleet(*THREE).passed(pod(annotations={SPECS: specs}))


def test_a_query_reads_each_variable_once(monkeypatch):
    monkeypatch.setitem(NUMBERS, "cpus", column := Mock(wraps=NUMBERS["cpus"]))
    query = json.dumps(["or", *(["=", "$cpus", count] for count in range(10))])
    assert (Fleet(*THREE).passed(pod(annotations={QUERY: query})), column.call_count) == ("ac", 1)
