"""From a Node's allocatable and labels to its providers and inventories."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from kubeplace.api import names
from kubeplace.api.models import model_traits
from kubeplace.api.names import Json, derived, inventory_name
from kubeplace.api.native import MIB, read_quantity, thousandths, to_classes
from kubeplace.placement.amounts import ONE, Amount, to_json
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.names import DISABLED, FPGA, GPU_MEMORY, MANAGED, PGPU, custom

MAX_CARDS = 1024


@dataclass(frozen=True, slots=True)
class NodeReading:
    """`manifests` has inventories first and the root last, so a tree that is written in order appears whole.

    With a `problem`, the cards could not be read and the manifests cover the root alone.
    """

    manifests: list[Json]
    problem: str = ""


@dataclass(frozen=True, slots=True)
class _Batch:
    """The cards that one resource name stands for."""

    kind: str
    resource: str
    count: int
    usable: int
    model: str | None = None
    memory: Amount = 0


def read_node(node: Mapping[str, Json]) -> NodeReading:
    """The kubelet says how many cards are out of order, not which: the last ones stand for them."""
    name, labels = node["metadata"]["name"], node["metadata"].get("labels") or {}
    status = node.get("status") or {}
    capacity = status.get("capacity") or {}
    allocatable = status.get("allocatable") or capacity
    mode = labels.get(names.DEVICES, "vendor")
    root = _provider(name, {"nodeName": name}, {MANAGED} if mode == "managed" else set())
    native = [
        _inventory(name, resource_class, total, fine=True)
        for resource_class, total in to_classes(thousandths(allocatable)).items()
    ]
    try:
        if mode not in ("vendor", "managed"):
            raise InputError(f"label {names.DEVICES}: {quote(mode)} must be vendor or managed")
        batches = _batches(labels, capacity, allocatable, managed=mode == "managed")
    except InputError as error:
        return NodeReading([*native, root], str(error))

    inventories, providers = [], []
    next_index = {"GPU": 0, "FPGA": 0}
    for batch in batches:
        indexes = range(next_index[batch.kind], next_index[batch.kind] + batch.count)
        next_index[batch.kind] += batch.count
        for index in indexes:
            card, usable = (
                derived(f"{name}.{batch.kind.lower()}-{index}"),
                index - indexes.start < batch.usable,
            )
            device = {"kind": batch.kind, "index": index} | ({"model": batch.model} if batch.model else {})
            traits = {custom(batch.resource)} | (set() if usable else {DISABLED})
            if batch.kind == "FPGA":
                inventories.append(_inventory(card, FPGA, ONE))
            else:
                traits |= model_traits(batch.model) if batch.model else set()
                # Memory first: a card that showed only its PGPU would give out shares without their memory.
                inventories += [_inventory(card, GPU_MEMORY, batch.memory)] if batch.memory else []
                inventories.append(_inventory(card, PGPU, ONE, fine=True))
            providers.append(_provider(card, {"parent": name, "device": device}, traits))
    return NodeReading([*native, *inventories, *providers, root])


def _batches(labels: Json, capacity: Json, allocatable: Json, *, managed: bool) -> list[_Batch]:
    def advertised(resource: str) -> tuple[int, int]:
        usable = _count(resource, allocatable.get(resource, 0))
        return max(_count(resource, capacity.get(resource, 0)), usable), usable

    batches = [_nvidia(labels, *advertised(names.NVIDIA_GPU), managed=managed)]
    batches += [
        _Batch("GPU", name, *advertised(name)) for name in names.VENDOR_GPUS if name != names.NVIDIA_GPU
    ]
    batches += [
        _Batch("FPGA", name, *advertised(name), model=name.partition("/")[2])
        for name in sorted({*capacity, *allocatable})
        if names.is_vendor_fpga(name)
    ]
    if managed:
        # With the vendor's plugin off, its resource lingers with nothing allocatable: that is no failure.
        batches = [
            _Batch(b.kind, b.resource, b.count, b.usable or b.count, b.model, b.memory) for b in batches
        ]
        for kind, resource in (("GPU", names.GPU), ("FPGA", names.FPGA)):
            if not any(batch.count for batch in batches if batch.kind == kind):
                batches.append(_Batch(kind, resource, *advertised(resource)))
    if (total := sum(batch.count for batch in batches)) > MAX_CARDS:
        raise InputError(f"{total} cards are more than the limit of {MAX_CARDS} on one node")
    return batches


def _nvidia(labels: Json, count: int, usable: int, *, managed: bool) -> _Batch:
    labelled, memory = _number(labels, names.GPU_COUNT_LABEL), _number(labels, names.GPU_MEMORY_LABEL) or 0
    replicas = max(_number(labels, names.GPU_REPLICAS_LABEL) or 1, 1)
    # One release of NVIDIA's labeller wrote bytes.
    memory = memory // MIB if memory >= MIB else memory
    if managed:
        count = usable = count // replicas if labelled is None else labelled
    else:
        count = max(count, labelled or 0)
        # The plugin hands out time slices, and no slice has a card's memory to itself.
        memory = memory if replicas == 1 else 0
    return _Batch(
        "GPU", names.NVIDIA_GPU, count, usable, labels.get(names.GPU_PRODUCT_LABEL) or None, memory * ONE
    )


def _number(labels: Json, key: str) -> int | None:
    if key not in labels:
        return None
    if not re.fullmatch(r"[0-9]{1,15}", str(labels[key])):
        raise InputError(f"label {key}: {quote(labels[key])} must be a whole number")
    return int(labels[key])


def _count(resource: str, value: object) -> int:
    return int(read_quantity(resource, value))


def _manifest(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _provider(name: str, spec: Json, traits: set[str]) -> Json:
    return _manifest("ResourceProvider", name, spec | ({"traits": sorted(traits)} if traits else {}))


def _inventory(provider: str, resource_class: str, total: Amount, *, fine: bool = False) -> Json:
    spec = {"provider": provider, "resourceClass": resource_class, "total": to_json(total)}
    units = {"minUnit": "1m", "stepSize": "1m"} if fine else {}
    return _manifest("Inventory", inventory_name(provider, resource_class), spec | units)
