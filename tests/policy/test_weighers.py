import re
from collections import Counter

import pytest

from kubeplace.api.policy_kinds import FILTERS, WEIGHERS
from kubeplace.policy.load import FAILURES
from tests.manifests import GPU, MILLI, SPECS, allocation, node, pod, policy, provider, resource
from tests.policy.fleet import Fleet, running

CPU, SHARE = pod(limits={"cpu": 1}), pod(limits={MILLI: 200})
MEMBER = {"kubeplace.io/server-group": "g"}


def only(**multipliers):
    return policy(
        preset="none", weighers=[{"name": name, "multiplier": m} for name, m in multipliers.items()]
    )


def in_aggregates(*names):
    return resource("NodeRule", "by-label", aggregates=[f"{{{name}}}" for name in names])


@pytest.mark.parametrize(
    ("multipliers", "overrides", "expected"),
    [
        ({"RAM": 1, "CPU": 1, "IoOps": -1}, {}, [1.25, 0.5, 0.5]),
        ({"RAM": -1}, {}, [-1, -0.5, -0.25]),
        ({"RAM": 1, "CPU": 2}, {}, [1.5, 2.5, 1.25]),
        ({"NumInstances": 1}, {}, [0, 1, 0.4]),
        ({"RAM": 1}, {"x": 5, "y": 8}, [1, 0.5, 1.25]),
        ({"PCI": 1}, {}, [0, 0, 0]),
    ],
)
def test_novas_worked_figures(multipliers, overrides, expected):
    manifests = [only(**multipliers), in_aggregates("x", "y")]
    manifests += [resource("Aggregate", name, multipliers={"RAM": m}) for name, m in overrides.items()]
    for name, ram, cpus, starting, pods in (
        ("a", 8192, 2, 0, 5),
        ("b", 4096, 8, 4, 10),
        ("c", 2048, 4, 1, 7),
    ):
        labels = {"x": "x", "y": "y"} if name == "c" else {}
        manifests.append(node(name, labels=labels, resources={"memory": f"{ram}Mi", "cpu": str(cpus)}))
        manifests += running(name, starting, phase="Pending") + running(name, pods - starting)
    assert Fleet(*manifests).decide(pod()).weights.tolist() == pytest.approx(expected)


def busy(*cards):
    return allocation("busy", *((card, "PGPU", amount) for card, amount in cards))


