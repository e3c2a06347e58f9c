import random
from collections import Counter
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeplace.placement.candidates import candidates
from kubeplace.placement.parts import parts_of
from kubeplace.placement.plan import Plan
from kubeplace.placement.query import parse_query
from kubeplace.placement.rejections import Rejection, TooComplex
from kubeplace.placement.search import Search
from kubeplace.state.manifests import load
from tests.manifests import allocation, node
from tests.placement.brute_force import brute_force, lineage
from tests.placement.worlds import random_request, random_world

seeds = st.integers(0, 2**32)


def identity(candidate):
    return frozenset(candidate.uses.items()), frozenset(candidate.mappings.items())


@settings(max_examples=600)
@given(seeds)
def test_enumeration_equals_brute_force(seed):
    rng = random.Random(seed)
    world = random_world(rng)
    request = random_request(rng, world)
    found = [identity(candidate) for candidate in candidates(world.ledger(), request)]
    assert len(found) == len(set(found))
    assert set(found) == set().union(*(brute_force(world, request, root) for root in world.roots))


def outcome(world, uses):
    """What a choice leaves behind, with the names taken off: equal for mirror images."""
    used = Counter(world.used) + Counter(dict(uses))

    def subtree(name):
        provider = world.providers[name]
        cells = sorted((c, rules, used[p, c]) for (p, c), rules in world.inventories.items() if p == name)
        children = sorted(subtree(child) for child, p in world.providers.items() if p.parent == name)
        return repr((sorted(provider.traits), sorted(provider.aggregates), cells, children))

    return tuple(subtree(root) for root in world.roots)


@settings(max_examples=600)
@given(seeds)
def test_symmetric_search_loses_only_mirror_images(seed):
    rng = random.Random(seed)
    world = random_world(rng)
    request, ledger = random_request(rng, world, in_tree=False), world.ledger()
    for tree in ledger.trees():
        layout = tree.state.layout
        plan = Plan(request, parts_of(request), layout, [x for x in ledger.lenders() if x.lends_to(layout)])
        found = Search(plan, tree.state, plan.lent(ledger.used)).best(10_000)
        expected = brute_force(world, request, tree.root)
        if isinstance(found, Rejection):
            assert not expected
            assert str(found)
            continue
        kept = {identity(plan.candidate(choice, tree)) for choice in found}
        assert kept <= expected
        assert {outcome(world, uses) for uses, _ in kept} == {outcome(world, uses) for uses, _ in expected}


def test_the_random_cases_are_not_trivial():
    sizes = Counter()
    for seed in range(300):
        rng = random.Random(seed)
        world = random_world(rng)
        found = brute_force(world, random_request(rng, world), "host0")
        sizes[min(len(found), 2)] += 1
        sizes["lent"] += any(lineage(world, p)[-1] != "host0" for uses, _ in found for (p, _), _ in uses)
    assert min(sizes.values()) >= 5, sizes


def card_groups(count, amount="1"):
    query = "&".join(f"resources_{i}=PGPU:{amount}" for i in range(count))
    return parse_query(f"{query}&group_policy=isolate").request


def search(request, *manifests):
    tree = load(manifests)[0].ledger.trees()[0]
    return Search(Plan(request, parts_of(request), tree.state.layout), tree.state)


@pytest.mark.parametrize("groups", [8, 16])
def test_identical_cards_are_one_choice(groups):
    one = search(card_groups(groups), node("n", 16))
    assert len(one.best(100)) == 1
    assert one.steps < 200


def test_too_many_groups_for_unequal_cards_fail_without_a_search():
    uses = [(f"n.gpu-{i}", "PGPU", f"{i + 1}m") for i in range(16)]
    one = search(card_groups(17, "100m"), node("n", 16), allocation("a", *uses))
    assert (one.best(1).wanted, one.steps) == (17, 0)


def test_enumeration_is_lazy():
    """There are 16!/8! = 518,918,400 candidates."""
    ledger = load([node("n", 16)])[0].ledger
    assert len(set(map(identity, islice(candidates(ledger, card_groups(8)), 1000)))) == 1000


def test_a_hopeless_packing_puzzle_is_given_up():
    query = "&".join(f"resources_{i}=PGPU:{501 + i}m" for i in range(17))
    request = parse_query(f"{query}&group_policy=none").request
    uses = [(f"n.gpu-{i}", "PGPU", f"{i + 1}m") for i in range(16)]
    assert isinstance(search(request, node("n", 16), allocation("a", *uses)).best(1), TooComplex)
