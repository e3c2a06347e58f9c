"""Finds which of the pods in somebody's way must really leave."""

from collections.abc import Callable, Sequence

from kubeplace.placement.candidates import useful_lenders
from kubeplace.state.catalogue import Case
from kubeplace.state.mirror import Mirror
from kubeplace.state.what_if import WhatIf


def minimal_victims(
    trial: WhatIf,
    units: Sequence[Sequence[str]],
    fits: Callable[[Sequence[str]], object],
    *,
    anchored: bool = False,
) -> list[str] | None:
    """Remove all units, put back each that can stay, and return the keys of the rest, which stay removed.

    A unit is a pod or a gang, and those that should be spared most come first. `fits` is given the unit that
    was just put back, so it may check only what that can affect. Return None if no choice of victims helps.

    An `anchored` pod has a required pod affinity, so it may fit only while one of the units stays.
    """
    for unit in units:
        trial.remove(*unit)

    def can_stay(unit: Sequence[str]) -> bool:
        mark = trial.mark()
        trial.put_back(*unit)
        if fits(unit):
            return True
        trial.rollback(mark)
        return False

    anchor = None
    if not fits(()):
        anchor = next(filter(can_stay, units), None) if anchored else None
        if anchor is None:
            return None
    return [key for unit in units if unit is not anchor and not can_stay(unit) for key in unit]


def pool_users(mirror: Mirror, case: Case) -> list[str]:
    """Return the consumers, on any node, of the shared pools that the pod could use."""
    pools = {lender.name for lender in useful_lenders(mirror.ledger, case.shape.request)}
    if not pools:
        return []
    uses = ((key, claim.holding.uses) for key, claim in mirror.claims.items())
    return sorted(key for key, cells in uses if any(provider in pools for provider, _ in cells))
