"""The rule that keeps a card's memory from being given out beside all of its compute.

A consumer that holds a card's memory alone still runs on that card. So it has a foothold: the least amount of
the card's compute, which nobody else can be promised. It then cannot join a card that is held whole, and a
card that it is on cannot be taken whole. A foothold counts only for fit, and is in no claim and no usage.
"""

from collections.abc import Iterable

from kubeplace.placement.amounts import Amount
from kubeplace.placement.names import GPU_MEMORY, PGPU
from kubeplace.placement.providers import Cell, Uses

FOOTHOLD: Amount = 1


class _Remainder(dict[Cell, Amount]):
    """What `less` leaves. Its footholds follow from the whole, and not from the classes that are left."""

    footholds: Uses


def footholds(uses: Uses) -> Uses:
    """Return the compute that these uses keep from others without holding it."""
    if isinstance(uses, _Remainder):
        return uses.footholds
    return {
        (provider, PGPU): FOOTHOLD
        for provider, resource_class in uses
        if resource_class == GPU_MEMORY and (provider, PGPU) not in uses
    }


def less(uses: Uses, others: Iterable[Uses]) -> Uses:
    """Return what is left of these uses after the others, which lie in them."""
    left, left_for_fit = dict(uses), with_footholds(uses)
    for other in others:
        left, left_for_fit = _minus(left, other), _minus(left_for_fit, with_footholds(other))
    remainder = _Remainder(left)
    differences = {cell: left_for_fit.get(cell, 0) - left.get(cell, 0) for cell in {*left, *left_for_fit}}
    remainder.footholds = {cell: amount for cell, amount in differences.items() if amount}
    return remainder


def with_footholds(uses: Uses) -> Uses:
    """Return all that these uses keep from others."""
    own = footholds(uses)
    if not own:
        return uses
    return {**uses, **{cell: uses.get(cell, 0) + amount for cell, amount in own.items()}}


def _minus(uses: Uses, other: Uses) -> dict[Cell, Amount]:
    return {cell: amount - other.get(cell, 0) for cell, amount in uses.items() if amount > other.get(cell, 0)}
