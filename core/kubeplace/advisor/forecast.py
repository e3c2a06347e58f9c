"""When waiting pods should start, if those that run end when they say, and no others come."""

import heapq
from collections.abc import Hashable
from datetime import UTC, datetime

from kubeplace.advisor.gang_room import GangRoom
from kubeplace.advisor.slips import blocker
from kubeplace.scheduling.expected import expected_in
from kubeplace.scheduling.gang_progress import progress_of, waiting_members
from kubeplace.scheduling.gangs import EFFORT
from kubeplace.scheduling.queue import PendingWorkload
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.state.pods import LivePod

# Tries of a pod in all. Those that would start later get no time.
_MAX_TRIES = 20_000


def forecast(world: Snapshot, now: datetime) -> dict[str, datetime]:
    """Return when each waiting pod should start, by its key. They are served in the order of the queue."""
    if not any(pod.node and pod.standing.seconds for pod in world.mirror.pods.values()):
        return {}
    world = Snapshot(world.objects)
    moment = now.timestamp()
    ends = _ends(world, moment)
    _release_nominations(world, ends)
    queue = [
        one for one in world.workloads() if not any(blocker(world, world.pods[pod.key]) for pod in one.pods)
    ]
    starts, tries = dict[str, datetime](), 0
    while queue and tries < _MAX_TRIES:
        refused, left = set[Hashable](), []
        for workload in queue:
            placed = list[LivePod]()
            if workload.equivalence_key not in refused and tries < _MAX_TRIES:
                placed, more = _place_all(world, workload)
                tries += more
            if not placed:
                refused.add(workload.equivalence_key)
                left.append(workload)
            for pod in placed:
                starts[pod.key] = datetime.fromtimestamp(moment, UTC)
                if pod.standing.seconds:
                    heapq.heappush(ends, (moment + pod.standing.seconds, pod.key))
        queue = left if ends else []
        moment = max(moment, ends[0][0]) if ends else moment
        while ends and ends[0][0] <= moment:
            world.remove(heapq.heappop(ends)[1])
    return starts


def _ends(world: Snapshot, now: float) -> list[tuple[float, str]]:
    """Return a heap of the times at which running pods end, each with the pod's key."""
    ends = list[tuple[float, str]]()
    for key, pod in world.mirror.pods.items():
        if pod.node and pod.standing.leaving:
            ends.append((0, key))
        elif pod.node and pod.standing.seconds:
            began = (world.pods.get(key, {}).get("status") or {}).get("startTime")
            start = datetime.fromisoformat(str(began)).timestamp() if began else now
            ends.append((start + pod.standing.seconds, key))
    return sorted(ends)


def _release_nominations(world: Snapshot, ends: list[tuple[float, str]]) -> None:
    """Give back the room of the pods that wait. That of members still to come ends with those that run."""
    mirror, end_of = world.mirror, {key: end for end, key in ends}
    for name, rooms in mirror.rooms.by_nomination().items():
        members = mirror.roster.members(name)
        has_begun = bool(members and expected_in(rooms)) and not waiting_members(mirror, name)
        for room in rooms:
            if not has_begun:
                mirror.set_allocation(room.key, None)
            elif members <= end_of.keys():
                heapq.heappush(ends, (max(end_of[key] for key in members), room.key))


def _place_all(world: Snapshot, workload: PendingWorkload) -> tuple[list[LivePod], int]:
    """Place the workload if it can start. Return the pods that start, and how many tries that took."""
    if workload.gang is None:
        return (workload.pods if world.place(world.pods[workload.first.key]) else []), 1
    progress = progress_of(world.mirror, workload.name, workload.gang, workload.pods)
    room = GangRoom(world, progress)
    room.take()
    tries = len(progress.waiting) + len(progress.expected) + EFFORT * room.gave_up
    return [place.member.pod for place in room.places], tries
