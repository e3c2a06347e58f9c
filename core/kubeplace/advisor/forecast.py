"""When waiting pods should start, if those that run end when they say, and no others come."""

import heapq
from collections.abc import Hashable
from datetime import UTC, datetime

from kubeplace.advisor.slips import blocker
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
    for room in world.mirror.rooms.nominations():
        world.mirror.set_allocation(room.key, None)
    moment = now.timestamp()
    ends = _ends(world, moment)
    queue = [
        one for one in world.workloads() if not any(blocker(world, world.pods[pod.key]) for pod in one.pods)
    ]
    starts, tries = dict[str, datetime](), 0
    while queue and tries < _MAX_TRIES:
        refused, left = set[Hashable](), []
        for workload in queue:
            placed = []
            if workload.equivalence_key not in refused:
                tries += len(workload.pods)
                placed = _place_all(world, workload)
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


def _place_all(world: Snapshot, workload: PendingWorkload) -> list[LivePod]:
    """Place enough of the workload's pods for it to start, and return those; or else place none."""
    need = len(workload.pods)
    if workload.gang and workload.gang.size:
        need += workload.gang.size - len(world.mirror.roster.members(workload.name))
    mark = world.changes.mark()
    placed = [pod for pod in workload.pods if world.place(world.pods[pod.key])]
    if len(placed) >= need:
        return placed
    world.changes.rollback(mark)
    return []
