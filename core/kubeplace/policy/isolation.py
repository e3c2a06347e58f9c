"""The filters that keep pods out of an aggregate."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kubeplace.placement.rejections import Rejection
from kubeplace.policy.interfaces import FilterContext, Mask


@dataclass(frozen=True, slots=True)
class OtherTenants(Rejection):
    def __str__(self) -> str:
        return "Host is in an Aggregate that is kept for other namespaces"


@dataclass(frozen=True, slots=True)
class Isolated(Rejection):
    traits: str

    def __str__(self) -> str:
        return f"Host is in an Aggregate that is kept for pods that require {self.traits}"


class MultiTenancy:
    def refuse(self, look: FilterContext) -> Iterator[tuple[Rejection, Mask]]:
        hosts, namespace = look.hosts, look.pod.namespace
        named = {name: aggregate.tenants for name, aggregate in hosts.aggregates.items() if aggregate.tenants}

        def closed(node: str) -> bool:
            tenants = [aggregate.tenants for aggregate in hosts.aggregates_of(node) if aggregate.tenants]
            return bool(tenants) and not any(namespace in own for own in tenants)

        if named:
            # Namespaces that the same aggregates name share a column.
            key = "tenancy", frozenset(name for name, tenants in named.items() if namespace in tenants)
            yield OtherTenants(), hosts.column(key, closed, np.bool_)[look.rows]


class IsolatedAggregates:
    def refuse(self, look: FilterContext) -> Iterator[tuple[Rejection, Mask]]:
        hosts, request = look.hosts, look.shape.request
        guarded = frozenset[str]().union(
            *(aggregate.required_traits for aggregate in hosts.aggregates.values())
        )
        if not guarded:
            return
        matches = request.root_traits, *(group.traits for group in request.groups)
        required = {min(clause) for match in matches for clause in match.required if len(clause) == 1}
        for trait in sorted(guarded - required):

            def guards(node: str, trait: str = trait) -> bool:
                return any(trait in aggregate.required_traits for aggregate in hosts.aggregates_of(node))

            yield Isolated(trait), hosts.column(("isolated", trait), guards, np.bool_)[look.rows]
