"""Who goes first, and who may evict whom.

No two pods can evict each other in turn: spot pods yield to all others and to a higher bid; what a guarantee
covers yields to no other tenant; and a tenant is cut back only while it borrows, so that no victim's
replacement is covered by a guarantee. What is left is decided by priority.
"""

from collections.abc import Container, Iterable, Sequence, Set
from itertools import chain
from typing import NamedTuple

from kubeplace.placement.amounts import Exact
from kubeplace.placement.keys import claim_key
from kubeplace.placement.measure import cards_held
from kubeplace.placement.names import VCPU
from kubeplace.policy.quotas import Charge, Item, Quotas
from kubeplace.scheduling.gang_progress import as_started, by_roles
from kubeplace.state.claims import Claim, Room, RoomKind
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod

# Kubernetes' own critical pods.
_SYSTEM_PRIORITY = 2 * 10**9


class Rank(NamedTuple):
    """A waiting pod's place in the queue. The lower goes first."""

    spot: bool
    # The negative of its priority, or of its bid if it is a spot pod.
    urgency: float
    # Whether its tenant has all that it is guaranteed.
    served: bool
    # Its tenant's dominant share, divided by the tenant's weight.
    share: float

    @property
    def precedence(self) -> tuple[bool, float, bool]:
        """The rank without the share, which changes with every pod that starts."""
        return self.spot, self.urgency, self.served


def rank_of(quotas: Quotas, namespace: str, priority: int, bid: float | None) -> Rank:
    return Rank(bid is not None, -priority if bid is None else -bid, *quotas.rank(namespace))


def rank(mirror: Mirror, pod: LivePod) -> Rank:
    return rank_of(mirror.hosts.quotas, pod.namespace, pod.standing.priority, pod.needs.hints.bid)


def right_to_evict(mirror: Mirror, pod: LivePod, entitlement: frozenset[Item], victim: LivePod) -> str:
    """Return the ground on which `pod` may evict `victim`, or an empty text if it may not.

    `entitlement` is what a guarantee covers of the pod's request.
    """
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
        judged = _judged_by(mirror, victim)
        if quotas.is_guaranteed(judged):
            return ""
        # Elsewhere, the replacement of another scheduler's pod would take the room back.
        governed = victim.cards is not None or mirror.ledger.is_managed(victim.node)
        if governed and victim.standing.priority < _SYSTEM_PRIORITY and entitlement & quotas.items_of(judged):
            return f"PlacementQuota {tenant.name} takes back its guarantee"
    lower = victim.standing.priority < pod.standing.priority and not victim.standing.rooted
    return "it has a higher priority" if lower else ""


def _judged_by(mirror: Mirror, pod: LivePod) -> str:
    """Return the pod by whose holding guarantees judge this one. A gang is judged by its cards."""
    claims = mirror.claims
    if pod.key not in claims or claims[pod.key].holding.cards:
        return pod.key
    return next((key for key in gang_at_bind(mirror, pod.key) if claims[key].holding.cards), pod.key)


def gang_at_bind(mirror: Mirror, key: str) -> list[str]:
    """Return this pod and the other bound members of its gang. A label added after binding is ignored."""
    pod = mirror.pods[key]
    gang = mirror.roster.gang_of(pod)
    if gang is None or gang.error or (gang.inferred and not mirror.roster.evicts_inferred_gangs):
        return [key]

    def belongs(member: str) -> bool:
        claim = mirror.claims.get(member)
        if not (claim and mirror.pods[member].node):
            return False
        at_bind, standing = claim.holding.at_bind, mirror.pods[member].standing
        if at_bind is None:
            return not gang.inferred
        # Earlier releases named a declared gang after its Job or its ReplicaSet.
        former = () if gang.inferred else (standing.gang_name, "-".join(standing.revision or ()))
        return bool(at_bind.gang) and at_bind.gang in (gang.name, *former)

    members = sorted(filter(belongs, mirror.roster.members(claim_key(pod.namespace, gang.name))))
    return members if key in members else [key]


def can_go_on(mirror: Mirror, members: Sequence[str], leaving: Container[str]) -> bool:
    """Return whether these bound members of a gang are still enough when some of them have left."""
    pods = [mirror.pods[key] for key in members]
    gang = mirror.roster.gang_of(pods[0])
    if gang is None or not gang.size:
        return False
    staying = [pod for pod in pods if not (pod.standing.leaving or pod.key in leaving)]
    gang = as_started(mirror, gang, pods)
    if len(staying) < gang.size:
        return False
    by_role = by_roles(staying)
    return all(len(by_role[role.name]) >= gang.minimum_of(role) for role in gang.roles)


