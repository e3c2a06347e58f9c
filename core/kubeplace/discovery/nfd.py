"""Node Feature Discovery's labels, which show that hardware is there but not how much."""

import re

from kubeplace.discovery.node_facts import NodeFacts

_LABEL = re.compile(r"feature\.node\.kubernetes\.io/pci-(?:([0-9a-f]{4})_)?([0-9a-f]{4})\.present")
_VENDORS = {"10de": "nvidia", "1002": "amd", "10ee": "xilinx", "8086": "intel"}


def vendors_present(node: NodeFacts) -> set[str]:
    """Return the vendors whose accelerators the node has. Intel makes much else, so it needs a PCI class."""
    found = set()
    for key, value in node.labels.items():
        match = _LABEL.fullmatch(key)
        if match and str(value).lower() == "true" and match[2] in _VENDORS:
            classes = ("0380", "1200") if match[2] == "8086" else (None, "0300", "0302", "0380", "1200")
            if match[1] in classes:
                found.add(_VENDORS[match[2]])
    return found
