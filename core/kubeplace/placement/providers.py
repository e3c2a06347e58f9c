"""Providers and their inventories."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from kubeplace.placement.amounts import MAX_UNITS, ONE, Amount

# One inventory's address: (provider, resource class).
Cell: TypeAlias = tuple[str, str]
Uses: TypeAlias = Mapping[Cell, Amount]
# An hour of on-demand, reserved and spot supply; empty if none is stated.
Price: TypeAlias = tuple[float, ...]

UNLIMITED: Amount = MAX_UNITS * ONE


@dataclass(frozen=True, slots=True, order=True)
class Inventory:
    total: Amount
    reserved: Amount = 0
    min_unit: Amount = ONE
    max_unit: Amount = UNLIMITED
    step_size: Amount = ONE
    ratio: Amount = ONE

    @property
    def capacity(self) -> Amount:
        """Rounded down: to a whole number, as in Placement, if the inventory deals only in those."""
        capacity = min(max(self.total - self.reserved, 0) * self.ratio // ONE, UNLIMITED)
        return capacity - capacity % ONE if self.step_size % ONE == 0 else capacity

    def accepts(self, amount: Amount) -> bool:
        return self.min_unit <= amount <= self.max_unit and amount % self.step_size == 0


@dataclass(frozen=True, slots=True)
class Device:
    kind: str
    index: int = 0
    model: str | None = None
    id: str | None = None


@dataclass(frozen=True, slots=True)
class Provider:
    name: str
    parent: str | None = None
    node_name: str | None = None
    traits: frozenset[str] = frozenset()
    aggregates: frozenset[str] = frozenset()
    device: Device | None = None
    price: Price = ()
