"""Placement's rules read literally, over plain data: try every assignment, and keep those that break none."""

from collections import Counter
from itertools import product

SHARES = "MISC_SHARES_VIA_AGGREGATE"


def lineage(world, name):
    return [name, *lineage(world, parent)] if (parent := world.providers[name].parent) else [name]


def matches(rule, names):
    return all(clause & names for clause in rule.required)


def brute_force(world, request, anchor):
    """The set of (uses, mappings) under one anchor."""
    providers = world.providers
    if not matches(request.root_traits, providers[anchor].traits):
        return set()
    if request.root_traits.forbidden & providers[anchor].traits:
        return set()
    tree = [name for name in providers if lineage(world, name)[-1] == anchor]
    linked = {aggregate for name in tree for aggregate in providers[name].aggregates}
    reach = [n for n, p in providers.items() if n in tree or (SHARES in p.traits and p.aggregates & linked)]
    slots = [
        (group, asks)
        for group in request.groups
        for asks in ([group.asks] if group.suffix else [(ask,) for ask in group.asks])
    ]
    options = [[name for name in reach if serves(world, name, *slot)] for slot in slots]
    found = set()
    for names in product(*options):
        uses, mappings = Counter(), {}
        for (group, asks), name in zip(slots, names, strict=True):
            mappings.setdefault(group.suffix, set()).add(name)
            for ask in asks:
                uses[name, ask.resource_class] += ask.amount
        if holds_together(world, request, uses, mappings):
            found.add(
                (frozenset(uses.items()), frozenset((s, tuple(sorted(n))) for s, n in mappings.items()))
            )
    return found


def serves(world, name, group, asks):
    provider, root = world.providers[name], world.providers[lineage(world, name)[-1]]
    for ask in asks:
        rules = world.inventories.get((name, ask.resource_class))
        if not rules or ask.amount < rules.min_unit or ask.amount % rules.step_size:
            return False
    if group.in_tree and lineage(world, group.in_tree)[-1] != root.name:
        return False
    if group.traits.forbidden & provider.traits or (
        group.suffix and not matches(group.traits, provider.traits)
    ):
        return False
    counted = [provider.aggregates] if group.suffix else [provider.aggregates, root.aggregates]
    return any(matches(group.aggregates, names) for names in counted) and not any(
        group.aggregates.forbidden & names for names in counted
    )


def holds_together(world, request, uses, mappings):
    for cell, amount in uses.items():
        rules = world.inventories[cell]
        capacity = (rules.total - rules.reserved) * rules.ratio // 1_000_000 * 1000
        if amount > rules.max_unit or amount + world.used.get(cell, 0) > capacity:
            return False
    for group in request.groups:
        traits = {trait for name in mappings[group.suffix] for trait in world.providers[name].traits}
        if not matches(group.traits, traits):
            return False
    for suffixes in request.isolate:
        if len({name for suffix in suffixes for name in mappings[suffix]}) < len(suffixes):
            return False
    for suffixes in request.same_subtree:
        names = {name for suffix in suffixes for name in mappings[suffix]}
        if not any(all(top in lineage(world, name) for name in names) for top in names):
            return False
    return True
