"""NVIDIA's cards from a Node's resources and the labels of GPU Feature Discovery, GKE or Karpenter."""

import re
from collections import defaultdict
from collections.abc import Sequence
from math import ceil
from typing import TypeVar

from kubeplace.api import names
from kubeplace.api.names import NVIDIA_GPU
from kubeplace.api.reports import Card, Slice
from kubeplace.discovery.node_facts import NodeFacts, alike, dealt
from kubeplace.discovery.nvidia import MIG_PREFIX, SHARED, mig_resource, with_profile
from kubeplace.discovery.values import MIB, bounded

MIG_STRATEGY = "nvidia.com/mig.strategy"
INVALID = "-MIG-INVALID"

_GKE_MODEL = "cloud.google.com/gke-accelerator"
_GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
_GKE_PROFILE = "cloud.google.com/gke-gpu-partition-size"
# The compute slices of one card, which the `3g` of a profile's name counts.
_COMPUTE_SLICES = 7

_Unit = TypeVar("_Unit", Card, Slice)


def nvidia_cards(node: NodeFacts) -> list[Card]:
    product = (node.text(names.GPU_PRODUCT_LABEL) or "").removesuffix("-SHARED")
    if product.endswith(INVALID):
        return []
    instance_count, instance_model, instance_memory = node.instance_type("nvidia")
    model, _, profile = product.partition("-MIG-")
    model = model or node.text(_GKE_MODEL) or instance_model or ""
    profile = profile or node.text(_GKE_PROFILE) or ""
    count = node.whole(names.GPU_COUNT_LABEL)
    memory = _mib(node, names.GPU_MEMORY_LABEL)
    stated = node.whole(names.GPU_REPLICAS_LABEL)
    replicas = stated or node.whole(_GKE_CLIENTS) or 1
    if instance_count and stated is None and node.offered(NVIDIA_GPU) % instance_count == 0 and not profile:
        replicas = node.offered(NVIDIA_GPU) // instance_count or 1
    major, minor = (node.whole(f"nvidia.com/gpu.compute.{part}") for part in ("major", "minor"))
    fields = {"kind": "GPU", "vendor": "nvidia", "model": model or None}
    fields["compute_capability"] = f"{major}.{minor or 0}" if major else None

    if profile:
        # Under the single strategy, the labels of a GPU describe a slice.
        part = with_profile(Slice(index=0, memory_mib=memory), model, profile)
        slices = _as_offered(node, part, NVIDIA_GPU, replicas, count)
        return dealt(alike(_fewest_cards(slices), **fields), slices)

    count = instance_count if count is None else count
    card = alike(1, **fields, memory_mib=memory or instance_memory or None)[0]
    slices = _mixed_slices(node, model)
    if not slices:
        return _as_offered(node, card, NVIDIA_GPU, replicas, count)
    whole = _as_offered(node, card, NVIDIA_GPU, replicas, None)
    partitioned = _fewest_cards(slices)
    if count is not None:
        room = 0 if stated == 0 else max(bounded(count) - partitioned, 0)
        whole = whole[:room] or _as_offered(node, card, NVIDIA_GPU, replicas, room)[:room]
        partitioned = max(partitioned, count - len(whole))
    elif len(whole) == partitioned:
        # A plugin can go on offering the very cards that were cut up.
        whole = []
    return whole + dealt([card] * partitioned, slices)


def _mib(node: NodeFacts, label: str) -> int | None:
    memory = node.whole(label) or 0
    # One release of the labeller wrote bytes.
    return (memory // MIB if memory >= MIB else memory) or None


def _as_offered(
    node: NodeFacts, unit: _Unit, resource: str, replicas: int, labelled: int | None
) -> list[_Unit]:
    """Return a copy of `unit` for each physical card or slice behind the resource.

    If time slices are offered as `RESOURCE.shared`, the plain name counts whole cards.
    """

    def copies(count: int, name: str, times: int) -> list[_Unit]:
        fields = unit.model_dump() | {"resources": [name], "replicas": times}
        return [unit.model_validate(fields)] * count if bounded(count) > 0 else []

    shared = ceil(node.offered(resource + SHARED) / replicas)
    plain = ceil(node.offered(resource) / (1 if shared else replicas))
    if node.managed:
        return copies(plain + shared if labelled is None else labelled, resource, 1)
    if shared:
        shared = max(shared, (labelled or 0) - plain)
        return copies(plain, resource, 1) + copies(shared, resource + SHARED, replicas)
    return copies(max(plain, labelled or 0), resource, replicas)


def _mixed_slices(node: NodeFacts, model: str) -> list[Slice]:
    """Return the slices of the mixed MIG strategy, the largest first.

    A label may spell a profile's memory otherwise than its resource does, so those are paired by size.
    """
    offered = {
        name.removeprefix(MIG_PREFIX).removesuffix(SHARED)
        for name in node.resources()
        if name.startswith(MIG_PREFIX) and node.offered(name)
    }
    labelled = {
        key.removeprefix(MIG_PREFIX).removesuffix(".count")
        for key in node.labels
        if key.startswith(MIG_PREFIX) and key.endswith(".count")
    }
    spelling = {}
    unmatched = labelled - offered
    by_size = defaultdict(list)
    for profile in unmatched:
        by_size[_size(profile)].append(profile)
    for profile in sorted(offered - labelled):
        same = by_size[_size(profile)]
        if len(same) == 1:
            spelling[profile] = same.pop()
            unmatched.remove(spelling[profile])
    slices = []
    for profile in sorted(offered | unmatched, key=lambda profile: (-_size(profile), profile)):
        stem = MIG_PREFIX + spelling.get(profile, profile)
        part = with_profile(Slice(index=0, memory_mib=_mib(node, f"{stem}.memory")), model, profile)
        replicas = node.whole(f"{stem}.replicas") or 1
        slices += _as_offered(node, part, mig_resource(profile), replicas, node.whole(f"{stem}.count"))
        bounded(len(slices))
    return slices


def _size(profile: str) -> int:
    match = re.match(r"([1-7])[cg]\.", profile)
    return int(match[1]) if match else 1


def _fewest_cards(slices: Sequence[Slice]) -> int:
    free: list[int] = []
    for size in (_size(part.profile or "") for part in slices):
        fitting = next((card for card, room in enumerate(free) if room >= size), None)
        if fitting is None:
            free.append(_COMPUTE_SLICES - size)
        else:
            free[fitting] -= size
    return len(free)
