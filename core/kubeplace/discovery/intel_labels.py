"""Intel's GPUs from a Node's resources and the labels of Intel's feature rules."""

import re

from kubeplace.api.reports import Card
from kubeplace.discovery.node_facts import NodeFacts, alike

_RESOURCES = "gpu.intel.com/i915", "gpu.intel.com/xe"
_CLASS_COUNT = re.compile(r"gpu\.intel\.com/device-id\.([0-9a-f]{4})-[0-9a-f]{4}\.count")


def intel_cards(node: NodeFacts) -> list[Card]:
    total = sum(map(node.offered, _RESOURCES))
    if not total:
        return []
    # Such a label is named after one device, and counts all of its PCI class.
    matches = filter(None, map(_CLASS_COUNT.fullmatch, node.labels))
    by_class = {match[1]: node.whole(match[0]) or 0 for match in matches}
    count = node.whole("gpu.intel.com/device.count") or sum(by_class.values()) or total
    replicas = 1 if total % count else total // count
    model = node.text("gpu.intel.com/product")
    fields = {"kind": "GPU", "vendor": "intel", "model": model, "replicas": replicas}
    cards = []
    for name in _RESOURCES:
        cards += alike(node.offered(name) // replicas, **fields, resources=[name])
    return cards
