"""The weigher of what a pod would cost an hour. What has no price costs nothing."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set

import numpy as np

from kubeplace.placement.amounts import ONE
from kubeplace.placement.names import CARD_CLASSES, FPGA, GPU_MEMORY, MEMORY, PGPU, SUPPLIES, VCPU
from kubeplace.placement.providers import Price, Uses
from kubeplace.placement.trees import Layout
from kubeplace.policy.hosts import Aggregate, Hosts
from kubeplace.policy.interfaces import Free, Look, Shape, Values, Weigher

_SHARED = VCPU, MEMORY, PGPU, GPU_MEMORY, FPGA
_KINDS: dict[str | None, int] = {"reserved": 1, "spot": 2}


def _rate(own: Price, shared: Iterable[Price], root_traits: Set[str], kind: str | None) -> float:
    """Its own price, or else the lowest of its aggregates', for the pod's kind of supply or its host's."""
    supply = _KINDS.get(kind) or next(
        (i for i, trait in enumerate(SUPPLIES, start=1) if trait in root_traits), 0
    )
    return own[supply] if own else min((price[supply] for price in shared if price), default=0)


def node_price(hosts: Hosts, node: str, kind: str | None = None) -> float:
    forest = hosts.ledger.forest
    root = forest.providers[forest.root_of_node(node) or ""]
    return _rate(root.price, (aggregate.price for aggregate in hosts.aggregates_of(node)), root.traits, kind)


def card_prices(
    layout: Layout, aggregates: Mapping[str, Aggregate], kind: str | None = None
) -> dict[int, float]:
    """By the number of the card's provider."""
    root, prices = layout.profiles[0], {}
    for number, card in enumerate(layout.profiles):
        if number and not CARD_CLASSES.isdisjoint(card.cells):
            shared = (
                aggregates[name].card_price
                for name in card.aggregates | root.aggregates
                if name in aggregates
            )
            prices[number] = _rate(card.price, shared, root.traits, kind)
    return prices


def host_price(hosts: Hosts, node: str) -> float:
    """With its cards."""
    tree = hosts.ledger.tree_of_node(node)
    return (
        node_price(hosts, node) + sum(card_prices(tree.state.layout, hosts.aggregates).values())
        if tree
        else 0
    )


def fleet_cost(hosts: Hosts) -> float:
    return sum(host_price(hosts, node) for node in hosts.ledger.index.nodes())


def holding_cost(hosts: Hosts, node: str | None, uses: Uses, kind: str | None = None) -> float:
    """What `Cost` weighs, for a pod that has been placed."""
    if not node or (tree := hosts.ledger.tree_of_node(node)) is None:
        return 0
    layout, held, sizes, cost = tree.state.layout, Counter[str](), Counter[str](), 0.0
    prices = card_prices(layout, hosts.aggregates, kind)
    for number, (name, profile) in enumerate(zip(tree.names, layout.profiles, strict=True)):
        amounts = {c: (uses.get((name, c), 0), layout.capacities[cell]) for c, cell in profile.cells.items()}
        for resource_class, (amount, size) in amounts.items():
            held[resource_class] += amount
            sizes[resource_class] += size
        if prices.get(number):
            cost += prices[number] * max(
                amount / max(size, 1) for c, (amount, size) in amounts.items() if c in CARD_CLASSES
            )
    return cost + node_price(hosts, node, kind) * max(
        held[name] / max(sizes[name], held[name], 1) for name in _SHARED
    )


class Cost(Weigher):
    """Each card's price times the pod's share of it, and the node's times the largest share of the node."""

    def __init__(self, aggregates: Mapping[str, Aggregate]) -> None:
        self._aggregates = aggregates

    def weigh(self, shape: Shape, layout: Layout, before: Free, after: Free) -> Values:
        cost = np.zeros(len(before))
        for number, price in card_prices(layout, self._aggregates).items():
            if price:
                cells = [cell for name, cell in layout.profiles[number].cells.items() if name in CARD_CLASSES]
                sizes = [max(layout.capacities[cell], 1) for cell in cells]
                cost += price * ((before[:, cells] - after[:, cells]) / sizes).max(axis=1)
        return cost.round(9)

    def weigh_hosts(self, look: Look) -> Values:
        hosts, share = look.hosts, np.zeros(len(look.rows))
        asks = [ask for group in look.shape.request.groups for ask in group.asks]
        for name in _SHARED:
            if wanted := sum(ask.amount for ask in asks if ask.resource_class == name) / ONE:
                share = np.maximum(share, wanted / np.maximum(hosts.amounts(name)[1][look.rows], wanted))
        prices = hosts.column("price", lambda node: node_price(hosts, node))
        values: Values = (prices[look.rows] * share).round(9)
        return values
