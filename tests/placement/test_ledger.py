import random
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from kubeplace.placement.providers import Provider
from kubeplace.state.manifests import load
from tests.manifests import inventory, node, provider
from tests.placement.worlds import random_inventory, random_world


def picture(ledger):
    trees = {
        t.root: dict(zip(t.state.layout.cells(t.names), t.state.free, strict=True)) for t in ledger.trees()
    }
    index = ledger.index
    nodes = {name: index.states[index.slot_of_row[index.rows([name])[0]]].free for name in index.nodes()}
    return trees, nodes, ledger.lenders()


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_any_sequence_of_edits_equals_a_fresh_start(seed):
    """The edits make and break cycles, orphans and rival roots."""
    rng = random.Random(seed)
    world = random_world(rng)
    ledger, names = world.ledger(), list(world.providers)
    for _ in range(25):
        name, edit = rng.choice(names), rng.randrange(5)
        former = world.providers.get(name, Provider(name))
        if edit == 0:
            world.providers.pop(name, None)
        elif edit == 1:
            world.providers[name] = replace(former, parent=rng.choice(names), node_name=None)
        elif edit == 2:
            world.providers[name] = replace(
                former, parent=None, node_name=rng.choice(["host0", "host1", None])
            )
        elif edit == 3:
            world.inventories[name, "PGPU"] = random_inventory(rng)
            ledger.set_inventory(name, "PGPU", world.inventories[name, "PGPU"])
        else:
            world.used[name, "PGPU"] = rng.randint(1, 3) * 1000
            ledger.allocate("tenant", dict(world.used))
        ledger.set_provider(name, world.providers.get(name))
        if rng.random() < 0.5:
            assert picture(ledger) == picture(world.ledger())


def test_broken_providers_are_named_and_disturb_no_other():
    chain = [provider(f"deep{i}", parent=f"deep{i - 1}" if i else "good") for i in range(16)]
    mirror, problems = load(
        [
            node("good", 1),
            provider("a", parent="b"),
            provider("b", parent="a"),
            provider("orphan", parent="nobody"),
            inventory("ghost", "VCPU", 1),
            *chain,
        ]
    )
    assert problems == [
        "ResourceProvider a: the parents form a cycle: a -> b -> a",
        "ResourceProvider b: the parents form a cycle: b -> a -> b",
        "ResourceProvider deep15: no root within 16 levels: the tree is too deep, or is a cycle",
        "ResourceProvider orphan: parent nobody of provider orphan does not exist",
        "Inventory ghost.vcpu: provider ghost does not exist",
    ]
    assert [tree.root for tree in mirror.ledger.trees()] == ["good"]


def test_hosts_that_differ_only_in_which_card_is_busy_share_a_state():
    ledger = load([node("a", 4), node("b", 4)])[0].ledger
    ledger.allocate("one", {("a.gpu-0", "PGPU"): 300})
    ledger.allocate("two", {("b.gpu-3", "PGPU"): 300})
    assert ledger.tree_of_node("a").state == ledger.tree_of_node("b").state


def test_states_are_forgotten_so_the_index_stays_small():
    ledger = load([node("a", 1)])[0].ledger
    for amount in range(1, 1000):
        ledger.allocate("one", {("a.gpu-0", "PGPU"): amount})
        assert len(ledger.index.states) < 100


def test_a_ratio_does_not_apply_to_a_nodes_cpu():
    manifests = [provider("n", nodeName="n"), provider("other")]
    manifests += [
        inventory(p, c, 4, allocationRatio="2") for p in ("n", "other") for c in ("VCPU", "DISK_GB")
    ]
    forest = load(manifests)[0].ledger.forest
    capacities = {(p, c): i.capacity for p in ("n", "other") for c, i in forest.inventories(p).items()}
    assert capacities == {("n", "VCPU"): 4000, ("n", "DISK_GB"): 8000} | {
        ("other", "VCPU"): 8000,
        ("other", "DISK_GB"): 8000,
    }
