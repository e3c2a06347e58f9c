"""Who goes first, and who may evict whom.

No two pods can evict each other in turn: spot pods yield to all others and to a higher bid; what a guarantee
covers yields to nobody outside that quota; and a quota is cut back only while it borrows, so that no victim's
replacement is covered by a guarantee. What is left is decided by priority. Between two pods, only the quotas
below the point where their branches of the tree part count, and those are the same in both directions.
"""

from collections.abc import Container, Iterable, Sequence, Set
from itertools import chain
from typing import NamedTuple

from kubeplace.placement.amounts import Exact
from kubeplace.placement.keys import claim_key, namespace_of
from kubeplace.placement.measure import cards_held
from kubeplace.placement.names import VCPU
from kubeplace.policy.quotas import Charge, Cover, Item, Quotas
from kubeplace.scheduling.gang_progress import as_started, by_roles
from kubeplace.scheduling.idleness import has_displaced
from kubeplace.state.claims import Claim, ReclaimNotice, Room, RoomKind
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.workload.priority import SYSTEM_PRIORITY


class Rank(NamedTuple):
    """A waiting pod's place in the queue. The lower goes first."""

    spot: bool
    # The negative of its priority, or of its bid if it is a spot pod.
    urgency: float
    # Whether its tenant has all that it is guaranteed.
    served: bool
    # The dominant share of its quota at the top of the tree, divided by that quota's weight.
    share: float
    # The last two again, for each further level down to its tenant.
    below: tuple[tuple[bool, float], ...] = ()

    @property
    def precedence(self) -> tuple[bool, float, bool]:
        """The rank without the share, which changes with every pod that starts."""
        return self.spot, self.urgency, self.served


def rank_of(quotas: Quotas, namespace: str, priority: int, bid: float | None) -> Rank:
    ranks = quotas.ranks(namespace)
    return Rank(bid is not None, -priority if bid is None else -bid, *ranks[0], below=ranks[1:])


def rank(mirror: Mirror, pod: LivePod) -> Rank:
    return rank_of(mirror.hosts.quotas, pod.namespace, pod.standing.priority, pod.needs.hints.bid)


def right_to_evict(
    mirror: Mirror, pod: LivePod, entitlement: Cover | frozenset[Item], victim: LivePod
) -> str:
    """Return the ground on which `pod` may evict `victim`, or an empty text if it may not.

    `entitlement` is what guarantees cover of the pod's request. A plain set is what its nearest quota covers.
    The victim's tenant reads the ground.
    """
    quotas, bid, theirs = mirror.hosts.quotas, pod.needs.hints.bid, victim.needs.hints.bid
    if not pod.standing.preempts or mirror.roster.is_queued(victim):
        return ""
    if has_displaced(mirror, victim.key, pod):
        return ""
    # Such a pod comes back to its node. Only if kubeplace places it does it then wait its turn.
    if victim.standing.rooted and (victim.cards is None or not victim.standing.daemon_set):
        return ""
    if theirs is not None and (bid is None or bid > theirs):
        return "spot pods yield" if bid is None else "it bids more"
    # Priorities and guarantees are about admission, which for its own pods is Kueue's to decide.
    if bid is not None or mirror.roster.is_queued(pod):
        return ""
    if quotas:
        if quotas.is_guaranteed(_judged_by(mirror, victim), against=pod.namespace):
            return ""
        if isinstance(entitlement, frozenset):
            entitlement = {quotas.guarantors(pod.namespace)[0].name: entitlement}
        lender = lender_to(mirror, victim, pod, entitlement)
        if lender:
            is_named = quotas.shown_to(victim.namespace, lender) == lender
            return f"{f'PlacementQuota {lender}' if is_named else 'its quota'} takes back its guarantee"
    lower = victim.standing.priority < pod.standing.priority and not victim.standing.rooted
    return "it has a higher priority" if lower else ""


def lender_to(mirror: Mirror, victim: LivePod, pod: LivePod, cover: Cover) -> str:
    """Return the quota whose guarantee `pod` would take back from `victim`, or an empty text if none."""
    # Elsewhere, the replacement of another scheduler's pod would take the room back.
    governed = victim.cards is not None or mirror.ledger.is_managed(victim.node)
    has_guarantees = cover and not mirror.roster.is_queued(pod)
    if not (has_guarantees and governed and victim.standing.priority < SYSTEM_PRIORITY):
        return ""
    return _lender(mirror.hosts.quotas, _judged_by(mirror, victim), pod.namespace, cover)


