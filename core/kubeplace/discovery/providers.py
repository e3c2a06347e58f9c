"""From cards to the manifests of their providers and inventories."""

import re
from dataclasses import dataclass, field
from fractions import Fraction

from kubeplace.api import names
from kubeplace.api.models import (
    accepts_trait,
    capability_trait,
    compute_slices,
    function_trait,
    has_unified_memory,
    model_trait,
    model_traits,
    shell_trait,
)
from kubeplace.api.names import Json, derived, inventory_name
from kubeplace.api.reports import Card, Slice, Unit, card_name, slice_name
from kubeplace.api.schema import MAX_ENTRIES
from kubeplace.discovery.enforcement import enforcements_of
from kubeplace.discovery.links import link_traits
from kubeplace.discovery.offers import Offer, place
from kubeplace.discovery.vgpu import Vgpu, vgpu_of
from kubeplace.placement.amounts import ONE, Amount, to_json
from kubeplace.placement.errors import InputError
from kubeplace.placement.names import (
    DISABLED,
    ENFORCED_BY,
    FPGA,
    GPU_MEMORY,
    PGPU,
    SLICE,
    UNIFIED_MEMORY,
    custom,
)

FINE = {"minUnit": "1m", "stepSize": "1m"}
# The first number of `3g.40gb` or `1c.3g.40gb` counts compute slices.
_MIG_PROFILE = re.compile(r"([1-7])[cg]\.")


@dataclass(frozen=True, slots=True)
class Trouble:
    """The reason and message of a provider's condition. An `alarm` is worth an event."""

    reason: str
    message: str
    alarm: bool = True
    # Whether the provider is Ready all the same.
    serves: bool = False


@dataclass(slots=True)
class Branches:
    """All that is below a node's root."""

    inventories: list[Json] = field(default_factory=list)
    providers: list[Json] = field(default_factory=list)
    troubles: dict[str, Trouble] = field(default_factory=dict)


def provider(name: str, spec: Json, traits: set[str]) -> Json:
    if len(traits) > MAX_ENTRIES:
        raise InputError(f"{name} would have more than the limit of {MAX_ENTRIES} traits")
    return _manifest("ResourceProvider", name, spec | ({"traits": sorted(traits)} if traits else {}))


def inventory(owner: str, resource_class: str, total: Amount, rules: Json) -> Json:
    spec = {"provider": owner, "resourceClass": resource_class, "total": to_json(total)}
    return _manifest("Inventory", inventory_name(owner, resource_class), spec | rules)


