"""What a pod really requests, where its extra specs put a smaller amount in the ledger.

`resources:VCPU: 0` says that the ledger need not count a pod's CPUs. The kubelet still gives them to it, so
quotas, cost and preemption count the larger of the two amounts.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from kubeplace.placement.amounts import Amount
from kubeplace.placement.forest import Forest
from kubeplace.placement.providers import Uses
from kubeplace.placement.requests import MAX_GROUPS, Ask, Group
from kubeplace.policy.interfaces import Shape


def requested_uses(
    forest: Forest, node: str | None, uses: Uses, requests: Iterable[tuple[str, Amount]]
) -> Uses:
    """Return the uses with at least these amounts on the node; the same object if they have them already."""
    raised = uses
    for resource_class, wanted in requests:
        lack = wanted - sum(amount for (_, name), amount in uses.items() if name == resource_class)
        if lack > 0:
            cell = forest.root_of_node(node or "") or node or "", resource_class
            raised = {**raised, cell: raised.get(cell, 0) + lack}
    return raised


@lru_cache(maxsize=256)
def requested_shape(shape: Shape, requests: tuple[tuple[str, Amount], ...]) -> Shape:
    """Return the shape that asks for at least these amounts."""
    groups = shape.request.groups
    unsuffixed = next((group for group in groups if not group.suffix), Group(""))
    asks = {ask.resource_class: ask for ask in unsuffixed.asks}
    for name, wanted in requests:
        asked = sum(ask.amount for group in groups for ask in group.asks if ask.resource_class == name)
        if wanted > asked:
            own = asks.get(name, Ask(name))
            asks[name] = replace(own, amount=own.amount + wanted - asked)
    others = [group for group in groups if group.suffix]
    if tuple(asks.values()) == unsuffixed.asks or len(others) == MAX_GROUPS:
        return shape
    raised = replace(unsuffixed, asks=tuple(asks.values()))
    return replace(shape, request=replace(shape.request, groups=(raised, *others)))
