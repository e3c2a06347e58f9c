"""A layout's GPUs as array columns, for the weighers."""

from functools import lru_cache

import numpy as np

from kubeplace.placement.names import DISABLED, GPU_MEMORY, PGPU
from kubeplace.placement.trees import Layout
from kubeplace.policy.interfaces import Free, Values


class Cards:
    def __init__(self, layout: Layout) -> None:
        self.profiles = [
            profile
            for profile in layout.profiles
            if PGPU in profile.cells
            and layout.capacities[profile.cells[PGPU]]
            and DISABLED not in profile.traits
        ]
        self._compute = np.array([profile.cells[PGPU] for profile in self.profiles], np.intp)
        self._memory = np.array([p.cells.get(GPU_MEMORY, p.cells[PGPU]) for p in self.profiles], np.intp)
        capacities = np.maximum(np.array(layout.capacities, np.float64), 1)
        self.capacity: Values = capacities[self._compute]
        self._per_memory = self.capacity / capacities[self._memory]

    def taken(self, before: Free, after: Free) -> Values:
        """Return 1 for each card that the candidate takes something of, and 0 for the others."""
        less = after < before
        return (less[:, self._compute] | less[:, self._memory]).astype(np.float64)

    def free(self, free: Free) -> Values:
        """Return what is left of each card, in thousandths: the lesser of its compute and its memory."""
        left: Values = np.minimum(
            free.take(self._compute, 1), free.take(self._memory, 1) * self._per_memory + 1e-6
        )
        return np.maximum(left, 0, out=left)


@lru_cache(maxsize=4096)
def cards_of(layout: Layout) -> Cards:
    return Cards(layout)