def _manifest(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def branches(node: str, offer: Offer, *, evicts_over_share: bool = False) -> Branches:
    """Return the providers and inventories of the node's NUMA nodes, cards and slices."""
    found = Branches()
    sockets = sorted({card.numa_node for card in offer.cards if card.numa_node is not None})
    parents: dict[int | None, str] = {number: derived(f"{node}.numa-{number}") for number in sockets}
    found.providers += [provider(name, {"parent": node}, set()) for name in parents.values()]
    links = iter(link_traits([card for card in offer.cards if not card.partitioned]))

    def add(name: str, parent: str, card: Card, unit: Unit, traits: set[str]) -> None:
        serves = unit is not card or not card.partitioned
        at = place(card, unit)
        inventories = _inventories(name, card, unit) if serves else []
        counted = any(part["spec"]["resourceClass"] == GPU_MEMORY for part in inventories)
        device = {"kind": card.kind, "id": unit.id, "index": unit.index, "model": unit.model}
        device["memoryMib"] = None if counted else unit.memory_mib
        device["partOfCard"] = _part_of_card(card, unit) if SLICE in traits else None
        problem = unit.problem or card.problem
        if problem:
            found.troubles[name] = Trouble("Unhealthy", problem, alarm=bool(unit.problem))
        elif at in offer.withheld:
            found.troubles[name] = Trouble("Disabled", offer.withheld[at], alarm=at in offer.failed)
        traits |= {DISABLED} if name in found.troubles else set()
        traits |= set(map(custom, unit.resources)) if serves else set()
        traits |= {ENFORCED_BY[one] for one in enforcements_of(card, unit, evicts=evicts_over_share)}
        traits |= {capability_trait(card.compute_capability)} if card.compute_capability else set()
        device = {key: value for key, value in device.items() if value is not None}
        found.inventories += inventories
        found.providers.append(provider(name, {"parent": parent, "device": device}, traits))

    for card in offer.cards:
        name = card_name(node, card)
        traits = _own_traits(card) | (set() if card.partitioned else next(links))
        parent, vgpu = parents.get(card.numa_node, node), _vgpu(card)
        if vgpu and vgpu.part != 1 and not card.partitioned:
            # It is a slice of a board that the node cannot see. It keeps a card's name, as the agent has it.
            board = {
                "parent": parent,
                "device": {"kind": card.kind, "index": card.index, "model": vgpu.board},
            }
            parent = derived(f"{name}.board")
            found.providers.append(provider(parent, board, set()))
            traits.add(SLICE)
        add(name, parent, card, card, traits)
        for part in card.slices:
            models = [model_trait(part.model)] if part.model else []
            add(slice_name(node, card, part), name, card, part, {SLICE, *models})
    return found


def _vgpu(card: Card) -> Vgpu | None:
    return vgpu_of(card.model) if card.vendor == "nvidia" else None


def _own_traits(card: Card) -> set[str]:
    vgpu = _vgpu(card)
    if vgpu:
        own = {model_trait(card.model or ""), model_trait(vgpu.name)}
        # Only a profile that has all of a board answers to the board's model.
        return own | model_traits(card.model or "") | {model_trait(vgpu.board)} if vgpu.part == 1 else own
    if card.kind == "GPU":
        models = set(model_traits(card.model)) if card.model else set()
        return models | ({UNIFIED_MEMORY} if has_unified_memory(card.model or "") else set())
    traits = {*map(function_trait, card.functions), *map(accepts_trait, card.accepts)}
    return traits | ({shell_trait(card.shell)} if card.shell else set())


def _part_of_card(card: Card, part: Unit) -> str | None:
    """Return the larger of a MIG instance's parts of its card's compute and memory, as far as they are known.

    A vGPU goes by its name, and Intel's virtual functions by their memory. Equal parts, such as AMD's, need
    no saying.
    """
    vgpu = _vgpu(card)
    if not isinstance(part, Slice):
        return str(vgpu.part) if vgpu and vgpu.part else None
    parts = list(filter(None, [mig_compute(part.profile or "", card.model or "")]))
    if card.vendor == "nvidia" and part.memory_mib and card.memory_mib:
        parts.append(Fraction(part.memory_mib, card.memory_mib) * ((vgpu and vgpu.part) or 1))
    if card.vendor == "intel" and part.memory_mib:
        sizes = [other.memory_mib or 0 for other in card.slices]
        if all(sizes) and len(set(sizes)) > 1:
            parts.append(Fraction(part.memory_mib, sum(sizes)))
    return str(min(max(parts), 1)) if parts else None


def mig_compute(profile: str, model: str) -> Fraction | None:
    """Return a MIG profile's part of its card's compute, or None for what is no such profile."""
    match = _MIG_PROFILE.match(profile)
    return Fraction(int(match[1]), compute_slices(model)) if match else None


def _inventories(name: str, card: Card, unit: Unit) -> list[Json]:
    ratio = {"allocationRatio": str(unit.replicas)} if unit.replicas > 1 else {}
    if card.kind == "FPGA":
        return [inventory(name, FPGA, ONE, ratio)]
    compute = inventory(name, PGPU, ONE, FINE | ratio)
    # No time slice has a card's memory to itself.
    if ratio or not unit.memory_mib:
        return [compute]
    taken = (unit.reserved_mib or 0) + ((unit is card and card.foreign_mib) or 0)
    reserved = {"reserved": min(taken, unit.memory_mib)} if taken else {}
    # Memory first: a card that showed only its PGPU would give out shares without their memory.
    return [inventory(name, GPU_MEMORY, unit.memory_mib * ONE, reserved), compute]
