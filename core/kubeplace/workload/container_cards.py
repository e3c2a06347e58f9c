"""The cards that one container's resources ask for, under our names, the vendors' and the aliases."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil

from kubeplace.api import names
from kubeplace.placement.amounts import MAX_UNITS, ONE, Amount, parse_quantity
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.names import DISABLED, FPGA, GPU_MEMORY, PGPU, SLICE, custom
from kubeplace.placement.requests import ALL, MAX_GROUPS, Ask, Group, Match
from kubeplace.workload.aliases import TABLE, Stated
from kubeplace.workload.card_rules import CardRules
from kubeplace.workload.native import MIB, read_quantity
from kubeplace.workload.pods import Container, Quantities
from kubeplace.workload.spelling import RESOURCE, what_is_wrong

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
    aliased: bool = False

    @property
    def needs_agent(self) -> bool:
        return not self.vendor or self.aliased or self.share < ONE or self.memory > 0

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

    def group(self, suffix: str, rules: CardRules) -> Group:
        """Return the request group that asks for this card."""
        asks = [Ask(self.resource_class, self.share)] if self.share else []
        if self.memory or self.memory_percent:
            asks.append(Ask(GPU_MEMORY, self.memory, self.memory_percent, PGPU if self.share else None))
        traits = USABLE & (
            rules.gpu_for(whole=self.share == ONE) if self.resource_class == PGPU else rules.fpga
        )
        if self.vendor:
            traits &= Match.of([custom(self.vendor)])
        elif self.resource_class == PGPU and (self.share or self.memory_percent):
            # Half of a slice is not half of a card.
            traits &= Match.of(forbidden=[SLICE])
        ours = names.GPU if self.resource_class == PGPU else names.FPGA
        return Group(suffix, tuple(asks), traits, asked_as=self.vendor or ours)


def memory_percent(share: Amount) -> Amount:
    """Return the percentage of a card's memory that goes with a share of it, if no amount is given."""
    return min(share * ALL // ONE, ALL)


def container_cards(container: Container, *, aliases: bool = True) -> list[Card]:
    wanted = container.resources.wanted()
    try:
        stated = _aliased_amounts(wanted) if aliases else {}
        wanted = {name: value for name, value in wanted.items() if not (aliases and name in TABLE)}
        _check_names(wanted)
        fpgas = _one_each(_vendor_of_each(wanted, names.FPGA), lambda vendor: Card(FPGA, vendor))
        boards = stated.pop("fpgas", None)
        if boards:
            fpgas += [Card(FPGA, boards.alias.vendor, aliased=True)] * _card_count(boards)
        return (_aliased_gpus(wanted, stated) if stated else _gpus(wanted)) + fpgas
    except InputError as error:
        raise InputError(f"container {container.name}: {error}") from None


def _check_names(wanted: Quantities) -> None:
    for name, value in wanted.items():
        if name.partition("/")[0] in names.OUR_GROUPS and not (name in _OURS or names.is_vendor_card(name)):
            wrong = what_is_wrong(RESOURCE, name)
            raise InputError(f"{name}: {quote(value)} {wrong}; ours are {', '.join(_OURS)}")


def _vendor_of_each(wanted: Quantities, ours: str) -> list[str | None]:
    """Return the vendor's resource name for each card asked for by count, or None for any vendor's."""
    is_vendors = names.is_vendor_gpu if ours == names.GPU else names.is_vendor_fpga
    vendors: list[str | None] = []
    for name in (*sorted(filter(is_vendors, wanted)), ours):
        vendors += [None if name == ours else name] * _whole_number(wanted, name, MAX_GROUPS)
    return vendors


def _gpus(wanted: Quantities) -> list[Card]:
    vendors = _vendor_of_each(wanted, names.GPU)
    milli = _whole_number(wanted, names.GPU_MILLI, ONE)
    text = wanted.get(names.GPU_MEMORY, 0)
    memory = _memory(
        names.GPU_MEMORY,
        text,
        read_quantity(names.GPU_MEMORY, text),
        "it is in bytes, so add a unit: Gi or Mi",
    )
    # A count of cards is of whole cards, unless `gpu-milli: 0` beside memory asks for no compute on each.
    share = milli if milli or not vendors or (memory and names.GPU_MILLI in wanted) else ONE
    if not (share or memory):
        return []
    percent = 0 if memory else memory_percent(share)
    return _one_each(vendors or [None], lambda vendor: Card(PGPU, vendor, share, memory, percent))


def _one_each(vendors: Sequence[str | None], make: Callable[[str | None], Card]) -> list[Card]:
    """Return a card for each entry. Equal cards are one object, so that a run of them is quick to find."""
    made = {vendor: make(vendor) for vendor in set(vendors)}
    return [made[vendor] for vendor in vendors]


def _aliased_amounts(wanted: Quantities) -> dict[str, Stated]:
    """Return the amounts under aliases, by meaning. A resource of 0 is ignored, as its own scheduler does."""
    stated: dict[str, Stated] = {}
    for name in sorted(wanted.keys() & TABLE.keys()):
        alias = TABLE[name]
        number = read_quantity(name, wanted[name])
        unit = parse_quantity(alias.unit)
        if alias.means == "memory" and unit > 1 and number >= MIB:
            raise InputError(f"{name}: {quote(wanted[name])} counts in {alias.unit}, so write a bare number")
        if alias.annotation and not number:
            raise InputError(f"{name}: {quote(wanted[name])} must be above 0")
        meanings = ("compute", "memory-share") if alias.means == "share" else (alias.means,)
        for meaning in meanings:
            entry = Stated(name, wanted[name], alias, number * unit)
            if number and stated.setdefault(meaning, entry) is not entry:
                raise InputError(f"{name} and {stated[meaning].name} both give the {meaning}")
    return stated


def _aliased_gpus(wanted: Quantities, stated: Mapping[str, Stated]) -> list[Card]:
    """Return the GPUs asked for under aliases.

    A pod that sets only `gpumem` reserves no compute. One that sets no memory gets all of the card's.
    """
    first = next(iter(stated.values()))
    vendors = _vendor_of_each(wanted, names.GPU)
    if wanted.keys() & {names.GPU_MILLI, names.GPU_MEMORY} or (vendors and "cards" in stated):
        raise InputError(f"{first.name} cannot go with another scheduler's name for the same thing")
    # KAI refuses this, and a name without a prefix may be meant for something else altogether.
    bare = next((entry for entry in stated.values() if "/" not in entry.name), None)
    if vendors and bare:
        raise InputError(f"{bare.name}: {quote(bare.text)} cannot go with whole cards in the limits")
    shares = {meaning: stated[meaning] for meaning in ("compute", "memory-share") if meaning in stated}
    if not vendors:
        totals = [share for share in shares.values() if share.alias.total and share.value > 1]
        counted = stated.get("cards") or max(totals, key=lambda share: share.value, default=None)
        vendors = [first.alias.vendor] * (_card_count(counted) if counted else 1)

    def per_card(meaning: str) -> Fraction:
        entry = stated.get(meaning)
        if not entry:
            return Fraction(0)
        return entry.value / len(vendors) if entry.alias.total else entry.value

    for meaning, share in shares.items():
        if per_card(meaning) > 1 and (share.alias.total or share.alias.means == "share"):
            raise InputError(
                f"{share.name}: {quote(share.text)} is more than a card on each of {len(vendors)}"
            )
    size = stated.get("memory")
    memory = (
        _memory(size.name, size.text, per_card("memory"), f"1 stands for {size.alias.unit}") if size else 0
    )
    compute = min(ceil(per_card("compute") * ONE), ONE) if shares or size else ONE
    percent = 0 if memory else min(ceil(per_card("memory-share") * ALL), ALL) or ALL
    return _one_each(vendors, lambda vendor: Card(PGPU, vendor, compute, memory, percent, aliased=True))


def _card_count(stated: Stated) -> int:
    if stated.value.denominator != 1 or stated.value > MAX_GROUPS:
        raise InputError(f"{stated.name}: {quote(stated.text)} must come to whole cards, up to {MAX_GROUPS}")
    return int(stated.value)


def _whole_number(wanted: Quantities, name: str, limit: int) -> int:
    if name not in wanted:
        return 0
    number = read_quantity(name, wanted[name])
    if number.denominator != 1 or number > limit:
        raise InputError(f"{name}: {quote(wanted[name])} must be a whole number up to {limit}")
    return int(number)


def _memory(name: str, text: object, size: Fraction, hint: str) -> Amount:
    if 0 < size < MIB or size > MAX_UNITS:
        raise InputError(f"{name}: {quote(text)} must be from 1Mi to 1P; {hint}")
    return ceil(size / MIB) * ONE
