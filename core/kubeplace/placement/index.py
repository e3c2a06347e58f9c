"""Numbers for nodes and for their distinct states, so that answers can live in arrays."""

from collections.abc import Sequence
from itertools import repeat
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from kubeplace.placement.trees import State

Indexes: TypeAlias = NDArray[np.intp]

# States that no node is in keep their slot for a while: a hold that is given back returns to one.
_IDLE_SLOTS = 64
_MANY_NODES = 500


class StateIndex:
    """Each node has a row, each distinct state a slot. Row 0 and slot 0 stand for an unknown node.

    A slot gets a new serial whenever it is given to another state, which outdates what was stored for it.
    """

    def __init__(self) -> None:
        self.states: list[State | None] = [None]
        self.serials: NDArray[np.int64] = np.zeros(16, np.int64)
        # By slot: the identities of its family and its layout, and for a small layout `free` and `alike`.
        self.families: NDArray[np.int64] = np.zeros(16, np.int64)
        self.layouts: NDArray[np.int64] = np.zeros(16, np.int64)
        self.free: NDArray[np.int64] = np.zeros((16, 0), np.int64)
        self.alike: NDArray[np.int64] = np.zeros(16, np.int64)
        self.slot_of_row: Indexes = np.zeros(16, np.intp)
        self.roster = 0  # changes when a node comes or goes
        self._rows: dict[str, int] = {}
        self._packed_at = 0
        self._spare_rows: list[int] = []
        self._slots: dict[State, int] = {}
        self._population: list[int] = [0]
        self._idle: dict[int, None] = {}
        self._serial = 0

    def nodes(self) -> list[str]:
        return list(self._rows)

    def rows(self, nodes: Sequence[str]) -> Indexes:
        """Return the row of each node, or 0 for an unknown one."""
        if len(nodes) >= _MANY_NODES and self._packed_at != self.roster:
            self._pack()
        return np.fromiter(map(self._rows.get, nodes, repeat(0)), np.intp, len(nodes))

    def _pack(self) -> None:
        """Copy the names and the rows, so that they lie side by side in memory.

        They were made one by one, far apart, and looking thousands of them up then takes three times as long.
        """
        names = [name.encode(errors="surrogatepass").decode(errors="surrogatepass") for name in self._rows]
        self._rows = dict(zip(names, np.array(list(self._rows.values()), np.intp).tolist(), strict=True))
        self._packed_at = self.roster

    def put(self, node: str, state: State) -> None:
        row = self._rows.get(node)
        if row is None:
            row = self._rows[node] = self._spare_rows.pop() if self._spare_rows else len(self._rows) + 1
            self.slot_of_row = _at_least(self.slot_of_row, row + 1)
            self.roster += 1
        self._move(row, self._slots.get(state) or self._new_slot(state))

    def remove(self, node: str) -> None:
        if row := self._rows.pop(node, None):
            self._move(row, 0)
            self._spare_rows.append(row)
            self.roster += 1

    def _move(self, row: int, slot: int) -> None:
        former = int(self.slot_of_row[row])
        self.slot_of_row[row] = slot
        self._population[slot] += 1
        self._idle.pop(slot, None)
        self._population[former] -= 1
        if former and not self._population[former]:
            self._idle[former] = None

    def _new_slot(self, state: State) -> int:
        if len(self._idle) > _IDLE_SLOTS:
            slot = next(iter(self._idle))
            former = self.states[slot]
            assert former is not None
            del self._slots[former]
            self.states[slot] = state
        else:
            slot = len(self.states)
            self.states.append(state)
            self._population.append(0)
            self.serials, self.families, self.layouts, self.free, self.alike = (
                _at_least(array, slot + 1)
                for array in (self.serials, self.families, self.layouts, self.free, self.alike)
            )
        self._serial += 1
        self.serials[slot] = self._serial
        self._slots[state] = slot
        self.families[slot], self.layouts[slot] = id(state.layout.family), id(state.layout)
        if state.layout.family.is_small:
            if (wider := len(state.free) - self.free.shape[1]) > 0:
                self.free = np.pad(self.free, ((0, 0), (0, wider)))
            self.free[slot, : len(state.free)], self.alike[slot] = state.free, state.alike
        return slot


def _at_least(array: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    return array if len(array) >= size else np.concatenate((array, np.zeros_like(array[::4])))
