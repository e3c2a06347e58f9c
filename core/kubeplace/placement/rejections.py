"""Why a request does not fit a host. A rejection keeps its numbers until somebody prints it.

Messages name no host, because kube-scheduler counts equal messages together. They name classes,
amounts and traits in the user's `words`. `asked_as` is the resource name by which a pod asks for a card.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

from kubeplace.placement import words
from kubeplace.placement.amounts import ONE, Amount
from kubeplace.placement.names import CARD_CLASSES, DISABLED, FPGA, GPU_MEMORY, LINKS, PGPU
from kubeplace.placement.providers import UNLIMITED, Inventory
from kubeplace.placement.requests import Ask, Match


@dataclass(frozen=True, slots=True)
class Rejection:
    """`curable` says that the request would fit if the host's consumers left."""

    curable: bool = field(default=False, kw_only=True)

    @property
    def kind(self) -> Hashable:
        """Equal for rejections that differ only in how near they came."""
        return self

    @property
    def nearness(self) -> int:
        """Of one kind of rejection, the highest is the nearest miss."""
        return 0


@dataclass(frozen=True, slots=True)
class NoProvider(Rejection):
    def __str__(self) -> str:
        return "No ResourceProvider for this node yet: the kubeplace operator makes one"


@dataclass(frozen=True, slots=True)
class NoInventory(Rejection):
    ask: Ask
    asked_as: str = ""

    def __str__(self) -> str:
        resource_class = self.ask.resource_class
        if resource_class == GPU_MEMORY:
            return f"No GPU of known memory on the node: the pod asks for {words.asked(self.ask)}"
        name = words.class_name(resource_class, self.asked_as)
        return f"No {name} on the node"


@dataclass(frozen=True, slots=True)
class WrongTraits(Rejection):
    """No provider of the class has these traits. Without a class: no provider at all."""

    resource_class: str | None
    wanted: Match
    asked_as: str = ""

    def __str__(self) -> str:
        if self.wanted == Match.of(forbidden=[DISABLED]) and self.resource_class in CARD_CLASSES:
            return "No card for it is in service: `kubectl describe rp` says why"
        which = f"provider of {words.class_name(self.resource_class)}" if self.resource_class else "provider"
        if self.resource_class in CARD_CLASSES:
            which = "FPGA" if self.resource_class == FPGA else "GPU"
        written = Match(self.wanted.required, self.wanted.forbidden - {DISABLED})
        if self.asked_as or not written:
            return f"No {which} is {words.qualities(self.wanted, self.asked_as)}"
        in_service = " in service" if DISABLED in self.wanted.forbidden else ""
        return f"No {which}{in_service} with the traits: {words.as_written(written)}"


@dataclass(frozen=True, slots=True)
class WrongRoot(Rejection):
    wanted: Match

    def __str__(self) -> str:
        if DISABLED in self.wanted.forbidden:
            return "The node is out of service: `kubectl describe rp` says why"
        return f"Host without the traits: {words.as_written(self.wanted)}"


@dataclass(frozen=True, slots=True)
class WrongAggregates(Rejection):
    wanted: Match

    def __str__(self) -> str:
        return f"No fitting provider in the aggregates: {words.as_written(self.wanted)}"


@dataclass(frozen=True, slots=True)
class OutsideTree(Rejection):
    provider: str

    def __str__(self) -> str:
        return f"No fitting provider in the tree of {self.provider}"


@dataclass(frozen=True, slots=True)
class WrongUnits(Rejection):
    resource_class: str
    wanted: Amount
    inventory: Inventory

    @property
    def kind(self) -> Hashable:
        return WrongUnits, self.resource_class, self.wanted

    def __str__(self) -> str:
        name, rules = self.resource_class, self.inventory
        most = "" if rules.max_unit == UNLIMITED else f" to {words.size(name, rules.max_unit)}"
        return (
            f"Amount not allowed: the pod asks for {words.amount_of(name, self.wanted)}, and the Inventory "
            f"gives from {words.size(name, rules.min_unit)}{most} "
            f"in steps of {words.size(name, rules.step_size)}"
        )


