"""Who may use room that is held for a waiting workload while it drains, and who must leave it again."""

import math
from collections.abc import Callable, Iterator, Sequence
from enum import Enum

from kubeplace.policy.stays import RunTime, Source
from kubeplace.scheduling.eviction_rules import nominees_of
from kubeplace.scheduling.overtaking import has_aged, overtakes
from kubeplace.scheduling.queue import LONG_WAIT_SECONDS, Order, PendingWorkload, workloads_of
from kubeplace.state.claims import Claim, Room
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod


class Ground(Enum):
    """Why a pod is let into room that is held for another."""

    DECLARED = "it has declared that it ends before the holder is due"
    LEARNED = "pods like it end before the holder is due"
    SPOT = "it is a spot pod, and is evicted when the holder is due"
    AHEAD = "it is ahead of the holder in the queue, and has waited for ten minutes"


def backfill_rooms(
    mirror: Mirror, pod: LivePod, matters: Callable[[Room], bool] | None = None
) -> Iterator[tuple[Room, Ground]]:
    """Yield the held rooms that the pod may use, whether it fits them or not. A gang's members use none.

    A ground is costly to find, so none is sought for a hold of which no room `matters`.
    """
    lending = mirror.rooms.lending()
    if not lending or mirror.roster.gang_of(pod):
        return
    for rooms in lending.values():
        chosen = list(filter(matters, rooms))
        ground = _ground_for(mirror, pod, rooms) if chosen else None
        if ground:
            yield from ((room, ground) for room in chosen)


def stands_idle(mirror: Mirror, room: Room) -> bool:
    """Return whether some of its cards are idle, or it has none."""
    return bool(mirror.counted(room).size.cards or not room.holding.cards)


def may_backfill(mirror: Mirror, pod: LivePod) -> bool:
    return any(backfill_rooms(mirror, pod))


def lent_until(mirror: Mirror, rooms: Sequence[Room]) -> float:
    """Return the time until which one workload's held rooms are known to stand idle.

    Only the pods that they were planned to follow count, or each borrower would make way for the next.
    """
    now, keys = mirror.now(), (key for room in rooms for key in room.held_for.after)
    stays = (mirror.stay_of(mirror.claims[key]) for key in keys if key in mirror.claims)
    return max(filter(None, (stay.trusted_end(now) for stay in stays)), default=-math.inf)


def _ground_for(mirror: Mirror, pod: LivePod, rooms: Sequence[Room]) -> Ground | None:
    now, run_time = mirror.now(), mirror.run_times.of(pod)
    is_spot = pod.needs.hints.bid is not None
    if is_spot and _can_be_evicted_promptly(mirror, pod):
        return Ground.SPOT
    if run_time.at_most < math.inf and now + run_time.at_most <= lent_until(mirror, rooms):
        if run_time.source is Source.DECLARED:
            return Ground.DECLARED
        if is_spot:
            return None
        if not _is_belied(mirror, pod, run_time, rooms):
            return Ground.LEARNED
    if not is_spot and now - pod.created >= LONG_WAIT_SECONDS and is_ahead(mirror, pod, rooms):
        return Ground.AHEAD
    return None


def _is_belied(mirror: Mirror, pod: LivePod, run_time: RunTime, rooms: Sequence[Room]) -> bool:
    """Return whether a pod like it is in the holder's way, and has run for longer than history allows."""
    stays = (mirror.stay_of(one) for one in in_the_way(mirror, rooms) if one.namespace == pod.namespace)
    guessed = (stay for stay in stays if stay.run_time.source is Source.LEARNED)
    alike = (stay for stay in guessed if stay.run_time.like[-1:] == run_time.like[-1:])
    return any(stay.run_time.seconds <= run_time.at_most < mirror.now() - stay.began for stay in alike)


def _can_be_evicted_promptly(mirror: Mirror, pod: LivePod) -> bool:
    labels, _ = pod.identity or ({}, "")
    if not mirror.rooms.lodging or pod.standing.rooted or mirror.roster.is_queued(pod):
        return False
    return not mirror.disruption_budgets.selects(pod.namespace, labels)


def is_ahead(mirror: Mirror, pod: LivePod, rooms: Sequence[Room]) -> bool:
    """Return whether the pod overtakes the rooms' holder, and so may use them once it has waited long."""
    holders = workloads_of(mirror, (one for room in rooms for one in nominees_of(mirror, room)))
    if not (holders and pod.created):
        return False
    with mirror.what_if() as trial:
        if mirror.hosts.quotas:
            trial.uncharge(*(room.key for room in rooms))
        order = Order(mirror)
        position, holder = order.position_of(PendingWorkload([pod])), order.position_of(holders[0])
    if has_aged(mirror, holders[0]):
        return position.rank.precedence < holder.rank.precedence
    return overtakes(position, holder)


def in_the_way(mirror: Mirror, rooms: Sequence[Room]) -> list[Claim]:
    """Return the claims that must go before these rooms are vacant."""
    keys = (key for room in rooms for key in room.held_for.after if key in mirror.claims)
    return [
        *map(mirror.claims.__getitem__, keys),
        *(one for room in rooms for one in mirror.rooms.lodgers(room)),
    ]


def to_turn_out(mirror: Mirror, rooms: Sequence[Room]) -> list[LivePod]:
    """Return the borrowers to evict now from one workload's held rooms.

    They are spot pods, and those that have overrun the time for which they were let in. They leave when
    nobody else is in the holder's way, and those that overran also when its promised time has come.
    """
    now, due = mirror.now(), list[Claim]()
    claims = [one for one in in_the_way(mirror, rooms) if one.key in mirror.pods]
    running = [claim for claim in claims if claim.key not in mirror.roster.leaving]
    for claim in running:
        leaves_by = mirror.stay_of(claim).leaves_by
        if leaves_by is not None and leaves_by <= now:
            due.append(claim)
    if len(due) < len(running):
        is_promised_now = (rooms[0].held_for.starts_by or math.inf) <= now
        due = [claim for claim in due if claim.holding.backfills and is_promised_now]
    return [mirror.pods[claim.key] for claim in due]
