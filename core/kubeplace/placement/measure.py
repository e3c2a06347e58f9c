"""The one measure of a card. Quotas, fair shares, usage, cost, metrics and advice all count by it.

However a pod asks, it holds a part of a physical card: the larger of its parts of the card's compute and of
its memory. A MIG instance or a time slice is its part of the card that it was cut from. Figures are in
thousandths of a card, and exact, so that seven sevenths fit a limit of one.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from kubeplace.placement.amounts import ONE, Amount, Exact
from kubeplace.placement.forest import Forest
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.names import CARD_CLASSES, DISABLED, FPGA, GPU_MEMORY, PGPU, SLICE
from kubeplace.placement.providers import Cell, Inventory, Uses
from kubeplace.placement.trees import Layout, Profile, State

# The classes that the measure is given in.
CARD_KINDS = PGPU, FPGA


@dataclass(frozen=True, slots=True)
class Scale:
    """How one provider's amounts become parts of a physical card.

    `size` is what all of the provider measures, and `capacities` is all of it in each of its classes.
    """

    kind: str
    size: Exact
    capacities: tuple[tuple[str, Amount], ...]

    def measure(self, amounts: Mapping[str, Amount]) -> Exact:
        """Return the part of a physical card that these amounts of the provider's classes are."""
        held, of = 0, 1
        for resource_class, capacity in self.capacities:
            amount = amounts.get(resource_class, 0)
            if amount * of > held * capacity:
                held, of = amount, capacity
        whole, rest = divmod(held * self.size, of)
        return Fraction(held * self.size, of) if rest else whole


def scales_of(inventories: Mapping[str, Inventory], part_of_card: Exact) -> tuple[Scale, ...]:
    """Return a provider's scale for each kind of card that it has, which is seldom more than one."""
    return _scales(inventories.get(PGPU), inventories.get(GPU_MEMORY), inventories.get(FPGA), part_of_card)


@lru_cache(maxsize=4096)
def _scales(
    compute: Inventory | None, memory: Inventory | None, fpga: Inventory | None, part_of_card: Exact
) -> tuple[Scale, ...]:
    scales = []
    for kind, inventories in ((PGPU, {PGPU: compute, GPU_MEMORY: memory}), (FPGA, {FPGA: fpga})):
        usable = {name: one for name, one in inventories.items() if one and one.capacity}
        if usable:
            # Time slices multiply the capacity, and not the cards.
            cards = min(usable[kind].total, usable[kind].capacity) if kind in usable else ONE
            capacities = tuple((name, one.capacity) for name, one in usable.items())
            scales.append(Scale(kind, cards * part_of_card, capacities))
    return tuple(scales)


def measured(forest: Forest, uses: Uses) -> dict[Cell, Exact]:
    """Return these uses with each card's PGPU or FPGA as the part of a physical card that they hold.

    A card that has gone from the forest counts as the uses say.
    """
    of_card = defaultdict[str, dict[str, Amount]](dict)
    for (provider, resource_class), amount in uses.items():
        if resource_class in CARD_CLASSES:
            of_card[provider][resource_class] = amount
    result: dict[Cell, Exact] = dict(uses)
    for provider, amounts in of_card.items():
        for scale in scales_of(forest.inventories(provider), forest.part_of_card(provider)):
            if part := scale.measure(amounts):
                result[provider, scale.kind] = part
    return result


def cards_held(forest: Forest, uses: Uses) -> Exact:
    """Return how much of GPUs and FPGAs these uses are, in all."""
    return sum(amount for (_, name), amount in measured(forest, uses).items() if name in CARD_KINDS)


def card_of(forest: Forest, name: str) -> str:
    """Return the provider of the physical card: a slice's parent, or else this provider."""
    provider = forest.providers.get(name)
    return provider.parent if provider and provider.parent and SLICE in provider.traits else name


class PhysicalCard(NamedTuple):
    """A card of a layout. `units` are the providers that serve it, by number: itself, or its slices."""

    number: int
    kind: str
    size: Exact
    units: tuple[tuple[int, Scale], ...]

    def held(self, state: State) -> Exact:
        """Return how much of the card its holders fill together."""
        return sum(_held(state, state.layout.profiles[number], scale) for number, scale in self.units)

    def free(self, state: State) -> Exact:
        """Return how much of the card could still be given out."""
        profiles = state.layout.profiles
        on_offer = sum(
            max(scale.size - _held(state, profiles[number], scale), 0)
            for number, scale in self.units
            if DISABLED not in profiles[number].traits
        )
        # Slices can measure more than their card: one is large in compute, and another in memory.
        return max(min(on_offer, self.size - self.held(state)), 0)


def _held(state: State, profile: Profile, scale: Scale) -> Exact:
    used = {name: capacity - state.free[profile.cells[name]] for name, capacity in scale.capacities}
    return scale.measure(used)


@lru_cache(maxsize=4096)
def physical_cards(layout: Layout) -> tuple[PhysicalCard, ...]:
    """Return the cards that are in a host of this layout, however they are cut up or shared in time."""
    units = defaultdict[tuple[int, str], list[tuple[int, Scale]]](list)
    for number, profile in enumerate(layout.profiles):
        card = max(profile.lineage - {number}) if number and SLICE in profile.traits else number
        for scale in scales_of(profile.inventories, profile.part_of_card):
            units[card, scale.kind].append((number, scale))
    return tuple(
        PhysicalCard(card, kind, own[0][1].size if own[0][0] == card else ONE, tuple(own))
        for (card, kind), own in units.items()
    )


def cards_in(layout: Layout, kind: str) -> Exact:
    """Return how much of PGPU or of FPGA a host of this layout has."""
    return sum(card.size for card in physical_cards(layout) if card.kind == kind)


def fleet_capacity(ledger: Ledger) -> dict[str, Exact]:
    """Return all that there is of each class, with PGPU and FPGA in physical cards."""
    capacity = defaultdict[str, Exact](int)
    for layout, hosts in Counter(tree.state.layout for tree in ledger.trees()).items():
        for profile in layout.profiles:
            for name, cell in profile.cells.items():
                capacity[name] += 0 if name in CARD_KINDS else hosts * layout.capacities[cell]
        for card in physical_cards(layout):
            capacity[card.kind] += hosts * card.size
    return dict(capacity)
