import pytest

from kubeplace.discovery.nodes import read_node
from kubeplace.state.claims import Holding, followed
from kubeplace.state.consumers import Consumer
from kubeplace.state.manifests import load
from kubeplace.state.pods import LivePod
from kubeplace.workload.pods import read_pod
from tests.manifests import MILLI, NVIDIA, SPECS, allocation, inventory, node, pod, provider
from tests.policy.test_placer import place

BOUND = {"kubeplace.io/allocation": "a", "kubeplace.io/cards": "n.gpu-1"}


def live(uid, limits, node_name="n", **fields):
    manifest = pod(uid, limits, nodeName=node_name, **fields)
    manifest["metadata"]["uid"] = uid
    return LivePod.of(read_pod(manifest))


def claim(mirror, owner, uses, node_name="n"):
    manifest = Consumer.pod(owner).allocation(Holding(node_name, uses, {}))
    mirror.set_allocation(owner.key, manifest)
    return mirror.claims[owner.key]


def shares(mirror, count=2):
    return [mirror.ledger.used((f"n.gpu-{i}", "PGPU")) for i in range(count)]


def test_of_two_conflicting_claims_only_the_later_yields():
    mirror, _ = load([node("n", 1)])
    first = claim(mirror, live("a", {}, ""), {("n.gpu-0", "PGPU"): 600})
    second = claim(mirror, live("b", {}, ""), {("n.gpu-0", "PGPU"): 600})
    assert first.conflict is None
    assert (second.conflict.wanted, second.conflict.largest_free) == (600, 400)
    assert claim(mirror, live("a", {}, ""), {("n.gpu-0", "PGPU"): 600}).conflict is None


def test_a_claim_on_a_card_that_is_gone_conflicts():
    mirror, _ = load([node("n", 1)])
    assert claim(mirror, live("a", {}, ""), {("n.gpu-7", "PGPU"): 1}).conflict


def test_a_hold_takes_room_but_defeats_no_claim_and_gives_way_to_its_own():
    mirror, _ = load([node("n", 1)])
    mirror.hold("default/a", Holding("n", {("n.gpu-0", "PGPU"): 1000}, {}))
    assert shares(mirror, 1) == [1000]
    assert claim(mirror, live("b", {}, ""), {("n.gpu-0", "PGPU"): 400}).conflict is None
    claim(mirror, live("a", {}, ""), {("n.gpu-0", "PGPU"): 600})
    assert shares(mirror, 1) == [1000]


def test_a_bound_pod_counts_once_with_or_without_its_claim():
    mirror, _ = load([node("n", 2)])
    owner = live("a", {"cpu": 2, NVIDIA: 1})
    mirror.set_pod(owner.key, owner)
    assert (mirror.ledger.used(("n", "VCPU")), shares(mirror)) == (2000, [1000, 0])
    claim(mirror, owner, {("n", "VCPU"): 2000, ("n.gpu-1", "PGPU"): 1000})
    assert (mirror.ledger.used(("n", "VCPU")), shares(mirror)) == (2000, [0, 1000])
    mirror.set_allocation(owner.key, None)
    assert (mirror.ledger.used(("n", "VCPU")), shares(mirror)) == (2000, [0, 1000])
    mirror.set_pod(owner.key, None)
    assert (mirror.ledger.used(("n", "VCPU")), shares(mirror)) == (0, [0, 0])


def test_a_foreign_pod_seen_before_its_node_counts_once_the_cards_appear():
    mirror, _ = load([])
    owner = live("a", {NVIDIA: 2})
    mirror.set_pod(owner.key, owner)
    assert shares(mirror) == [0, 0]
    for part in read_node(node("n", 2, mode=None)).manifests:
        store = mirror.set_inventory if part["kind"] == "Inventory" else mirror.set_provider
        store(part["metadata"]["name"], part)
    assert shares(mirror) == [1000, 1000]


def test_a_foreign_pod_that_does_not_fit_is_counted_as_it_is():
    mirror, _ = load([node("n", 2, mode=None), allocation("busy", ("n.gpu-0", "PGPU", 1))])
    owner = live("a", {NVIDIA: 3})
    mirror.set_pod(owner.key, owner)
    assert shares(mirror) == [2000, 2000]


