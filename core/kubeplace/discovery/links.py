"""The traits that say which of a host's cards are connected, and how."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from kubeplace.api.reports import Card
from kubeplace.placement.names import NUMA, NVLINK, PCIE_SWITCH

# A graph can have exponentially many cliques. Those beyond the limits only go unused.
_MAX_STEPS = 4096
_MAX_CLIQUES = 64

_Graph = dict[int, set[int]]


def link_traits(cards: Sequence[Card]) -> list[set[str]]:
    """Return each card's traits. Groups are numbered by their first cards, so that equal hosts match."""
    traits = [set() if card.numa_node is None else {f"{NUMA}{card.numa_node}"} for card in cards]
    cliques = islice(_cliques(_graph(cards, lambda card: card.nvlink_peers)), _MAX_CLIQUES)
    switches = _components(_graph(cards, lambda card: card.pcie_peers))
    for prefix, groups in ((NVLINK, cliques), (PCIE_SWITCH, switches)):
        for number, group in enumerate(sorted(map(sorted, groups))):
            for member in group:
                traits[member].add(f"{prefix}{number}")
    return traits


def _graph(cards: Sequence[Card], peers: Callable[[Card], list[str]]) -> _Graph:
    position = {card.id: number for number, card in enumerate(cards)}
    graph: _Graph = defaultdict(set)
    for number, card in enumerate(cards):
        for other in {position[peer] for peer in peers(card) if peer in position} - {number}:
            graph[number].add(other)
            graph[other].add(number)
    return graph


def _components(graph: _Graph) -> Iterator[set[int]]:
    left = set(graph)
    while left:
        component, frontier = set(), {min(left)}
        while frontier:
            component |= frontier
            frontier = {other for member in frontier for other in graph[member]} - component
        left -= component
        yield component


def _cliques(graph: _Graph) -> Iterator[set[int]]:
    """Yield the maximal cliques, by Bron and Kerbosch's search with a pivot."""
    stack = [(set[int](), set(graph), set[int]())] if graph else []
    for _ in range(_MAX_STEPS):
        if not stack:
            return
        clique, candidates, excluded = stack.pop()
        if not (candidates or excluded):
            yield clique
            continue
        for member in sorted(candidates - graph[min(excluded or candidates)]):
            stack.append((clique | {member}, candidates & graph[member], excluded & graph[member]))
            candidates, excluded = candidates - {member}, excluded | {member}
