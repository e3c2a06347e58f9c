"""The weigher of what a pod would cost an hour. What has no price costs nothing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from functools import lru_cache

import numpy as np

from kubeplace.placement.amounts import Exact
from kubeplace.placement.measure import CARD_KINDS, cards_in, measured, physical_cards
from kubeplace.placement.names import MEMORY, SUPPLIES, VCPU
from kubeplace.placement.providers import Price, Uses
from kubeplace.placement.trees import Layout
from kubeplace.policy.hosts import Aggregate, Hosts
from kubeplace.policy.interfaces import FilterContext, Free, Shape, Values, Weigher

_OF_A_NODE = VCPU, MEMORY, *CARD_KINDS
_PRICE_INDEX: dict[str | None, int] = {"reserved": 1, "spot": 2}


def _rate(own: Price, shared: Iterable[Price], root_traits: Set[str], kind: str | None) -> float:
    """Return its own price, or else its aggregates' lowest, for the pod's supply or else the host's."""
    of_host = (index for index, trait in enumerate(SUPPLIES, start=1) if trait in root_traits)
    supply = _PRICE_INDEX.get(kind) or next(of_host, 0)
    return own[supply] if own else min((price[supply] for price in shared if price), default=0)


def node_price(hosts: Hosts, node: str, kind: str | None = None) -> float:
    forest = hosts.ledger.forest
    root = forest.providers[forest.root_of_node(node) or ""]
    return _rate(root.price, (aggregate.price for aggregate in hosts.aggregates_of(node)), root.traits, kind)


def card_prices(
    layout: Layout, aggregates: Mapping[str, Aggregate], kind: str | None = None
) -> dict[int, float]:
    """Return the price of all of each card and slice, by the number of its provider.

    A slice without a price of its own costs its part of its card's.
    """
    root = layout.profiles[0]
    prices = {}
    for card in physical_cards(layout):
        whole = layout.profiles[card.number]
        for number, _ in card.units:
            unit = layout.profiles[number]
            names = unit.aggregates | whole.aggregates | root.aggregates
            shared = (aggregates[name].card_price for name in names if name in aggregates)
            rate = _rate(unit.price or whole.price, shared, root.traits, kind)
            prices[number] = rate if unit.price else rate * unit.part_of_card
    # A root's price is its node's.
    prices.pop(0, None)
    return prices


def host_price(hosts: Hosts, node: str) -> float:
    """Return what a node costs with its cards. Cutting a card up does not change its price."""
    tree = hosts.ledger.tree_of_node(node)
    if tree is None:
        return 0
    layout = tree.state.layout
    total = node_price(hosts, node)
    prices = card_prices(layout, hosts.aggregates)
    for card in physical_cards(layout):
        price = sum(prices.get(number, 0) for number, _ in card.units)
        priced_alone = all(layout.profiles[number].price for number, _ in card.units)
        total += price if priced_alone else price * card.size / sum(scale.size for _, scale in card.units)
    return total


def fleet_cost(hosts: Hosts) -> float:
    return sum(host_price(hosts, node) for node in hosts.ledger.index.nodes())


def holding_cost(hosts: Hosts, node: str | None, uses: Uses, kind: str | None = None) -> float:
    """Return what `Cost` weighs, for a pod that has been placed."""
    tree = hosts.ledger.tree_of_node(node) if node else None
    if not (node and tree):
        return 0
    layout = tree.state.layout
    held = measured(hosts.ledger.forest, uses)
    prices = card_prices(layout, hosts.aggregates, kind)
    of_cards = sum(
        prices.get(number, 0) * held.get((tree.names[number], card.kind), 0) / scale.size
        for card in physical_cards(layout)
        for number, scale in card.units
    )
    of_node = {name: sum(held.get((own, name), 0) for own in tree.names) for name in _OF_A_NODE}
    return of_cards + node_price(hosts, node, kind) * _share_of_node(layout, of_node)


def _share_of_node(layout: Layout, amounts: Mapping[str, Exact]) -> float:
    """Return the largest share that these amounts are of a host's CPU, memory or physical cards."""
    shares = [0.0]
    for name, amount in amounts.items():
        cells = (profile.cells[name] for profile in layout.profiles if name in profile.cells)
        size = cards_in(layout, name) if name in CARD_KINDS else sum(layout.capacities[at] for at in cells)
        shares.append(float(amount / max(size, amount, 1)))
    return max(shares)


@lru_cache(maxsize=16384)
def _share_asked(shape: Shape, layout: Layout) -> float:
    """Return the least share of such a host that the request would be, whichever cards it got."""
    amounts = defaultdict[str, Exact](int)
    units = [(layout.profiles[at], scale) for card in physical_cards(layout) for at, scale in card.units]
    for group in shape.request.groups:
        for ask in group.asks:
            if ask.resource_class in (VCPU, MEMORY):
                amounts[ask.resource_class] += ask.amount
        parts = []
        for unit, scale in units:
            asks = [ask for ask in group.asks if ask.resource_class in unit.inventories]
            asked = {ask.resource_class: ask.of(unit.inventories[ask.resource_class]) for ask in asks}
            if scale.measure(asked) and (not group.suffix or group.traits.admits(unit.traits)):
                parts.append((scale.measure(asked), scale.kind))
        if parts:
            part, kind = min(parts)
            amounts[kind] += part
    return _share_of_node(layout, amounts)


class Cost(Weigher):
    """Weighs each card's price by the pod's share of it, and the node's by its largest share of the node."""

    def __init__(self, aggregates: Mapping[str, Aggregate]) -> None:
        self._aggregates = aggregates

    def weigh(self, shape: Shape, layout: Layout, before: Free, after: Free) -> Values:
        cost = np.zeros(len(before))
        prices = card_prices(layout, self._aggregates)
        for number, scale in (unit for card in physical_cards(layout) for unit in card.units):
            if prices.get(number):
                cells = [layout.profiles[number].cells[name] for name, _ in scale.capacities]
                capacities = [capacity for _, capacity in scale.capacities]
                cost += prices[number] * ((before[:, cells] - after[:, cells]) / capacities).max(axis=1)
        return cost.round(9)

    def weigh_hosts(self, look: FilterContext) -> Values:
        hosts, index = look.hosts, look.hosts.ledger.index
        prices = hosts.column("price", lambda node: node_price(hosts, node))[look.rows]
        if not prices.any():
            return prices
        slots = index.slot_of_row[look.rows]
        _, firsts, of_host = np.unique(index.layouts[slots], return_index=True, return_inverse=True)
        states = (index.states[slot] for slot in slots[firsts])
        shares = np.array([_share_asked(look.shape, state.layout) if state else 0 for state in states])
        values: Values = (prices * shares[of_host]).round(9)
        return values
