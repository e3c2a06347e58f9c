"""What a policy knows of hosts beyond their trees, as arrays that are indexed by the ledger's rows."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kubeplace.placement.amounts import ONE
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.measure import CARD_KINDS, cards_in
from kubeplace.placement.names import DISABLED
from kubeplace.placement.providers import Price
from kubeplace.placement.trees import State
from kubeplace.placement.what_if import Undo
from kubeplace.policy.quotas import Quotas
from kubeplace.policy.shared_cards import SharedCardRules, SharedCards
from kubeplace.policy.stays import Stay, Stays

Column = NDArray[Any]

_MAX_COLUMNS = 512


@dataclass(frozen=True)
class Aggregate:
    """What an administrator says of the hosts in one aggregate. Overrides go by (kind, name)."""

    metadata: Mapping[str, str] = field(default_factory=dict)
    tenants: frozenset[str] = frozenset()
    required_traits: frozenset[str] = frozenset()
    overrides: Mapping[tuple[str, str], float] = field(default_factory=dict)
    price: Price = ()
    card_price: Price = ()


@dataclass(frozen=True)
class ServerGroup:
    """`domain` is `host`, `card`, or a node label's key. `most` is for anti-affinity."""

    together: bool
    hard: bool
    domain: str = "host"
    most: int = 1


class Stage(IntEnum):
    HELD, CLAIMED, STARTING, RUNNING = range(4)


class Occupant(NamedTuple):
    node: str
    stage: Stage
    # As namespace/name; with the cards, which only a group needs.
    group: str = ""
    cards: tuple[str, ...] = ()
    kinds: frozenset[str] = frozenset()
    # The cards that it has only a part of, while any policy has rules for those; and its own policy's.
    shared: tuple[str, ...] = ()
    manners: SharedCardRules | None = None
    # Only a pod with cards has this.
    stay: Stay | None = None


