"""Which pods' cards are idle, and why the pod that takes their room is safe from their replacements.

A replacement starts on demand again, and may outrank the pod that preempted it, or find that one idle in its
turn. So the preemptor's room, and then its claim, names the workloads that it displaced.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kubeplace.api.resources import MAX_DISPLACED
from kubeplace.placement.keys import claim_key
from kubeplace.state.claims import Claim
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.workload.priority import SYSTEM_PRIORITY


class IdleSpan(NamedTuple):
    """No look between these two times, in seconds since 1970, has found a card busy."""

    since: float
    until: float


def judged_with(mirror: Mirror, key: str) -> list[str]:
    """Return this pod and the other running members of the gang that it was placed with."""
    claim, members = mirror.claims[key], mirror.roster.gang_members(mirror.pods[key])
    name = _gang_at_bind(claim)
    others = (other for other in members - mirror.roster.leaving if other in mirror.claims)
    return sorted({key, *(other for other in others if name and _gang_at_bind(mirror.claims[other]) == name)})


def _gang_at_bind(claim: Claim) -> str:
    return claim.holding.at_bind.gang if claim.holding.at_bind else ""


def idle_span(mirror: Mirror, keys: Iterable[str], spans: Mapping[str, IdleSpan]) -> IdleSpan | None:
    """Return the time in which all these pods' cards were idle, or None if any may be busy or is exempt."""
    cards = set[str]()
    for key in keys:
        if _is_exempt(mirror, mirror.pods[key], mirror.claims[key]):
            return None
        cards.update(mirror.claims[key].holding.cards)
    if not cards or not all(card in spans for card in cards):
        return None
    return IdleSpan(max(spans[card].since for card in cards), min(spans[card].until for card in cards))


def _is_exempt(mirror: Mirror, pod: LivePod, claim: Claim) -> bool:
    is_ours = not (claim.adopted or claim.unconfirmed) and claim.holding.at_bind is not None
    is_critical = pod.standing.rooted or pod.standing.priority >= SYSTEM_PRIORITY
    return not (is_ours and pod.running) or is_critical or mirror.roster.is_queued(pod)


def workload_of(mirror: Mirror, pod: LivePod, controller: str) -> str:
    """Return what a pod and its replacements have in common, or an empty text if none would come."""
    gang = mirror.roster.gang_of(pod)
    name = gang.name if gang else controller
    return claim_key(pod.namespace, name) if name else ""


def displaced_by(mirror: Mirror, victims: Iterable[str]) -> tuple[str, ...]:
    """Return the workloads of the idle victims, and those that they had displaced, so that no ring forms."""
    own, inherited = set[str](), set[str]()
    for claim in (mirror.claims[key] for key in victims):
        if claim.idle and claim.idle.spot:
            own.add(claim.idle.workload)
            inherited.update(claim.holding.displaced)
    return (*sorted(own - {""}), *sorted(inherited - own))[:MAX_DISPLACED]


def has_displaced(mirror: Mirror, key: str, pod: LivePod) -> bool:
    """Return whether this claim took its room from the waiting pod's workload, when that was idle."""
    claim = mirror.claims.get(key)
    if not (claim and claim.holding.displaced):
        return False
    return workload_of(mirror, pod, pod.identity[1] if pod.identity else "") in claim.holding.displaced
