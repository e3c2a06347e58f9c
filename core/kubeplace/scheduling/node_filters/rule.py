"""Why a filter refuses a node."""

from dataclasses import dataclass
from typing import TypeAlias

from kubeplace.policy.interfaces import Mask

_CURABLE = frozenset(
    {
        "NodePorts",
        "TooManyPods",
        "ResourceInUse",
        "VolumeInUse",
        "VolumeLimit",
        "TopologySpread",
        "PodAntiAffinity",
    }
)


@dataclass(frozen=True)
class Rule:
    """`name` is the kind of rule, and `text` says it of the nodes that it removes."""

    name: str
    text: str

    @property
    def curable(self) -> bool:
        """Whether evicting pods from a node can lift it."""
        return self.name in _CURABLE


# A rule, and the nodes that it refuses.
Refusal: TypeAlias = tuple[Rule, Mask]