class Hosts:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.quotas = Quotas(ledger)
        self.sharing = SharedCards()
        self.stays = Stays()
        # Whether Kueue is installed. Until it is, its labels exempt no pod from anything.
        self.kueue = False
        self.labels: dict[str, Mapping[str, str]] = {}
        self.aggregates: dict[str, Aggregate] = {}
        self.groups: dict[str, ServerGroup] = {}
        self.members: dict[str, dict[str, Occupant]] = {}
        # For each kind of workload character, its pods on each node.
        self.kinds: dict[str, Counter[str]] = {}
        # Grows whenever a host that a filter refused might pass now.
        self.relief = 0
        self._occupants: dict[str, Occupant] = {}
        self._counts = Counter[str](), Counter[str]()
        self._readings: dict[str, Mapping[str, float]] = {}
        self._columns: dict[Hashable, Column] = {}
        self._tallies: Column | None = None
        self._amounts: dict[str, Column] = {}
        self._rows: dict[str, int] = {}
        self._stamp = -1, -1

    def set_labels(self, node: str, labels: Mapping[str, str] | None) -> None:
        self._set(self.labels, node, labels)

    def set_aggregate(self, name: str, aggregate: Aggregate | None) -> None:
        self._set(self.aggregates, name, aggregate)

    def set_group(self, key: str, group: ServerGroup | None) -> None:
        self._set(self.groups, key, group)

    def _set(self, table: dict[str, Any], key: str, value: object) -> None:
        if table.pop(key, None) != value:
            self._columns.clear()
            self.relief += 1
        if value is not None:
            table[key] = value

    def set_readings(self, source: str, readings: Mapping[str, float]) -> None:
        """Store a value for some nodes, from outside the ledger: a metric, or the count of failures."""
        if self._readings.pop(source, {}) != readings:
            self._columns.pop(("reading", source), None)
            self.relief += 1
        if readings:
            self._readings[source] = readings

    def occupy(self, key: str, occupant: Occupant | None) -> None:
        former = self._occupants.pop(key, None)
        if occupant:
            self._occupants[key] = occupant
        if former == occupant:
            return
        if former:
            self.relief += 1
            self._tally(former, -1)
            self.sharing.leave(key, former.node, former.shared)
            if former.stay:
                self.stays.remove(former.node, key)
            if former.group:
                del self.members[former.group][key]
                if not self.members[former.group]:
                    del self.members[former.group]
        if occupant:
            self._tally(occupant, 1)
            self.sharing.join(
                key, occupant.node, occupant.shared, occupant.manners, held=occupant.stage is Stage.HELD
            )
            if occupant.stay:
                self.stays.add(occupant.node, key, occupant.stay)
            if occupant.group:
                self.members.setdefault(occupant.group, {})[key] = occupant

    def occupant(self, key: str) -> Occupant | None:
        return self._occupants.get(key)

    def saved(self, key: str) -> Undo:
        """Return a function that puts the occupant back where it is now."""
        return partial(self.occupy, key, self._occupants.get(key))

    def without(self, key: str) -> ExitStack:
        """Leave an occupant out until the end of a `with` block. Prefer `Mirror.what_if`."""
        undo = ExitStack()
        undo.callback(setattr, self, "relief", self.relief)
        undo.callback(self.saved(key))
        self.occupy(key, None)
        return undo

    def _tally(self, occupant: Occupant, step: int) -> None:
        for which, counts in enumerate(self._counts[: 1 + (occupant.stage < Stage.RUNNING)]):
            counts[occupant.node] += step
            if self._tallies is not None and (row := self._rows.get(occupant.node)):
                self._tallies[which, row] += step
            if not counts[occupant.node]:
                del counts[occupant.node]
        for kind in occupant.kinds:
            nodes = self.kinds.setdefault(kind, Counter())
            nodes[occupant.node] += step
            if not nodes[occupant.node]:
                del nodes[occupant.node]
            if not nodes:
                del self.kinds[kind]

    def _refresh(self) -> None:
        index = self.ledger.index
        if (stamp := (index.roster, self.ledger.epoch)) != self._stamp:
            self._stamp, self._tallies = stamp, None
            self._rows = dict(zip(index.nodes(), index.rows(index.nodes()).tolist(), strict=True))
            self._columns.clear()

    def _fill(self, value_of: Callable[[str], object], dtype: DTypeLike) -> Column:
        column = np.zeros(len(self.ledger.index.slot_of_row), dtype)
        column[list(self._rows.values())] = list(map(value_of, self._rows))
        return column

    def column(
        self, key: Hashable, value_of: Callable[[str], object], dtype: DTypeLike = np.float64
    ) -> Column:
        """Return a value for each host. It is kept until a label, a provider or an aggregate changes."""
        self._refresh()
        column = self._columns.get(key)
        if column is None:
            if len(self._columns) >= _MAX_COLUMNS:
                self._columns.clear()
            column = self._columns[key] = self._fill(value_of, dtype)
        return column

    def pods(self, *, starting: bool = False) -> Column:
        """Return the number of pods on each host, with those that are only promised it."""
        self._refresh()
        if self._tallies is None:
            self._tallies = np.array([self._fill(counts.__getitem__, np.float64) for counts in self._counts])
        column: Column = self._tallies[int(starting)]
        return column

    def last_ends(self) -> Column:
        """Return when the last pod with cards should end on each host, or minus infinity if it has none."""
        stays = self.stays

        def last_end(node: str) -> float:
            ends = stays.ends_on(node)
            return ends[-1].at if ends else -np.inf

        until, last = self.column("ends until", stays.outlook_holds_until), self.column("last end", last_end)
        for node in self._rows.keys() & {*stays.changed, *self.names()[until < stays.now()]}:
            until[self._rows[node]], last[self._rows[node]] = stays.outlook_holds_until(node), last_end(node)
        stays.changed.clear()
        return last

    def has_readings(self, source: str) -> bool:
        return source in self._readings

    def readings(self, source: str) -> Column:
        """Return each host's reading, or NaN if it has none."""
        values = self._readings.get(source, {})
        return self.column(("reading", source), lambda node: values.get(node, np.nan))

    def amounts(self, resource_class: str) -> tuple[Column, Column]:
        """Return what each host has free of a class, and has in all, in whole units."""
        index = self.ledger.index
        known = self._amounts.get(resource_class)
        if known is None or known.shape[1] != len(index.serials):
            known = self._amounts[resource_class] = np.zeros((3, len(index.serials)))
        for slot in np.flatnonzero(known[2] != index.serials).tolist():
            known[:, slot] = *_sums(index.states[slot], resource_class), index.serials[slot]
        return known[0][index.slot_of_row], known[1][index.slot_of_row]

    def capacity(self, resource_class: str) -> Column:
        """Return what each host has of a class in all, in whole units, or in physical cards."""
        if resource_class not in CARD_KINDS:
            return self.amounts(resource_class)[1]

        def cards(node: str) -> float:
            tree = self.ledger.tree_of_node(node)
            return float(cards_in(tree.state.layout, resource_class) / ONE) if tree else 0

        return self.column(("cards", resource_class), cards)

    def order(self) -> Column:
        """Return each host's place in the order of names."""
        places: dict[str, int] = {}

        def place(node: str) -> int:
            places.update(() if places else zip(sorted(self._rows), count()))
            return places[node]

        return self.column("order", place, np.intp)

    def names(self) -> Column:
        return self.column("name", lambda node: node, object)

    def label(self, node: str, key: str) -> str | None:
        return self.labels.get(node, {}).get(key)

    def domains(self, key: str) -> tuple[Column, Column]:
        """Return each host's value of a label or None, and a number that is the same for the same value."""
        numbers: dict[str | None, int] = {None: 0}
        return (
            self.column(("label", key), lambda node: self.label(node, key), object),
            self.column(
                ("domain", key), lambda n: numbers.setdefault(self.label(n, key), len(numbers)), np.intp
            ),
        )

    def aggregates_of(self, node: str) -> list[Aggregate]:
        forest = self.ledger.forest
        names = forest.providers[forest.root_of_node(node) or ""].aggregates
        return [self.aggregates[name] for name in names if name in self.aggregates]

    def overridden(self, kind: str, name: str, default: float) -> Column | None:
        """Return a filter's limit or a weigher's multiplier on each host, if any aggregate sets one."""
        if not any((kind, name) in aggregate.overrides for aggregate in self.aggregates.values()):
            return None

        def smallest(node: str) -> float:
            found = (a.overrides[kind, name] for a in self.aggregates_of(node) if (kind, name) in a.overrides)
            return min(found, default=default)

        return self.column((kind, name, default), smallest)


def _sums(state: State | None, resource_class: str) -> tuple[float, float]:
    """Return what a host has free of a class, and has in all, on the providers that are in service."""
    if state is None:
        return 0, 0
    free = total = 0
    for profile in state.layout.profiles:
        cell = profile.cells.get(resource_class)
        if cell is not None and DISABLED not in profile.traits:
            free += max(state.free[cell], 0)
            total += state.layout.capacities[cell]
    return free / ONE, total / ONE
