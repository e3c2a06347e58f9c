"""How a pod gets into a room that is held for it, or borrows one that stands unused."""

import math
from collections.abc import Container
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from kubeplace.api.resources import RESERVED
from kubeplace.placement.amounts import ONE
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import claim_key, name_in
from kubeplace.placement.names import FPGA, PGPU
from kubeplace.policy.interfaces import Budgeted
from kubeplace.policy.placer import Decision
from kubeplace.scheduling.backfill import Ground, backfill_rooms, stands_idle
from kubeplace.scheduling.gang_progress import (
    GangProgress,
    examples_of,
    progress_of,
    short_groups,
    waiting_members,
)
from kubeplace.state.catalogue import Case
from kubeplace.state.claims import Claim, Holding, Room, RoomKind
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.state.rooms import matches
from kubeplace.workload.gangs import OF_A_GANG, Gang

# The choices of cards that are compared with the room's own.
_CHOICES = 32
# The held rooms that are tried for one pod, of those with enough idle cards. The fullest come first.
_BACKFILL_TRIES = 8


class Takeover(NamedTuple):
    room: Claim
    holding: Holding
    # The decision is about the room's node alone.
    decision: Decision


def take_room(
    mirror: Mirror, pod: LivePod, case: Case, nodes: Container[str] | None = None
) -> Takeover | None:
    """Return the first room on one of these nodes that is held for the pod, and that it fits."""
    rooms = mirror.rooms.held_for(pod)
    gang = mirror.roster.gang_of(pod)
    rooms = [room for room in rooms if not is_outgrown(room, pod, gang)]
    # A gang that took a Reservation's rooms one by one might find too few.
    if rooms and gang and not is_provided_for(mirror, pod, gang):
        rooms = [room for room in rooms if room.kind is not RoomKind.RESERVATION]
    for room in rooms:
        if nodes is None or room.node in nodes:
            takeover = fit_in(mirror, room, pod.key, case)
            if takeover:
                return takeover
    return None


def is_outgrown(room: Room, pod: LivePod, gang: Gang | None) -> bool:
    """Return whether it was nominated for the pod before that was known to be in this gang.

    Such a room says nothing of room for the other members.
    """
    if gang is None or not room.is_nomination or room.consumer == gang.name:
        return False
    # A gang has no size, and perhaps not its final name, until its owner has been read.
    return bool(gang.size) or room.consumer == pod.name


def is_provided_for(mirror: Mirror, pod: LivePod, gang: Gang) -> bool:
    """Return whether Reservations have room for all that the gang lacks, and none of it is missing."""
    rooms = _reserved_for(mirror, pod)
    if not (rooms and gang.size):
        return False
    progress = _progress_with(mirror, pod, gang)
    lacking = max(_rooms_needed(mirror, progress, rooms), 1)
    if progress.missing or len(rooms) < lacking:
        return False
    if progress.expected and not progress.running:
        lacking += sum(_rooms_needed(mirror, other, rooms) for other in short_groups(mirror, pod))
    return len(_fitting(mirror, pod, rooms)) >= lacking


def with_reservations(mirror: Mirror, progress: GangProgress) -> GangProgress:
    """Return the progress without its expected members that have cards, if Reservations hold their room."""
    members = [*progress.waiting, *progress.running]
    if not (members and progress.expected and mirror.rooms.reserved_in(members[0].namespace)):
        return progress
    usable, roles = dict[str, Room](), set[str]()
    for role, example, count in examples_of(progress):
        if example.has_cards:
            own = _fitting(mirror, example, _reserved_for(mirror, example))
            if len(own) < count:
                return progress
            usable |= {room.key: room for room in own}
            roles.add(role.name)
    expected = [(role, index) for role, index in progress.expected if role.name not in roles]
    reserved, rooms = len(progress.expected) - len(expected), list(usable.values())
    others = [] if progress.running else short_groups(mirror, members[0])
    if len(rooms) < reserved + sum(_rooms_needed(mirror, other, rooms) for other in others):
        return progress
    return replace(progress, need=max(progress.need - reserved, 1), expected=expected, reserved=reserved)


def _reserved_for(mirror: Mirror, pod: LivePod) -> list[Room]:
    rooms = mirror.rooms.reserved_in(pod.namespace)
    return [room for room in rooms if not mirror.rooms.takers(room) and matches(room.held_for, pod)]


def _rooms_needed(mirror: Mirror, progress: GangProgress, rooms: list[Room]) -> int:
    """A launcher with no cards, which the Reservation does not select, needs none and gets free room."""

    def needs_none(member: LivePod) -> bool:
        is_selected = any(matches(room.held_for, member) for room in rooms)
        return member.key in mirror.claims or not (is_selected or member.has_cards)

    to_come = sum(count for _, example, count in examples_of(progress) if needs_none(example))
    return progress.need - to_come - sum(map(needs_none, progress.waiting))


def _fitting(mirror: Mirror, pod: LivePod, rooms: list[Room]) -> list[Room]:
    try:
        case = case_without_metrics(mirror, mirror.with_claims(pod))
    except InputError:
        return []
    # The rooms of one Reservation are alike, so one that fits speaks for all.
    usable = {
        name
        for name in {room.consumer for room in rooms}
        if any(fit_in(mirror, room, pod.key, case) for room in rooms if room.consumer == name)
    }
    return [room for room in rooms if room.consumer in usable]