# In each, host a comes first and wins a tie, and the weigher's default multiplier sends the pod to b.
CASES = {
    "RAM": ([node("a", resources={"memory": "1Gi"}), node("b")], CPU),
    "CPU": ([node("a", resources={"cpu": "2"}), node("b")], CPU),
    "Disk": ([node("a", resources={"ephemeral-storage": "1Gi"}), node("b")], CPU),
    "IoOps": ([node("a"), node("b"), *running("a", phase="Pending"), *running("b", 2)], CPU),
    "PCI": ([node("a", 1), node("b")], CPU),
    "FreeDevices": ([node("a", 2), node("b", 1)], SHARE),
    "Load": ([node("a"), node("b"), *running("b", 1, {"cpu": 1})], CPU),
    "CardLoad": ([node("a", 1), node("b", 2), busy(("b.gpu-1", "100m"))], SHARE),
    "Fragmentation": (
        [node("a", 1, resources={"cpu": "8"}), node("b", 1, resources={"cpu": "16"})],
        pod(limits={"cpu": 8}),
    ),
    "SoftAffinity": (
        [
            node("a"),
            node("b"),
            resource("ServerGroup", "g", policy="soft-affinity"),
            *running("b", labels=MEMBER),
        ],
        pod(labels=MEMBER),
    ),
    "SoftAntiAffinity": (
        [
            node("a"),
            node("b"),
            resource("ServerGroup", "g", policy="soft-anti-affinity"),
            *running("a", labels=MEMBER),
        ],
        pod(labels=MEMBER),
    ),
    "PreferredTraits": (
        [node("a"), node("b", labels={"tier": "gold"}), resource("NodeRule", "r", traits=["CUSTOM_{tier}"])],
        pod(annotations={SPECS: "trait:CUSTOM_GOLD: preferred"}),
    ),
    "Cost": (
        [
            node("a", labels={"x": "dear"}),
            node("b"),
            in_aggregates("x"),
            resource("Aggregate", "dear", price={"onDemand": 1}),
        ],
        CPU,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_each_weigher_turns_a_decision(name):
    manifests, wanted = CASES[name]
    for weighers, host in (([], "a"), ([{"name": name}], "b")):
        fleet = Fleet(*manifests, policy(preset="none", weighers=weighers))
        fleet.decide(pod(limits={GPU: 1, "cpu": 8}))
        assert fleet.host(wanted) == host


def test_a_recent_failure_outweighs_all_else_and_refuses_nobody():
    fleet = Fleet(node("a"), node("b", 8))
    assert fleet.host(CPU) == "a"
    fleet.mirror.hosts.set_readings(FAILURES, {"a": 1})
    assert (fleet.host(CPU), fleet.passed(CPU)) == ("b", "ab")


def test_the_metrics_weigher_takes_a_missing_value_as_the_worst():
    metrics = [{"name": "load", "resource": "cpu", "ratio": -2}, {"name": "room", "resource": "memory"}]
    fleet = Fleet(*map(node, "abc"), policy(preset="none", weighers=[{"name": "Metrics"}], metrics=metrics))
    assert fleet.host(CPU) == "a"
    load, room = (entry.source for entry in fleet.mirror.catalogue.policies["default"].metrics)
    fleet.mirror.hosts.set_readings(load, {"b": 10, "c": 30})
    fleet.mirror.hosts.set_readings(room, {"a": 0, "b": 0, "c": 20})
    assert fleet.decide(CPU).weights.tolist() == [0, 1, 0.5]


def test_cost_goes_by_card_by_share_and_by_supply():
    def fleet(supply):
        nodes = [
            node("a", 1, labels={"x": "x"}),
            node("b", 2, labels={"x": "y", "karpenter.sh/capacity-type": supply}),
        ]
        prices = {"x": {"onDemand": 2}, "y": {"onDemand": 3, "reserved": 2.5, "spot": 1}}
        aggregates = [resource("Aggregate", name, cardPrice=price) for name, price in prices.items()]
        return Fleet(*nodes, *aggregates, in_aggregates("x"), policy(preset="cheapest"))

    assert [fleet(supply).host(SHARE) for supply in ("on-demand", "reserved", "spot")] == ["a", "a", "b"]
    cheap = fleet("on-demand")
    cheap.mirror.set_provider("b.gpu-1", provider("b.gpu-1", parent="b", price={"onDemand": 0.5}))
    assert cheap.cards(SHARE) == ["b.gpu-1"]
    cheap.mirror.catalogue.set_aggregate("x", None)
    assert cheap.host(SHARE) == "a"

    sizes = [node("a", 1, labels={"x": "x"}), node("b", 8, labels={"x": "y"})]
    prices = [resource("Aggregate", name, price={"onDemand": price}) for name, price in (("x", 4), ("y", 24))]
    assert (
        Fleet(*sizes, *prices, in_aggregates("x"), policy(preset="cheapest")).host(pod(limits={GPU: 1}))
        == "b"
    )


@pytest.mark.parametrize(
    ("preset", "host"),
    [("pack", "a"), ("spread", "c"), ("balanced", "d"), ("cheapest", "e"), ("power-saving", "b")],
)
def test_each_preset_chooses_another_host(preset, host):
    priced = {"x": "x"}
    manifests = [
        node("a", labels=priced),
        node("b", 1, labels=priced),
        node("c", 1, labels=priced),
        node("d", labels=priced, resources={"memory": "1Ti", "cpu": "256"}),
        node("e", 1),
        *(
            p
            for name, cpus in (("a", 1), ("b", 30), ("d", 1), ("e", 1))
            for p in running(name, 1, {"cpu": cpus})
        ),
    ]
    manifests += [
        in_aggregates("x"),
        resource("Aggregate", "x", price={"onDemand": 1}),
        policy(preset=preset),
    ]
    assert Fleet(*manifests).host(CPU) == host


def test_chance_is_even_and_repeatable_with_a_seed():
    def hosts(order, **spec):
        fleet = Fleet(*map(node, order), node("z", resources={"cpu": "1m"}), policy(preset="chance", **spec))
        return [fleet.host(pod(f"p{i}", {"cpu": 1})) for i in range(400)]

    drawn = hosts("abcd", seed=1)
    assert drawn == hosts("dcba", seed=1) != hosts("abcd", seed=2)
    assert hosts("abcd") != hosts("abcd")
    assert {host: 70 < count < 130 for host, count in Counter(drawn).items()} == dict.fromkeys("abcd", True)


def test_the_host_is_drawn_from_the_best_few():
    nodes = [
        node(name, resources={"cpu": str(cpus)}) for name, cpus in zip("abcd", (1, 4, 2, 3), strict=True)
    ]
    fleet = Fleet(*nodes, policy(preset="none", weighers=[{"name": "CPU"}], hostSubsetSize=2, seed=0))
    assert {fleet.host(pod(f"p{i}")) for i in range(50)} == {"b", "d"}


@pytest.mark.parametrize(
    ("strategies", "card"),
    [
        ("pack pack pack pack", "a.gpu-0"),
        ("pack pack pack spread", "a.gpu-1"),
        ("pack pack spread pack", "b.gpu-0"),
        ("pack spread pack pack", "c.gpu-0"),
        ("spread pack pack pack", "d.gpu-0"),
        ("spread spread spread pack", "e.gpu-0"),
    ],
)
def test_each_level_of_a_topology_decides_in_turn(strategies, card):
    places = {"a": "z1 r1", "b": "z1 r1", "c": "z1 r2", "d": "z2 r3", "e": "z2 r4"}
    nodes = [
        node(n, 2, labels=dict(zip(("zone", "rack"), at.split(), strict=True))) for n, at in places.items()
    ]
    used = busy(("a.gpu-0", "700m"), ("b.gpu-0", "100m"), ("d.gpu-0", "100m"))
    levels = zip(("zone", "rack", "node", "card"), strategies.split(), strict=True)
    topology = [{"level": level, "strategy": strategy} for level, strategy in levels]
    assert Fleet(*nodes, used, policy(topology=topology)).cards(SHARE) == [card]


def test_the_docs_name_every_weigher_and_filter(pytestconfig):
    words = set(re.findall(r"`(\w+)`", (pytestconfig.rootpath / "docs" / "policy.md").read_text()))
    assert {*FILTERS, *WEIGHERS} - words == set()