@dataclass(frozen=True, slots=True)
class Insufficient(Rejection):
    """No single provider has this much left, even if the host's sum would do."""

    resource_class: str
    wanted: Amount
    largest_free: Amount
    asked_as: str = ""

    @property
    def kind(self) -> Hashable:
        return Insufficient, self.resource_class, self.wanted, self.curable

    @property
    def nearness(self) -> int:
        return self.largest_free

    def __str__(self) -> str:
        name = self.resource_class
        where = f"on one {words.holder(name)}"
        if name in (PGPU, FPGA) and self.wanted <= ONE:
            where = "whole card" if self.wanted == ONE else "of one card"
        limit = "the most free is" if self.curable else "the largest holds"
        return (
            f"Not enough {words.class_name(name, self.asked_as)}: the pod asks for "
            f"{words.size(name, self.wanted)} {where}, "
            f"and {limit} {words.size_beside(name, self.largest_free, self.wanted)}"
        )


@dataclass(frozen=True, slots=True)
class NoCompute(Rejection):
    """The request is for memory alone, and each card that has it free has no compute left to run on."""

    def __str__(self) -> str:
        return "The cards with that much memory free are held whole, or have all their compute promised"


@dataclass(frozen=True, slots=True)
class NoSlots(Rejection):
    """The cards have room, but the kubelet would refuse the pod: it counts each mention of `resource`."""

    resource: str
    wanted: int
    free: int

    @property
    def kind(self) -> Hashable:
        return NoSlots, self.resource, self.wanted, self.curable

    @property
    def nearness(self) -> int:
        return self.free

    def __str__(self) -> str:
        limit = "the most free is" if self.curable else "the most that a node advertises is"
        if self.resource.startswith("kubeplace.io/"):
            unit = "Mi" if self.resource.endswith("memory") else ""
            return (
                f"Not enough {self.resource} at the kubelet, which counts the sum that its Node lists: "
                f"the pod names {self.wanted}{unit}, and {limit} {self.free}{unit}"
            )
        return (
            f"Not enough {self.resource} at the kubelet, which counts it even for a share: the pod names "
            f"{self.wanted}, and {limit} {self.free}. Ask by kubeplace.io/ names, or raise "
            "kubeplace.io/slots-per-card"
        )


@dataclass(frozen=True, slots=True)
class TooFew(Rejection):
    """Groups that need distinct providers outnumber the providers that could serve them."""

    ask: Ask
    wanted: int
    found: int
    asked_as: str = ""

    @property
    def kind(self) -> Hashable:
        return TooFew, self.ask, self.wanted, self.curable

    @property
    def nearness(self) -> int:
        return self.found

    def __str__(self) -> str:
        name = self.ask.resource_class
        if self.ask.is_whole_card:
            limit = "the most free is" if self.curable else "the most that a node has is"
            return (
                f"Not enough {words.class_name(name, self.asked_as)}: the pod asks for {self.wanted} "
                f"on one node, and {limit} {self.found}"
            )
        noun = "card" if name in CARD_CLASSES else "provider"
        limit = "with that free" if self.curable else "that could serve"
        return (
            f"Too few {noun}s: the pod asks for {self.wanted} with {words.asked(self.ask)} each, "
            f"and a node has at most {self.found} {limit}"
        )


@dataclass(frozen=True, slots=True)
class InsufficientSum(Rejection):
    """Each group fits alone, but they add up to more than their providers can give."""

    resource_class: str
    wanted: Amount
    free: Amount

    @property
    def kind(self) -> Hashable:
        return InsufficientSum, self.resource_class, self.wanted, self.curable

    @property
    def nearness(self) -> int:
        return self.free

    def __str__(self) -> str:
        name = self.resource_class
        limit = "the most free is" if self.curable else "the most that a node has is"
        return (
            f"Not enough {words.class_name(name)}: the pod asks for {words.size(name, self.wanted)} "
            f"in all on one node, and {limit} {words.size_beside(name, self.free, self.wanted)}"
        )


@dataclass(frozen=True, slots=True)
class NoCombination(Rejection):
    groups: int

    def __str__(self) -> str:
        return (
            f"No combination: each of the {self.groups} parts of the pod's request fits alone, but not all "
            "together on one node's cards and other providers"
        )


@dataclass(frozen=True, slots=True)
class Unlinked(Rejection):
    cards: int
    prefixes: tuple[str, ...]

    def __str__(self) -> str:
        ways = dict(
            zip(LINKS, ("joined by NVLink", "under one PCIe switch", "on one NUMA node"), strict=True)
        )
        how = " and ".join(ways.get(prefix, prefix) for prefix in self.prefixes)
        return f"No {self.cards} {'free' if self.curable else 'such'} cards are known to be {how}"


@dataclass(frozen=True, slots=True)
class TooComplex(Rejection):
    groups: int

    def __str__(self) -> str:
        return f"Search limit reached: the {self.groups} parts of the request combine in too many ways"
