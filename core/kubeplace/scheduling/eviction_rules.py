"""Who goes first, and who may evict whom.

No two pods can evict each other in turn: spot pods yield to all others and to a higher bid; what a guarantee
covers yields to no other tenant; and a tenant is cut back only while it borrows, so that no victim's
replacement is covered by a guarantee. What is left is decided by priority.
"""

from collections.abc import Iterable, Set
from contextlib import ExitStack
from typing import NamedTuple

from kubeplace.placement.amounts import Exact
from kubeplace.placement.measure import cards_held
from kubeplace.placement.names import VCPU
from kubeplace.policy.quotas import Item, Quotas
from kubeplace.state.claims import Claim
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod, claim_key

# Kubernetes' own critical pods.
_SYSTEM_PRIORITY = 2 * 10**9


class Rank(NamedTuple):
    """The lower goes first."""

    spot: bool
    urgency: float
    served: bool
    share: float


def rank_of(quotas: Quotas, namespace: str, priority: int, bid: float | None) -> Rank:
    return Rank(bid is not None, -priority if bid is None else -bid, *quotas.rank(namespace))


def rank(mirror: Mirror, pod: LivePod) -> Rank:
    return rank_of(mirror.hosts.quotas, pod.namespace, pod.standing.priority, pod.needs.hints.bid)


def right_to_evict(mirror: Mirror, pod: LivePod, entitlement: frozenset[Item], victim: LivePod) -> str:
    """The ground for it, or an empty text. `entitlement` is what a guarantee covers of the request."""
    quotas, bid, theirs = mirror.hosts.quotas, pod.needs.hints.bid, victim.needs.hints.bid
    if not pod.standing.preempts or any(map(mirror.roster.is_queued, (pod, victim))):
        return ""
    # Such a pod comes back to its node. Only if kubeplace places it does it then wait its turn.
    if victim.standing.rooted and (victim.cards is None or not victim.standing.daemon_set):
        return ""
    if theirs is not None and (bid is None or bid > theirs):
        return "spot pods yield" if bid is None else "it bids more"
    if bid is not None:
        return ""
    if quotas and (tenant := quotas.tenant(pod.namespace)).name != quotas.tenant(victim.namespace).name:
        if quotas.is_guaranteed(victim.key):
            return ""
        # Elsewhere, the replacement of another scheduler's pod would take the room back.
        governed = victim.cards is not None or mirror.ledger.is_managed(victim.node)
        if (
            governed
            and victim.standing.priority < _SYSTEM_PRIORITY
            and entitlement & quotas.items_of(victim.key)
        ):
            return f"PlacementQuota {tenant.name} takes back its guarantee"
    lower = victim.standing.priority < pod.standing.priority and not victim.standing.rooted
    return "it has a higher priority" if lower else ""


def gang_at_bind(mirror: Mirror, key: str) -> list[str]:
    """Return this pod and the other bound members of its gang. A label added after binding is ignored."""
    pod = mirror.pods[key]
    gang = mirror.roster.gang_of(pod)
    if gang is None or gang.error:
        return [key]

    def belongs(member: str) -> bool:
        claim = mirror.claims.get(member)
        if not (claim and mirror.pods[member].node):
            return False
        return claim.holding.at_bind is None or claim.holding.at_bind.gang == gang.name

    members = sorted(filter(belongs, mirror.roster.members(claim_key(pod.namespace, gang.name))))
    return members if key in members else [key]


def grounds(
    mirror: Mirror, pod: LivePod, entitlement: frozenset[Item], units: Iterable[list[str]]
) -> dict[str, str]:
    """For evicting all these, by key; empty if one must stay. A gang's members are one unit."""

    def size(unit: list[str]) -> tuple[Exact, int]:
        holdings = [mirror.claims[key].holding for key in unit]
        cards = sum(cards_held(mirror.ledger.forest, holding.uses) for holding in holdings)
        return cards, sum(holding.amount_of(VCPU) for holding in holdings)

    found: dict[str, str] = {}
    with ExitStack() as gone:
        for unit in sorted(units, key=size, reverse=True):
            found |= {key: right_to_evict(mirror, pod, entitlement, mirror.pods[key]) for key in unit}
            for key in unit:
                gone.enter_context(mirror.hosts.quotas.without(key))
    return found if all(found.values()) else {}


def nominees_of(mirror: Mirror, room: Claim) -> list[LivePod]:
    """Those that still exist."""
    keys = (
        claim_key(room.key.partition("/")[0], one.uid)
        for one in (room.held_for.nominees if room.held_for else ())
    )
    return [pod for key in keys if (pod := mirror.pods.get(key)) and not pod.standing.leaving]


def draining(mirror: Mirror) -> list[Claim]:
    """The rooms that wait for running pods to end."""
    rooms = ((room, room.held_for) for room in mirror.rooms.by_uid.values())
    return [
        room
        for room, terms in rooms
        if terms and terms.patient and not mirror.claims.keys().isdisjoint(terms.after)
    ]


def patient_rooms_of(mirror: Mirror, keys: Set[str]) -> list[Claim]:
    rooms = (room for room in mirror.rooms.by_uid.values() if room.held_for and room.held_for.patient)
    return [room for room in rooms if any(pod.key in keys for pod in nominees_of(mirror, room))]


def yielding_rooms(mirror: Mirror, pod: LivePod) -> list[Claim]:
    """The rooms that lesser pods are waiting to drain."""
    own = rank(mirror, pod)[:3]
    return [
        room
        for room in draining(mirror)
        if any(rank(mirror, one)[:3] > own for one in nominees_of(mirror, room)[:1])
    ]


def might_evict(mirror: Mirror, pod: LivePod) -> bool:
    """A quick look, which spares most waiting pods the search."""
    bid, ranks = pod.needs.hints.bid, mirror.roster.ranks
    if not pod.standing.preempts:
        return False
    if bid is not None:
        return any(not firm for firm, _ in ranks)
    lower = any(other < (True, pod.standing.priority) for other in ranks)
    return lower or not rank(mirror, pod).served or bool(yielding_rooms(mirror, pod))