def test_a_claim_loses_to_a_foreign_pod_that_was_seen_first():
    mirror, _ = load([node("n", 2, mode=None)])
    foreign = live("a", {NVIDIA: 2})
    mirror.set_pod(foreign.key, foreign)
    assert claim(mirror, live("b", {}, ""), {("n.gpu-1", "PGPU"): 1000}).conflict


def test_a_holding_follows_a_resize_and_newly_known_memory():
    ledger = load([node("n", 1, memory=1000)])[0].ledger
    held = Holding("n", {("n", "VCPU"): 1000, ("n", "MEMORY_MB"): 5000, ("n.gpu-0", "PGPU"): 250}, {})
    owner = live("a", {"cpu": 3, "memory": "1Gi", MILLI: 250}, annotations={SPECS: "resources:MEMORY_MB: 5"})
    assert followed(ledger, owner.needs, held).uses == held.uses | {
        ("n", "VCPU"): 3000,
        ("n.gpu-0", "CUSTOM_GPU_MEMORY_MB"): 250_000,
    }


def test_a_second_inventory_of_one_class_counts_only_once_the_first_is_gone():
    mirror, problems = load([provider("p"), inventory("p", "VCPU", 1, "a"), inventory("p", "VCPU", 9, "b")])
    assert problems == ["Inventory b: Inventory a already gives the VCPU of p"]
    assert mirror.ledger.trees()[0].state.free == (1000,)
    mirror.set_inventory("a", None)
    assert mirror.ledger.trees()[0].state.free == (9000,)


def test_a_foreign_pod_moves_to_the_card_that_its_predecessor_leaves():
    mirror, _ = load([node("n", 2, mode=None)])
    for index, name in enumerate(["keep", "old"]):
        claim(mirror, live(name, {}), {(f"n.gpu-{index}", "PGPU"): 1000})
    mirror.set_pod("default/new", live("new", {NVIDIA: 1}))
    assert sum(shares(mirror)) == 3000
    mirror.set_allocation("default/old", None)
    assert shares(mirror) == [1000, 1000]


@pytest.mark.parametrize(("mode", "conflicts"), [("vendor", True), ("managed", False)])
def test_on_a_vendor_node_the_count_of_cards_decides(mode, conflicts):
    fleet = [node("n", 2, mode=mode), allocation("twice", ("n.gpu-0", "PGPU", 2))]
    assert isinstance(place(fleet, pod(limits={NVIDIA: 1})), list) == conflicts
    assert bool(claim(load(fleet)[0], live("a", {}, ""), {("n.gpu-1", "PGPU"): 1000}).conflict) == conflicts


@pytest.mark.parametrize("other", [{MILLI: 100}, {"kubeplace.io/gpu-memory": 2000}])
def test_a_vendors_plugin_gives_a_foreign_pod_whole_cards_whatever_else_it_says(other):
    mirror, _ = load([node("n", 2, mode=None)])
    mirror.set_pod("default/a", live("a", {NVIDIA: 2} | other))
    assert shares(mirror) == [1000, 1000]


@pytest.mark.parametrize(("taken", "expected"), [(1, [0, 251]), (900, [250, 900])])
def test_a_pod_whose_claim_is_lost_counts_on_the_card_that_its_binding_named_if_that_has_room(
    taken, expected
):
    mirror, _ = load([node("n", 2), allocation("other", ("n.gpu-1", "PGPU", f"{taken}m"))])
    mirror.set_pod("default/a", live("a", {MILLI: 250}, annotations=BOUND))
    assert shares(mirror) == expected


def test_a_lost_claim_is_rebuilt_on_the_named_card_though_another_comes_first():
    mirror, _ = load([node("n", 2)])
    mirror.set_pod("default/a", live("a", {NVIDIA: 1}, annotations=BOUND))
    assert shares(mirror) == [0, 1000]


def test_a_whole_card_counts_all_its_memory_from_the_moment_that_is_known():
    mirror, _ = load([node("n", 1)])
    owner = live("a", {NVIDIA: 1})
    mirror.set_pod(owner.key, owner)
    claim(mirror, owner, {("n.gpu-0", "PGPU"): 1000})
    for total in (16000, 32000):
        mirror.set_inventory("memory", inventory("n.gpu-0", "CUSTOM_GPU_MEMORY_MB", total))
        assert mirror.ledger.used(("n.gpu-0", "CUSTOM_GPU_MEMORY_MB")) == total * 1000
