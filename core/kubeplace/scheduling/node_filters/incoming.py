"""The pod that is asked about, as every plugin is given it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from kubeplace.api.names import Json
from kubeplace.scheduling.node_filters.footprints import Footprint
from kubeplace.scheduling.node_filters.objects import ClusterObjects
from kubeplace.scheduling.node_filters.placed import PlacedPods
from kubeplace.scheduling.node_filters.rule import Refusal

# A plugin reads the pod once, and returns this to be run against the pods that are placed at each moment.
Check: TypeAlias = Callable[[], Iterator[Refusal]]


@dataclass(frozen=True)
class Incoming:
    manifest: Json
    footprint: Footprint
    placed: PlacedPods
    objects: ClusterObjects
    # The key of the placed pod that it would replace, or empty.
    predecessor: str = ""
    # The plugins add the names of what they cannot check.
    unchecked: list[str] = field(default_factory=list)