def grounds(
    mirror: Mirror, pod: LivePod, entitlement: frozenset[Item], units: Iterable[list[str]]
) -> dict[str, str]:
    """Return the ground for evicting each of these pods, or nothing if one must stay. A gang is one unit."""

    def size(unit: list[str]) -> tuple[Exact, int]:
        holdings = [mirror.claims[key].holding for key in unit]
        cards = sum(cards_held(mirror.ledger.forest, holding.uses) for holding in holdings)
        return cards, sum(holding.amount_of(VCPU) for holding in holdings)

    found: dict[str, str] = {}
    with mirror.what_if() as trial:
        for unit in sorted(units, key=size, reverse=True):
            found |= {key: right_to_evict(mirror, pod, entitlement, mirror.pods[key]) for key in unit}
            trial.uncharge(*unit)
    return found if all(found.values()) else {}


def nominees_of(mirror: Mirror, room: Claim) -> list[LivePod]:
    """Return the pods that the room is nominated for, and that are not gone or leaving."""
    nominees = room.held_for.nominees if room.held_for else ()
    pods = (mirror.pods.get(claim_key(room.namespace, nominee.uid)) for nominee in nominees)
    return [pod for pod in pods if pod and not pod.standing.leaving]


def draining(mirror: Mirror) -> list[Room]:
    """Return the rooms that still wait for running pods to end."""
    rooms = mirror.rooms.of_kind(RoomKind.DRAIN)
    return [room for room in rooms if not mirror.claims.keys().isdisjoint(room.held_for.after)]


def patient_rooms_of(mirror: Mirror, keys: Set[str]) -> list[Room]:
    """Return the rooms that drain, or have drained, for any of these pods."""
    rooms = mirror.rooms.of_kind(RoomKind.DRAIN)
    return [room for room in rooms if any(pod.key in keys for pod in nominees_of(mirror, room))]


def yielding_rooms(mirror: Mirror, pod: LivePod, charge: Charge = ()) -> list[Room]:
    """Return the nominations that give way to this pod, whose workload asks for `charge` in all.

    They are those of a lower standing, and those that borrow what its guarantee covers. None gives way while
    its pods are being bound.
    """
    quotas, own = mirror.hosts.quotas, rank(mirror, pod).precedence
    entitlement = quotas.entitlement(pod.namespace, charge) if pod.needs.hints.bid is None else frozenset()

    def gives_way(rooms: list[Room]) -> bool:
        holder = _holder_of(mirror, rooms)
        if holder is None or _is_being_taken(mirror, rooms):
            return False
        if quotas and quotas.tenant(holder.namespace).name != quotas.tenant(pod.namespace).name:
            is_firm = holder.needs.hints.bid is None and rooms[0].kind is not RoomKind.DRAIN
            if is_firm and any(quotas.is_guaranteed(room.key) for room in rooms):
                return False
            if is_firm and any(entitlement & quotas.items_of(room.key) for room in rooms):
                return holder.standing.priority < _SYSTEM_PRIORITY
            if is_firm:
                # Its own room may be what has brought its tenant up to its guarantee.
                return rank(mirror, holder)[:2] > own[:2]
        return rank(mirror, holder).precedence > own

    return [room for rooms in mirror.rooms.by_nomination().values() if gives_way(rooms) for room in rooms]


def _holder_of(mirror: Mirror, rooms: list[Room]) -> LivePod | None:
    """Return a pod whose standing the nomination has. Room for absent members has that of a running one."""
    nominees = (pod for room in rooms for pod in nominees_of(mirror, room))
    members = (mirror.pods[key] for key in sorted(mirror.roster.members(rooms[0].owner)))
    return next(chain(nominees, members), None)


def _is_being_taken(mirror: Mirror, rooms: list[Room]) -> bool:
    pods = [pod for room in rooms for pod in nominees_of(mirror, room)]
    return any(pod.key in mirror.claims for pod in pods) and not all(pod.node for pod in pods)


def might_evict(mirror: Mirror, pod: LivePod) -> bool:
    """Return False if the pod surely may evict nobody. This spares most waiting pods the search."""
    if not pod.standing.preempts:
        return False
    if pod.needs.hints.bid is not None:
        return any(not on_demand for on_demand, _ in mirror.roster.ranks)
    lower = any(other < (True, pod.standing.priority) for other in mirror.roster.ranks)
    return lower or not rank(mirror, pod).served or bool(yielding_rooms(mirror, pod))
