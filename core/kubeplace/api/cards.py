"""The cards that a pod's containers ask for, as request groups."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

from kubeplace.api import names
from kubeplace.api.native import MIB, read_quantity
from kubeplace.api.pods import Container, Quantities, Resources
from kubeplace.placement.amounts import MAX_UNITS, ONE, Amount
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.names import DISABLED, FPGA, GPU_MEMORY, PGPU, custom
from kubeplace.placement.requests import ALL, MAX_GROUPS, Ask, Group, Match

_OURS = (names.GPU, names.GPU_MILLI, names.GPU_MEMORY, names.FPGA)
USABLE = Match.of(forbidden=[DISABLED])


@dataclass(frozen=True, slots=True)
class Card:
    """One card for one container. `vendor` is the vendor's resource name, if it was asked for by that."""

    resource_class: str
    vendor: str | None
    share: Amount = ONE
    memory: Amount = 0
    memory_percent: Amount = 0

    @property
    def needs_agent(self) -> bool:
        return not self.vendor or self.share < ONE or self.memory > 0

    def can_serve(self, other: "Card") -> bool:
        vendors = {self.vendor, other.vendor} - {None}
        return self.resource_class == other.resource_class and len(vendors) < 2

    def grown_for(self, other: "Card") -> "Card":
        return replace(
            self,
            vendor=self.vendor or other.vendor,
            share=max(self.share, other.share),
            memory=max(self.memory, other.memory),
            memory_percent=max(self.memory_percent, other.memory_percent),
        )

    def group(self, suffix: str, models: Match) -> Group:
        asks = [Ask(self.resource_class, self.share)] if self.share else []
        if self.memory or self.memory_percent:
            asks.append(Ask(GPU_MEMORY, self.memory, self.memory_percent, PGPU if self.share else None))
        traits = USABLE & Match.of([custom(self.vendor)] if self.vendor else [])
        return Group(suffix, tuple(asks), traits & models if self.resource_class == PGPU else traits)


@dataclass(frozen=True, slots=True)
class PodCards:
    """`containers` gives each container's cards, by their positions in `cards`."""

    cards: list[Card]
    containers: dict[str, list[int]]
    needs_agent: bool


def memory_percent(share: Amount) -> Amount:
    """How much of a card's memory goes with a share of it, unless an amount is given."""
    return min(share * ALL // ONE, ALL)


def pod_cards(containers: Sequence[Container], init_containers: Sequence[Container]) -> PodCards:
    """An ordinary init container reuses the cards of what starts after it, which grow if they must."""
    cards: list[Card] = []
    positions: dict[str, list[int]] = {}
    needs_agent = False
    for container, in_turn in [
        *((container, False) for container in containers),
        *((container, not container.is_sidecar) for container in reversed(init_containers)),
    ]:
        own: list[int] = []
        for card in container_cards(container):
            needs_agent |= card.needs_agent
            reusable = [
                i for i, other in enumerate(cards) if in_turn and i not in own and other.can_serve(card)
            ]
            if reusable:
                own.append(max(reusable, key=lambda i: (cards[i].share, cards[i].memory)))
                cards[own[-1]] = cards[own[-1]].grown_for(card)
            else:
                own.append(len(cards))
                cards.append(card)
            if len(cards) > MAX_GROUPS:
                raise InputError(f"the pod asks for more than the limit of {MAX_GROUPS} cards")
        if own:
            positions[container.name] = own
    return PodCards(cards, positions, needs_agent)


def as_the_plugin_sees(container: Container) -> Container:
    """Only what a vendor's device plugin acts on."""
    wanted = {
        name: value for name, value in container.resources.wanted().items() if names.is_vendor_card(name)
    }
    return Container(container.name, Resources(wanted), container.restart_policy)


def container_cards(container: Container) -> list[Card]:
    wanted = container.resources.wanted()
    try:
        for name in wanted:
            if (
                name.partition("/")[0] in names.OUR_GROUPS
                and name not in _OURS
                and not names.is_vendor_card(name)
            ):
                known = ", ".join((*_OURS, *names.VENDOR_GPUS))
                raise InputError(
                    f"{name}: {quote(wanted[name])} is unknown; there are {known} and FPGA names"
                )
        fpgas = [
            Card(FPGA, None if name == names.FPGA else name)
            for name in sorted(wanted)
            if name == names.FPGA or names.is_vendor_fpga(name)
            for _ in range(_whole(wanted, name, MAX_GROUPS))
        ]
        return _gpus(wanted) + fpgas
    except InputError as error:
        raise InputError(f"container {container.name}: {error}") from None


def _gpus(wanted: Quantities) -> list[Card]:
    vendors = [
        None if name == names.GPU else name
        for name in (*names.VENDOR_GPUS, names.GPU)
        for _ in range(_whole(wanted, name, MAX_GROUPS))
    ]
    milli, memory = _whole(wanted, names.GPU_MILLI, ONE), _memory(wanted)
    # Beside memory, an explicit 0 asks for that memory and no compute, on each of a count of cards.
    share = milli if milli or not vendors or (memory and names.GPU_MILLI in wanted) else ONE
    if not (share or memory):
        return []
    percent = 0 if memory else memory_percent(share)
    return [Card(PGPU, vendor, share, memory, percent) for vendor in vendors or [None]]


def _whole(wanted: Quantities, name: str, most: int) -> int:
    number = read_quantity(name, wanted.get(name, 0))
    if number.denominator != 1 or number > most:
        raise InputError(f"{name}: {quote(wanted[name])} must be a whole number up to {most}")
    return int(number)


def _memory(wanted: Quantities) -> Amount:
    size = read_quantity(names.GPU_MEMORY, wanted.get(names.GPU_MEMORY, 0))
    if 0 < size < MIB or size > MAX_UNITS:
        value = quote(wanted[names.GPU_MEMORY])
        raise InputError(
            f"{names.GPU_MEMORY}: {value} must be from 1Mi to 1P; it is in bytes, so write 2000Mi"
        )
    return ceil(size / MIB) * ONE
