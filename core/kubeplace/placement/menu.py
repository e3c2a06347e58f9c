"""The search's choices on an empty host, kept so that many states can be answered at once.

The search alone knows which combinations of providers a request allows. Usage can only rule some of them
out, so a state's choices are those of the empty host that it has the room for.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kubeplace.placement.amounts import Amount
from kubeplace.placement.index import Indexes
from kubeplace.placement.plan import Choice, Plan
from kubeplace.placement.search import Search
from kubeplace.placement.trees import Layout, State

# This covers any number out of 8 cards, and 2 out of 16. Past it, each state gets a search of its own.
_MAX_CHOICES = 128
_MAX_STEPS = 1_000
# One bit each, in a signed word.
_MAX_PAIRS = 63


def taken(layout: Layout, choices: Sequence[Choice]) -> NDArray[np.int64]:
    """A row for each choice: what it takes from each of the layout's own cells."""
    own = len(layout.capacities)
    rows = [0] * (own * len(choices))
    for first, choice in zip(range(0, len(rows), own or 1), choices, strict=False):
        for _, takes in choice:
            for cell, amount in takes:
                if cell < own:
                    rows[first + cell] += amount
    return np.array(rows, np.int64).reshape(len(choices), own)


def free_rows(states: Sequence[State]) -> NDArray[np.int64]:
    """For states of one family."""
    return np.frombuffer(b"".join([state.packed for state in states]), np.int64).reshape(len(states), -1)


class Menu:
    def __init__(self, layout: Layout, choices: Sequence[Choice]) -> None:
        self.choices, self.takes = choices, taken(layout, choices)
        # Only the cells that a choice touches count: another one may be over capacity.
        width = int((self.takes > 0).sum(axis=1).max(initial=0))
        cells = np.argsort(-self.takes, axis=1, kind="stable")[:, :width]
        amounts = np.take_along_axis(self.takes, cells, axis=1)
        self._cells, self._amounts = cells.T, np.where(amounts, amounts, np.iinfo(np.int64).min).T
        self._mirrors = np.array([_mirrors(layout, choice) for choice in choices], np.int64)

    @classmethod
    def of(cls, plan: Plan, lent: Sequence[Amount]) -> "Menu | None":
        """None if the choices are too many. It holds while the lenders have this much free."""
        layout = plan.layout
        if len(layout.pairs) > _MAX_PAIRS:
            return None
        choices = Search(plan, layout.boundless, lent, _MAX_STEPS).unmirrored(_MAX_CHOICES)
        return None if choices is None else cls(layout, choices)

    def open_in(self, states: Sequence[State], free: NDArray[np.int64], most: int) -> tuple[Indexes, Indexes]:
        """Pairs of a state's and a choice's position: what `Search.best` gives for each, in its order."""
        alike = np.array([state.alike for state in states], np.int64)
        fits = (free[:, self._cells] >= self._amounts).all(axis=1) & (alike[:, None] & self._mirrors == 0)
        if len(self.choices) > most:
            fits &= fits.cumsum(axis=1) <= most
        of_state, of_choice = fits.nonzero()
        return of_state, of_choice


def _mirrors(layout: Layout, choice: Choice) -> int:
    """The pairs of twins of which the choice turns to the second before the first."""
    mirrors = touched = 0
    for provider, _ in choice:
        for bit, twin in layout.twins_before.get(provider, ()):
            if not twin & touched:
                mirrors |= bit
        touched |= 1 << provider
    return mirrors
