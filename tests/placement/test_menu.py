import random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeplace.placement.menu import Menu
from kubeplace.placement.parts import parts_of
from kubeplace.placement.plan import Plan
from kubeplace.placement.query import parse_query
from kubeplace.placement.rejections import Rejection
from kubeplace.placement.search import Search
from kubeplace.state.manifests import load
from tests.manifests import node
from tests.placement.worlds import random_request, random_world


@settings(max_examples=400)
@given(st.integers(0, 2**32))
def test_a_menu_gives_what_the_search_gives_in_its_order(seed):
    rng = random.Random(seed)
    world = random_world(rng)
    request, ledger, most = random_request(rng, world, in_tree=False), world.ledger(), rng.choice([2, 1000])
    for tree in ledger.trees():
        family = tree.state.layout.family
        plan = Plan(request, parts_of(request), family, [x for x in ledger.lenders() if x.lends_to(family)])
        states = [tree.state, tree.state.layout.vacant]
        if menu := Menu.of(plan, lent := plan.lent(ledger.used)):
            free, alike = (
                np.array([state.free for state in states]),
                np.array([state.alike for state in states]),
            )
            hosts, options = menu.open_in(free, alike, most)
            for host, state in enumerate(states):
                found = Search(plan, state, lent).best(most)
                expected = [] if isinstance(found, Rejection) else found
                assert [menu.choices[option] for option in options[hosts == host]] == expected


def test_any_count_of_8_cards_has_a_menu_and_half_of_16_has_none():
    def menu(wanted, cards):
        query = "&".join(f"resources_{i}=PGPU:1" for i in range(wanted))
        request = parse_query(f"{query}&group_policy=isolate").request
        layout = load([node("n", cards)])[0].ledger.trees()[0].state.layout
        return Menu.of(Plan(request, parts_of(request), layout), ())

    assert [len(menu(wanted, 8).choices) for wanted in range(1, 10)] == [8, 28, 56, 70, 56, 28, 8, 1, 0]
    assert menu(8, 16) is None
