"""Providers and their inventories."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from kubeplace.placement.amounts import MAX_UNITS, ONE, Amount
from kubeplace.placement.names import UNIFIED_MEMORY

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
    # Of a slice, if it is known.
    part_of_card: Fraction | None = None


def host_memory(traits: Set[str], card_memory: Inventory, amount: Amount) -> Amount:
    """Return how much of its host's memory this much of a card's memory is.

    That is none unless the card has unified memory. Nor is any set aside for a consumer that has all of the
    card's memory, as a whole card has: no host has all its memory free, so it gets what the host leaves.
    """
    return amount if UNIFIED_MEMORY in traits and amount < card_memory.capacity else 0
