"""The nodes as columns, so that a filter answers for all of them at once."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from kubeplace.api.names import Json
from kubeplace.placement.amounts import MAX_UNITS, parse_quantity
from kubeplace.placement.errors import InputError
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.node_filters.terms import Requirement, Selector, labels_of

# A whole number for each node.
Counts: TypeAlias = NDArray[np.int64]

# The kubelet's default, for a Node in a file that does not say.
_DEFAULT_PODS = 110
_REMEMBERED = 1024

_Value = TypeVar("_Value")


def is_ready(node: Json) -> bool:
    conditions = (node.get("status") or {}).get("conditions") or ()
    return all(condition["status"] == "True" for condition in conditions if condition["type"] == "Ready")


class Domains(NamedTuple):
    """The nodes, grouped by one label. Domain 0 has the nodes without it."""

    of_node: NDArray[np.intp]
    of_value: dict[str, int]

    def sums(self, counts: Counts | Mask) -> NDArray[Any]:
        """Return the sum over each domain's nodes."""
        return np.bincount(self.of_node, counts, len(self.of_value) + 1)

    def around(self, counts: Counts) -> Mask:
        """Return the nodes that share this label's value with a node whose count is above 0."""
        occupied = np.zeros(len(self.of_value) + 1, np.bool_)
        occupied[self.of_node[counts > 0]] = True
        occupied[0] = False
        return occupied[self.of_node]


class NodeTable:
    """Masks and counts are in the order of `manifests`, which must not change."""

    def __init__(self, manifests: Mapping[str, Json]) -> None:
        self.manifests = manifests
        self.position = {name: position for position, name in enumerate(manifests)}
        self._remembered = LRUCache[Hashable, Any](_REMEMBERED)
        self._domains: dict[str, Domains] = {}
        self._allocatable: dict[str, Counts] = {}

    def remember(self, key: Hashable, work_out: Callable[[], _Value]) -> _Value:
        """Return what depends on the nodes and `key` alone. The replicas of a workload ask the same."""
        if key not in self._remembered:
            self._remembered[key] = work_out()
        value: _Value = self._remembered[key]
        return value

    def forget(self) -> None:
        self._remembered.clear()

    def all(self) -> Mask:
        return np.ones(len(self.position), np.bool_)

    def none(self) -> Mask:
        return np.zeros(len(self.position), np.bool_)

    def zeros(self) -> Counts:
        return np.zeros(len(self.position), np.int64)

    def where(self, test: Callable[[Json], object]) -> Mask:
        return np.fromiter(map(test, self.manifests.values()), np.bool_, len(self.position))

    def named(self, names: Iterable[str]) -> Mask:
        mask = self.none()
        mask[[self.position[name] for name in names if name in self.position]] = True
        return mask

    @cached_property
    def label_keys(self) -> set[str]:
        return {key for node in self.manifests.values() for key in labels_of(node)}

    def domains(self, key: str) -> Domains:
        if key not in self.label_keys:
            return Domains(np.zeros(len(self.position), np.intp), {})
        if key not in self._domains:
            of_node, of_value = np.zeros(len(self.position), np.intp), dict[str, int]()
            for position, labels in enumerate(map(labels_of, self.manifests.values())):
                if key in labels:
                    of_node[position] = of_value.setdefault(str(labels[key]), len(of_value) + 1)
            self._domains[key] = Domains(of_node, of_value)
        return self._domains[key]

    def labelled(self, key: str, values: Iterable[str] | None = None) -> Mask:
        """Return the nodes whose label has one of these values, or any value if they are None."""
        of_node, of_value = self.domains(key)
        if values is None:
            return of_node > 0
        wanted = np.zeros(len(of_value) + 1, np.bool_)
        wanted[[of_value[value] for value in values if value in of_value]] = True
        return wanted[of_node]

    def meeting(self, requirement: Requirement) -> Mask:
        found = self.labelled(requirement.key, requirement.values)
        return ~found if requirement.negated else found

    def selected(self, selector: Selector) -> Mask:
        mask = self.none() if selector is None else self.all()
        for requirement in selector or ():
            mask &= self.meeting(requirement)
        return mask

    @cached_property
    def _resources(self) -> set[str]:
        return {name for node in self.manifests.values() for name in _allocatable_of(node)} | {"pods"}

    def allocatable(self, resource: str) -> Counts:
        """Return how much each node has. An amount that cannot be read is none."""
        if resource not in self._resources:
            return self.zeros()
        if resource not in self._allocatable:
            amounts, default = self.zeros(), _DEFAULT_PODS if resource == "pods" else 0
            for position, node in enumerate(self.manifests.values()):
                with suppress(InputError):
                    amount = parse_quantity(_allocatable_of(node).get(resource, default))
                    amounts[position] = min(ceil(amount), MAX_UNITS)
            self._allocatable[resource] = amounts
        return self._allocatable[resource]


def _allocatable_of(node: Json) -> Json:
    return (node.get("status") or {}).get("allocatable") or {}