def _lender(quotas: Quotas, consumer: str, namespace: str, cover: Cover) -> str:
    held = quotas.items_of(consumer)
    names = (quota.name for quota in quotas.guarantors(namespace, against=namespace_of(consumer)))
    return next((name for name in names if not held.isdisjoint(cover.get(name, ()))), "")


def is_last_resort(mirror: Mirror, victim: LivePod, pod: LivePod, cover: Cover) -> bool:
    """Return whether the victim is an outsider whose room would take the pod's department past its guarantee.

    The pod's team is then owed that room by its siblings first.
    """
    if victim.needs.hints.bid is not None or not lender_to(mirror, victim, pod, cover):
        return False
    return mirror.hosts.quotas.guarantors(pod.namespace, against=victim.namespace)[-1].name not in cover


def notice_to(mirror: Mirror, key: str) -> ReclaimNotice | None:
    """Return the borrower's notice, which lapses when the pod that it was given for no longer waits."""
    notice = mirror.claims[key].notice if key in mirror.claims else None
    return notice if notice and notice.claimant in mirror.roster.unbound else None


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
    mirror: Mirror, pod: LivePod, entitlement: Cover | frozenset[Item], units: Iterable[list[str]]
) -> dict[str, str]:
    """Return the ground for evicting each of these pods, or nothing if one must stay. A gang is one unit."""

    def size(unit: list[str]) -> tuple[Exact, int]:
        holdings = [mirror.claims[key].holding for key in unit]
        cards = sum(cards_held(mirror.ledger.forest, holding.uses) for holding in holdings)
        return cards, sum(holding.amount_of(VCPU) for holding in holdings)

    found: dict[str, str] = {}
    with mirror.what_if() as trial:
        if mirror.hosts.quotas:
            # What earlier preemptions have taken from a borrower must not be taken a second time.
            rooms = mirror.rooms.of_kind(RoomKind.PREEMPTION)
            trial.uncharge(
                *(key for room in rooms for key in room.held_for.after if key in mirror.roster.leaving)
            )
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
    return [
        room
        for room in rooms
        if mirror.rooms.lodgers(room) or not mirror.claims.keys().isdisjoint(room.held_for.after)
    ]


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
    has_guarantees = pod.needs.hints.bid is None and not mirror.roster.is_queued(pod)
    cover = quotas.cover(pod.namespace, charge) if has_guarantees else {}

    def gives_way(rooms: list[Room]) -> bool:
        holder = holder_of(mirror, rooms)
        if holder is None or _is_being_taken(mirror, rooms) or has_displaced(mirror, rooms[0].key, pod):
            return False
        if quotas and quotas.tenant(holder.namespace).name != quotas.tenant(pod.namespace).name:
            is_firm = holder.needs.hints.bid is None and rooms[0].kind is not RoomKind.DRAIN
            is_owed = any(quotas.is_guaranteed(room.key, against=pod.namespace) for room in rooms)
            if is_firm and is_owed:
                return False
            borrows = any(_lender(quotas, room.key, pod.namespace, cover) for room in rooms)
            if borrows and not is_owed and holder.needs.hints.bid is None:
                return holder.standing.priority < SYSTEM_PRIORITY
            if is_firm:
                # Its own room may be what has brought its tenant up to its guarantee.
                return rank(mirror, holder)[:2] > own[:2]
        return rank(mirror, holder).precedence > own

    return [room for rooms in mirror.rooms.by_nomination().values() if gives_way(rooms) for room in rooms]


def holder_of(mirror: Mirror, rooms: list[Room]) -> LivePod | None:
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
    has_spot_pods = any(not on_demand for on_demand, _ in mirror.roster.ranks)
    if pod.needs.hints.bid is not None:
        return has_spot_pods
    if mirror.roster.is_queued(pod):
        return has_spot_pods or bool(yielding_rooms(mirror, pod))
    lower = any(other < (True, pod.standing.priority) for other in mirror.roster.ranks)
    if lower or not rank(mirror, pod).served or yielding_rooms(mirror, pod):
        return True
    # A room that drains for it may be what has brought its tenant up to its guarantee.
    is_guaranteed = any(quota.guarantees for quota in mirror.hosts.quotas.guarantors(pod.namespace))
    return is_guaranteed and bool(patient_rooms_of(mirror, {pod.key}))
