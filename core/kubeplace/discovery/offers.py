"""By which resource names a node's cards can really be had, and which of them cannot be had at all."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from kubeplace.api.names import NVIDIA_GPU, is_vendor_card
from kubeplace.api.reports import Card, Slice, Unit
from kubeplace.discovery.amd_labels import AMD_GPU
from kubeplace.discovery.node_facts import NodeFacts
from kubeplace.discovery.nvidia import MIG_PREFIX, SHARED, mig_resource
from kubeplace.discovery.nvidia_labels import MIG_STRATEGY
from kubeplace.discovery.precedence import Family, family

# The kind and index of a card, and the index of a slice or None.
Place = tuple[str, int, int | None]

_Unit = TypeVar("_Unit", bound=Unit)


@dataclass(slots=True)
class Offer:
    cards: list[Card]
    # Why a card or slice that is not known to be unhealthy takes no claims.
    withheld: dict[Place, str] = field(default_factory=dict)
    # Those of them that stand for one that the vendor's plugin has found unhealthy.
    failed: set[Place] = field(default_factory=set)
    # The names that the kubelet would refuse pods for.
    lingering: set[str] = field(default_factory=set)


def place(card: Card, unit: Unit) -> Place:
    return card.kind, card.index, None if unit is card else unit.index


def serving(card: Card) -> Sequence[Unit]:
    return card.slices if card.partitioned else [card]


def by_the_agent(node: NodeFacts, cards: Sequence[Card], reported: set[Family] | None) -> Offer:
    """`reported` is what the agent has found, or None without a report."""
    offer, single = Offer([]), node.labels.get(MIG_STRATEGY) == "single"

    def names_of(card: Card, unit: Unit) -> tuple[list[str], int]:
        names = list(unit.resources)
        if isinstance(unit, Slice) and card.vendor == "nvidia":
            names += [mig_resource(unit.profile)] if unit.profile else []
            names += [NVIDIA_GPU] if single else []
        if reported is not None and family(card) not in reported:
            offer.withheld[place(card, unit)] = "the node's agent has not found it"
        elif reported is not None:
            offer.lingering |= {name for name in names if name in node.allocatable and is_vendor_card(name)}
        return sorted(set(names) - offer.lingering), 1

    offer.cards = [_renamed(card, names_of) for card in cards]
    return offer


def by_the_plugin(
    node: NodeFacts, cards: Sequence[Card], from_node: Sequence[Card], by_dra: set[str]
) -> Offer:
    """The kubelet says how many are out of order, not which: the last ones stand for those not known.

    `from_node` is what the labels say, which have the replicas. `by_dra` has the vendors with a DRA driver.
    """
    offer, taken = Offer([]), Counter[str]()
    replicas = {
        name: unit.replicas for card in from_node for unit in serving(card) for name in unit.resources
    }
    strategy = node.labels.get(MIG_STRATEGY)
    single = strategy == "single" or (
        strategy is None
        and all(card.partitioned for card in cards if card.vendor == "nvidia")
        and not any(name.startswith(MIG_PREFIX) and node.offered(name) for name in node.resources())
    )

    def names_of(card: Card, unit: Unit) -> tuple[list[str], int]:
        possible = _possible(card, unit, from_node, single=single)
        listed = [name for name in possible if node.offered(name)] or list(filter(node.lists, possible))
        if not listed and card.kind == "GPU" and card.vendor in by_dra:
            return [], 1
        free = [name for name in listed if taken[name] < node.usable(name) // replicas.get(name, 1)]
        chosen = (free or listed or unit.resources)[:1]
        sick = card.problem or unit.problem
        if free or sick:
            taken.update([] if sick else chosen)
        elif chosen and (usable := node.usable(chosen[0])) < (offered := node.offered(chosen[0])):
            offer.failed.add(place(card, unit))
            offer.withheld[place(card, unit)] = (
                f"the device plugin has {usable} healthy of {offered} {chosen[0]}, and does not say which"
            )
        else:
            offer.withheld[place(card, unit)] = "no device plugin offers it"
        return chosen, replicas.get(chosen[0], 1) if chosen else 1

    offer.cards = [_renamed(card, names_of) for card in cards]
    return offer


def _possible(card: Card, unit: Unit, from_node: Sequence[Card], *, single: bool) -> list[str]:
    names = list(unit.resources)
    if card.vendor == "nvidia":
        names += [NVIDIA_GPU] if single and unit is not card else []
        names += [name + SHARED for name in names if not name.endswith(SHARED)]
    elif family(card) == ("GPU", "amd"):
        names.append(AMD_GPU)
    elif card.kind == "FPGA" and card.id and card.shell:
        same = (
            other
            for other in from_node
            if other.shell == card.shell and {*other.functions} <= {*card.functions}
        )
        names += [name for other in same for name in other.resources]
    return names


def _renamed(card: Card, names_of: Callable[[Card, Unit], tuple[list[str], int]]) -> Card:
    def renamed(unit: _Unit) -> _Unit:
        names, replicas = names_of(card, unit)
        if (names, replicas) == (unit.resources, unit.replicas):
            return unit
        return unit.model_copy(update={"resources": names, "replicas": replicas})

    if card.partitioned:
        return card.model_copy(update={"slices": list(map(renamed, card.slices))})
    return renamed(card)
