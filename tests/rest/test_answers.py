"""What is kept of earlier answers never goes stale, and never grows past its bounds."""

import json
import random
from dataclasses import replace

import pytest

from kubeplace.placement.query import parse_query
from kubeplace.rest import answers
from kubeplace.rest.answers import Answers
from tests.placement.brute_force import SHARES, lineage
from tests.placement.worlds import AGGREGATES, TRAITS, random_inventory, random_request, random_world
from tests.rest.arbiter import follows_the_rules, listed, summaries

ALL = 10**6


def edit_provider(world, ledger, name, **fields):
    world.providers[name] = replace(world.providers[name], **fields)
    ledger.set_provider(name, world.providers[name])


def change_traits(rng, world, ledger, name):
    edit_provider(world, ledger, name, traits=world.providers[name].traits ^ {rng.choice(TRAITS)})


def change_sharing(rng, world, ledger, name):
    edit_provider(world, ledger, name, traits=world.providers[name].traits ^ {SHARES})


def change_aggregates(rng, world, ledger, name):
    edit_provider(world, ledger, name, aggregates=world.providers[name].aggregates ^ {rng.choice(AGGREGATES)})


def change_parent(rng, world, ledger, name):
    outside = [other for other in world.providers if name not in lineage(world, other)]
    edit_provider(world, ledger, name, parent=rng.choice([None, *outside]), node_name=None)


def change_inventory(rng, world, ledger, name):
    cell = name, rng.choice(["PGPU", "VGPU", "DISK_GB"])
    if cell in world.inventories and rng.random() < 0.5:
        del world.inventories[cell]
    else:
        world.inventories[cell] = random_inventory(rng)
    ledger.set_inventory(*cell, world.inventories.get(cell))


def change_usage(rng, world, ledger, name):
    for cell in world.inventories:
        if cell[0] == name:
            world.used[cell] = rng.randint(0, 6) * 1000
    ledger.allocate("tenant", dict(world.used))


@pytest.mark.parametrize(
    "change",
    [change_traits, change_sharing, change_aggregates, change_parent, change_inventory, change_usage],
)
def test_each_answer_follows_the_rules_whatever_changed_since_the_last(change):
    changed = 0
    for seed in range(40):
        rng = random.Random(seed)
        world = random_world(rng)
        ledger, kept = world.ledger(), Answers({name: name for name in world.providers})
        requests = [r for r in (random_request(rng, world) for _ in range(6)) if len(r.groups) <= 2]
        last = {}
        for _ in range(6):
            for request in requests:
                whole, few = (json.loads(b"".join(kept.encode(ledger, request, limit))) for limit in (ALL, 3))
                assert follows_the_rules(whole, world, request), seed
                assert listed(few) == listed(whole)[:3], seed
                assert few["provider_summaries"] == summaries(world, listed(few)), seed
                changed += last.get(request, whole) != whole
                last[request] = whole
            change(rng, world, ledger, rng.choice([*world.providers, *world.roots]))
    assert changed > 20


def test_a_claim_makes_only_its_own_tree_be_searched_again(monkeypatch):
    world = next(w for seed in range(100) if len((w := random_world(random.Random(seed))).nodes) == 3)
    ledger, kept = world.ledger(), Answers({name: name for name in world.providers})
    request = parse_query("resources=PGPU:2").request
    kept.encode(ledger, request, ALL)
    searched, choices = [], answers.Listing.choices
    monkeypatch.setattr(
        answers.Listing, "choices", lambda self, tree: searched.append(tree.root) or choices(self, tree)
    )
    ledger.allocate("new", {next(cell for cell in world.inventories if cell[0].startswith("host1")): 1000})
    kept.encode(ledger, request, ALL)
    assert searched == ["host1"]


@pytest.mark.parametrize(("bound", "value"), [("MAX_KEPT_BYTES", 20_000), ("MAX_KEPT_QUERIES", 2)])
def test_what_is_kept_is_bounded(monkeypatch, bound, value):
    monkeypatch.setattr(answers, bound, value)
    world = random_world(random.Random(0))
    ledger, kept = world.ledger(), Answers({name: name for name in world.providers})
    for number in range(100):
        kept.encode(ledger, parse_query(f"resources_{number}=PGPU:2").request, ALL)
        assert 0 < kept.kept_bytes <= 20_000