def case_without_metrics(mirror: Mirror, pod: LivePod) -> Case:
    """Return the pod's case for a process that reads no live metrics. Raises InputError."""
    return mirror.catalogue.without_metrics(mirror.catalogue.case(pod.namespace, pod.name, pod.needs))


def gang_state(mirror: Mirror, pod: LivePod, gang: Gang) -> str:
    """Return what a member of the gang is waiting for, as a sentence."""
    membership = pod.standing.membership
    if not gang.size and membership:
        owner = f"{membership.kind}/{membership.owner}"
        return f"Waiting for {owner}, which describes its {OF_A_GANG} and was not found"
    missing = _progress_with(mirror, pod, gang).missing
    if missing:
        return f"Waiting for {missing} more of its {OF_A_GANG} {gang.name}"
    return f"Waiting until there is room for its whole {OF_A_GANG} {gang.name} (see kubectl place explain)"


def _progress_with(mirror: Mirror, pod: LivePod, gang: Gang) -> GangProgress:
    """Return the progress of the pod's gang. The pod counts even if the mirror does not have it yet."""
    name = claim_key(pod.namespace, gang.name)
    unseen = [] if pod.key in mirror.pods else [pod]
    return progress_of(mirror, name, gang, [*waiting_members(mirror, name), *unseen])


def borrow_room(mirror: Mirror, key: str, case: Case, nodes: Container[str] | None = None) -> Takeover | None:
    """Return, for a spot pod, a Reservation's room that it fits and whose own pod has not come."""
    if case.pod.hints.bid is None or not mirror.rooms.lodging:
        return None
    for room in mirror.rooms.unused():
        if nodes is None or room.node in nodes:
            takeover = _fit_in(mirror, room, key, case)
            if takeover and not _is_awaited(mirror, room):
                return takeover._replace(holding=replace(takeover.holding, supply=None, lodges=True))
    return None


def backfill_room(
    mirror: Mirror, pod: LivePod, case: Case, nodes: Container[str] | None = None
) -> Takeover | None:
    """Return a room that is held for a waiting workload, and that this pod fits and may use meanwhile."""
    wanted, options = case.shape.request.amount_of(PGPU, FPGA), []
    for room, ground in backfill_rooms(mirror, pod, partial(stands_idle, mirror)):
        idle = mirror.counted(room).size.cards
        if _idle_beside(mirror, room, pod) + idle >= wanted:
            options.append((idle, room.key, room, ground))
    offered = (option for option in sorted(options) if nodes is None or option[2].node in nodes)
    for _, _, room, ground in islice(offered, _BACKFILL_TRIES):
        takeover = _fit_in(mirror, room, pod.key, case)
        if takeover:
            holding = replace(takeover.holding, lodges=True, backfills=ground is Ground.DECLARED)
            return takeover._replace(holding=holding)
    return None


def _idle_beside(mirror: Mirror, room: Room, pod: LivePod) -> float:
    """Return at most how much of cards is free on the room's node, outside the room."""
    if mirror.counts(pod.key):
        return math.inf
    row = mirror.ledger.index.rows([room.node])[0]
    return round(sum(mirror.hosts.amounts(name)[0][row] for name in (PGPU, FPGA)) * ONE)


def _is_awaited(mirror: Mirror, room: Room) -> bool:
    waiting = (mirror.pods[key] for key in mirror.roster.unbound)
    return any(pod.namespace == room.namespace and matches(room.held_for, pod) for pod in waiting)


def fit_in(mirror: Mirror, room: Claim, key: str, case: Case) -> Takeover | None:
    """Return what the pod would hold in this room, or None if it does not fit there.

    A pod may be larger than the room, if the node has the rest. It must use one of the room's cards, if any.
    No budget keeps it out, since the room has been paid for, or others have been evicted for it.
    """
    if mirror.hosts.quotas.past.spent:
        case = replace(case, pod=replace(case.pod, hints=replace(case.pod.hints, budgeted=Budgeted.EXEMPT)))
    return _fit_in(mirror, room, key, case)


def _fit_in(mirror: Mirror, room: Claim, key: str, case: Case) -> Takeover | None:
    assert isinstance(room, Room)
    node, placer = room.node, case.placer
    cards = set(room.holding.cards)
    for nominee in room.held_for.nominees:
        if nominee.uid == name_in(key):
            cards = set(nominee.devices)
    with mirror.what_if() as trial:
        # Holds that lie in the room count as part of it, and must go on counting without it.
        for other, holding in mirror.rooms.holds_in(room).items():
            trial.allocate(other, holding.uses)
        trial.remove(key, room.key)
        decision = placer.decide(case.shape, mirror.ledger.index.rows([node]), case.pod)
        if decision.best is None:
            return None
        weighed = placer.weighed(case.shape, node, case.pod, 1, cards)
        weighed = weighed or placer.weighed(case.shape, node, case.pod, _CHOICES)
    holdings = (Holding.of(case.needs.containers, node, candidate) for candidate, _ in weighed)
    best = max(holdings, key=lambda holding: len(cards.intersection(holding.cards)), default=None)
    if best is None or (cards and cards.isdisjoint(best.cards)):
        return None
    reserved = room.kind is RoomKind.RESERVATION and room.holding.supply == RESERVED
    best = replace(best, displaced=room.holding.displaced)
    return Takeover(room, replace(best, takes_over=room.uid, supply=RESERVED if reserved else None), decision)
