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
    by_class = {
        match[1]: node.whole(key) or 0 for key in node.labels if (match := _CLASS_COUNT.fullmatch(key))
    }
    count = node.whole("gpu.intel.com/device.count") or sum(by_class.values()) or total
    replicas = 1 if total % count else total // count
    model = node.text("gpu.intel.com/product")
    return [
        card
        for name in _RESOURCES
        for card in alike(
            node.offered(name) // replicas,
            kind="GPU",
            vendor="intel",
            model=model,
            resources=[name],
            replicas=replicas,
        )
    ]
