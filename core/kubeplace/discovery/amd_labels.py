"""AMD's GPUs from a Node's resources and the labels of AMD's labeller."""

import re
from math import ceil

from kubeplace.api.reports import Card, Slice
from kubeplace.discovery.node_facts import NodeFacts, alike, dealt
from kubeplace.discovery.values import bounded
from kubeplace.placement.errors import InputError, quote

AMD_GPU = "amd.com/gpu"

_PARTITIONED = re.compile(r"amd\.com/[a-z]px_nps\d+")
_PARTITIONS = {"dpx": 2, "tpx": 3, "qpx": 4, "cpx": 8}


def amd_cards(node: NodeFacts) -> list[Card]:
    ours = (name for name in node.resources() if name == AMD_GPU or _PARTITIONED.fullmatch(name))
    resources = list(filter(node.offered, ours))
    if not resources:
        return []
    _, instance_model, instance_memory = node.instance_type("amd")
    model = _label(node, "product-name") or instance_model
    memory = _memory_mib(node) or instance_memory
    cards = []
    for resource in resources:
        cards += _cards(node, resource, model, memory)
        bounded(len(cards))
    return sorted(cards, key=lambda card: card.partitioned)


def _cards(node: NodeFacts, resource: str, model: str | None, memory: int | None) -> list[Card]:
    count = bounded(node.offered(resource))
    fields = {"kind": "GPU", "vendor": "amd", "model": model, "memory_mib": memory}
    # Where all cards are cut alike, the plain name may count partitions.
    profile: str | None = resource.partition("/")[2]
    if resource == AMD_GPU:
        profile = node.text("amd.com/compute-memory-partition")
    per_card = _PARTITIONS.get((profile or "")[:3])
    if not per_card:
        return alike(count, **fields, resources=[resource])
    part = Slice(index=0, profile=profile, model=model and f"{model} {profile}", resources=[resource])
    return dealt(alike(ceil(count / per_card), **fields), [part] * count)


def _label(node: NodeFacts, name: str) -> str | None:
    """Return the value of the label `amd.com/gpu.NAME`, or of the older `amd.com/gpu.NAME.VALUE`.

    Several values give None, since the labels do not say which card has which.
    """
    stems = f"amd.com/gpu.{name}", f"beta.amd.com/gpu.{name}"
    values = {key[len(stem) + 1 :] for key in node.labels for stem in stems if key.startswith(stem + ".")}
    return node.text(stems[0]) or (values.pop() if len(values) == 1 else None)


def _memory_mib(node: NodeFacts) -> int | None:
    text = _label(node, "vram")
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,5}G", text):
        raise InputError(f"label amd.com/gpu.vram: {quote(text)} must be a number of GiB, such as 192G")
    return int(text[:-1]) * 1024 or None
