"""What a policy is made of."""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kubeplace.placement.rejections import Rejection
from kubeplace.placement.requests import Request
from kubeplace.placement.trees import Layout, State

Values: TypeAlias = NDArray[np.float64]
# One row for each candidate, one column for each cell of a layout.
Free: TypeAlias = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Shape:
    """All about a pod that placement depends on. Pods of one shape get the same answers."""

    request: Request
    # It asks for a card in a way that a vendor's device plugin cannot deliver.
    managed_only: bool = False
    # Traits that it would like, and can do without.
    preferred: frozenset[str] = frozenset()


class Filter(Protocol):
    def reject(self, shape: Shape, state: State) -> Rejection | None:
        """Why this host must not be used. The answer is kept, so it may depend on nothing else."""


class Weigher:
    """Values are scaled to 0..1 over the hosts that passed, and then multiplied, as in Nova."""

    # With a floor, values are scaled from it rather than from the lowest of them.
    floor: float | None = None

    def weigh(self, shape: Shape, layout: Layout, before: Free, after: Free) -> Values:
        """A value for each candidate, from what is free before and after it. `layout` is a family."""
        raise NotImplementedError

    def observe(self, shape: Shape) -> bool:
        """Learn of a new pod. True if that outdates the values given so far."""
        return False


@dataclass(frozen=True, slots=True)
class Policy:
    """`weighers` pairs each with its multiplier. Among one host's candidates, the earlier weigher decides."""

    filters: tuple[Filter, ...]
    weighers: tuple[tuple[Weigher, float], ...]

    def weights(self, values: Values) -> Values:
        """Each host's weight, from one row of raw values for each weigher."""
        total = np.zeros(values.shape[1])
        for row, (weigher, multiplier) in zip(values, self.weighers, strict=True):
            if len(row):
                low, high = row.min(), row.max()
                low = low if weigher.floor is None else min(low, weigher.floor)
                if high > low:
                    total += (row - low) * (multiplier / (high - low))
        return total
