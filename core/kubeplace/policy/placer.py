"""The decision: which hosts fit a shape, how they rank, and which cards to take."""

from dataclasses import dataclass

import numpy as np

from kubeplace.placement.errors import InputError
from kubeplace.placement.index import Indexes
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.plan import Candidate
from kubeplace.placement.rejections import NoProvider, Rejection
from kubeplace.policy.interfaces import Policy, Shape, Values
from kubeplace.policy.table import FITS, Table

# Tables are dropped, least recently used first, to stay within both limits.
_MAX_TABLES = 512
_MAX_ANSWERS = 600_000
_TRIM_EVERY = 16


@dataclass(frozen=True, slots=True)
class Decision:
    """Positions refer to the list of nodes that was offered. It holds until the ledger next changes."""

    passed: Indexes
    weights: Values
    _table: Table
    _slots: Indexes

    @property
    def best(self) -> int | None:
        return int(self.passed[self.weights.argmax()]) if len(self.passed) else None

    def rejections(self) -> list[tuple[Rejection, Indexes]]:
        """For each kind of rejection, the nearest miss and the nodes that were refused in that way."""
        if len(self.passed) == len(self._slots):
            return []
        verdicts, found = self._table.verdicts[self._slots], []
        for kind in np.flatnonzero(np.bincount(verdicts)).tolist():
            if kind != FITS:
                positions = np.flatnonzero(verdicts == kind)
                slots = self._slots[positions]
                rejection = self._table.outcomes[slots[self._table.nearness[slots].argmax()]]
                assert isinstance(rejection, Rejection)
                found.append((rejection, positions))
        return found


class Placer:
    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self._ledger, self._policy = ledger, policy
        self._tables: dict[Shape, Table] = {}
        self._lookups = 0

    def observe(self, shape: Shape) -> None:
        """Call once for each new pod, before deciding on it."""
        outdated = [weigher.observe(shape) for weigher, _ in self._policy.weighers]
        if any(outdated):
            for table in self._tables.values():
                table.forget_values()

    def decide(self, shape: Shape, rows: Indexes) -> Decision:
        """Filter and weigh the nodes with these rows of the ledger's index."""
        table, slots = self._table(shape), self._ledger.index.slot_of_row[rows]
        table.refresh(slots)
        passed = np.flatnonzero(table.verdicts[slots] == FITS)
        return Decision(passed, self._policy.weights(table.values[:, slots[passed]]), table, slots)

    def choose(self, shape: Shape, node: str) -> Candidate | Rejection:
        """The best candidate on one node."""
        tree = self._ledger.tree_of_node(node)
        if tree is None:
            return NoProvider()
        index, table = self._ledger.index, self._table(shape)
        slots = index.slot_of_row[index.rows([node])]
        table.refresh(slots)
        outcome = table.outcomes[slots[0]]
        if isinstance(outcome, Rejection):
            return outcome
        return table.plan(tree.state.layout).candidate(outcome, tree)

    def alternates(self, shape: Shape, node: str) -> list[Candidate] | Rejection:
        """One node's essentially different candidates, best first."""
        tree = self._ledger.tree_of_node(node)
        if tree is None:
            return NoProvider()
        table = self._table(shape)
        ranked = table.ranked(tree.state)
        if isinstance(ranked, Rejection):
            return ranked
        return [table.plan(tree.state.layout).candidate(choice, tree) for choice in ranked]

    def _table(self, shape: Shape) -> Table:
        table = self._tables.pop(shape, None)
        if table is None:
            if any(group.in_tree for group in shape.request.groups):
                raise InputError(
                    "in_tree is for listing candidates; to place on one host, offer only that host"
                )
            table = Table(self._ledger, self._policy, shape)
        self._lookups += 1
        if self._lookups % _TRIM_EVERY == 0:
            self._trim()
        self._tables[shape] = table
        return table

    def _trim(self) -> None:
        size = sum(table.size for table in self._tables.values())
        while len(self._tables) > _MAX_TABLES or size > _MAX_ANSWERS:
            size -= self._tables.pop(next(iter(self._tables))).size
