"""The placed pods, and sums over them that follow each change.

A search puts and takes away pods far more often than it asks a new question. So a change is only written to
a journal, and a sum catches up from there when it is next read. Only a new sum reads pods, and only those on
the shelves that it names.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from cachetools import LRUCache
from msgspec import Struct

from kubeplace.scheduling.node_filters.footprints import Footprint
from kubeplace.scheduling.node_filters.nodes import Counts, NodeTable

# A shelf is one of these with a namespace. The namespace is empty where pods of all namespaces matter.
PODS, PORTS, RESOURCES, CLAIMS, DISKS, ANTI_AFFINITY = range(6)
Shelf = tuple[int, str]

_MAX_SUMS = 512
_MAX_JOURNAL = 8192


class Placement(Struct, frozen=True, gc=False):
    footprint: Footprint
    node: str


class Sum(Protocol):
    def add(self, footprint: Footprint, position: int, times: int) -> None:
        """Count a pod on the node at this position. `times` is -1 for one that has left."""


_Sum = TypeVar("_Sum", bound=Sum)


class _Tally:
    def __init__(self, counts: Counts, weigh: Callable[[Footprint], int]) -> None:
        self.counts, self._weigh = counts, weigh

    def add(self, footprint: Footprint, position: int, times: int) -> None:
        weight = self._weigh(footprint)
        if weight:
            self.counts[position] += times * weight


class PlacedPods:
    """A pod on a node that `nodes` lacks counts for nothing until that node is there."""

    def __init__(self, nodes: NodeTable) -> None:
        self.nodes = nodes
        self.by_key: dict[str, Placement] = {}
        self.pod_counts = nodes.zeros()
        # How many of them have a required anti-affinity.
        self.repelling = 0
        self._shelves: dict[Shelf, dict[str, Placement]] = {}
        # Each with the number of changes that it has seen.
        self._sums = LRUCache[Hashable, list[Any]](_MAX_SUMS)
        self._journal: list[tuple[Placement, int]] = []
        self._changes = 0

    def set_nodes(self, nodes: NodeTable) -> None:
        self.nodes, self.pod_counts = nodes, nodes.zeros()
        for node, count in Counter(placement.node for placement in self.by_key.values()).items():
            if node in nodes.position:
                self.pod_counts[nodes.position[node]] = count
        self.forget_sums()

    def forget_sums(self) -> None:
        self._sums.clear()
        self._journal.clear()

    def put(self, key: str, placement: Placement | None) -> None:
        former = self.by_key.pop(key, None)
        if former:
            self._record(former, -1)
            for shelf in _shelves_of(former.footprint):
                del self._shelves[shelf][key]
                if not self._shelves[shelf]:
                    del self._shelves[shelf]
        if placement:
            self.by_key[key] = placement
            self._record(placement, 1)
            for shelf in _shelves_of(placement.footprint):
                self._shelves.setdefault(shelf, {})[key] = placement

    def _record(self, placement: Placement, times: int) -> None:
        if placement.node in self.nodes.position:
            self.pod_counts[self.nodes.position[placement.node]] += times
        if placement.footprint.anti_affinity:
            self.repelling += times
        if len(self._journal) >= _MAX_JOURNAL:
            del self._journal[: _MAX_JOURNAL // 2]
        self._journal.append((placement, times))
        self._changes += 1

    def namespaces(self) -> list[str]:
        """Return the namespaces that have a placed pod."""
        return [namespace for kind, namespace in self._shelves if kind == PODS]

    def sum(self, key: Hashable, shelves: Callable[[], Iterable[Shelf]], empty: Callable[[], _Sum]) -> _Sum:
        """Return the sum of this `key`, up to date. A pod on none of `shelves` must add nothing to it."""
        entry = self._sums.get(key)
        changes: Iterable[tuple[Placement, int]]
        if entry is None or self._changes - entry[1] > len(self._journal):
            entry = self._sums[key] = [empty(), 0]
            changes = ((one, 1) for shelf in shelves() for one in self._shelves.get(shelf, {}).values())
        else:
            changes = self._journal[len(self._journal) - (self._changes - entry[1]) :]
        total: _Sum = entry[0]
        for placement, times in changes:
            if placement.node in self.nodes.position:
                total.add(placement.footprint, self.nodes.position[placement.node], times)
        entry[1] = self._changes
        return total

    def tally(
        self, key: Hashable, shelves: Callable[[], Iterable[Shelf]], weigh: Callable[[Footprint], int]
    ) -> Counts:
        """Return the weight of each node's pods. The caller must neither change nor keep the array."""
        return self.sum(key, shelves, lambda: _Tally(self.nodes.zeros(), weigh)).counts

    def less(self, counts: Counts, key: str, weigh: Callable[[Footprint], int]) -> Counts:
        """Return a tally as it would be without one pod."""
        placement = self.by_key.get(key)
        if placement is None or placement.node not in self.nodes.position:
            return counts
        rest = counts.copy()
        rest[self.nodes.position[placement.node]] -= weigh(placement.footprint)
        return rest


def _shelves_of(footprint: Footprint) -> Iterator[Shelf]:
    namespace = footprint.namespace
    yield PODS, namespace
    if footprint.ports:
        yield PORTS, ""
    if footprint.resources:
        yield RESOURCES, ""
    if footprint.claims:
        yield CLAIMS, ""
    if footprint.disks:
        yield DISKS, ""
    if footprint.anti_affinity:
        terms, own = footprint.anti_affinity, {namespace}
        at_home = all(term.namespace_selector is None and term.namespaces == own for term in terms)
        yield ANTI_AFFINITY, namespace if at_home else ""
