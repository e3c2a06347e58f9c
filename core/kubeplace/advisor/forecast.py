"""When waiting pods should start, if those that run end when they say, and no others come."""

import heapq
from collections import defaultdict
from datetime import UTC, datetime

from kubeplace.advisor.slips import blocker
from kubeplace.api.names import Json
from kubeplace.scheduling.snapshot import Snapshot, key_of
from kubeplace.state.pods import claim_key

# Tries of a pod in all. Those that would start later get no time.
_MAX_TRIES = 20_000


def forecast(world: Snapshot, now: datetime) -> dict[str, datetime]:
    """By key. They are served in the order of kube-scheduler's queue, and a gang whole."""
    if not any(pod.node and pod.standing.seconds for pod in world.mirror.pods.values()):
        return {}
    world = Snapshot(world.objects)
    mirror, moment, ends = world.mirror, now.timestamp(), list[tuple[float, str]]()
    for key, pod in mirror.pods.items():
        if pod.node and (pod.standing.seconds or pod.standing.leaving):
            began = (world.pods.get(key, {}).get("status") or {}).get("startTime")
            start = datetime.fromisoformat(str(began)).timestamp() if began else moment
            heapq.heappush(ends, (0 if pod.standing.leaving else start + (pod.standing.seconds or 0), key))
    for room in [room for room in mirror.rooms.by_uid.values() if room.held_for and room.held_for.nominees]:
        mirror.set_allocation(room.key, None)
    queue = defaultdict[str, list[Json]](list)
    for manifest in world.waiting():
        if blocker(world, manifest):
            continue
        gang = mirror.roster.gang_of(pod := mirror.pods[key_of(manifest)])
        queue[claim_key(pod.namespace, gang.name) if gang else pod.key].append(manifest)

    starts, tries = dict[str, datetime](), 0
    while queue and tries < _MAX_TRIES:
        refused = set[object]()
        for name, manifests in list(queue.items()):
            pod = mirror.pods[key_of(manifests[0])]
            if (alike := (pod.identity and pod.identity[1]) or name, id(pod.needs)) in refused:
                continue
            tries += len(manifests)
            if not (placed := _place_all(world, manifests)):
                refused.add((alike, id(pod.needs)))
                continue
            del queue[name]
            for key in placed:
                starts[key] = datetime.fromtimestamp(moment, UTC)
                if seconds := mirror.pods[key].standing.seconds:
                    heapq.heappush(ends, (moment + seconds, key))
        if not ends:
            break
        moment = max(moment, ends[0][0])
        while ends and ends[0][0] <= moment:
            world.remove(heapq.heappop(ends)[1])
    return starts


def _place_all(world: Snapshot, manifests: list[Json]) -> list[str]:
    pod = world.mirror.pods[key_of(manifests[0])]
    gang = world.mirror.roster.gang_of(pod)
    members = world.mirror.roster.members(claim_key(pod.namespace, gang.name)) if gang else ()
    need = gang.size - (len(members) - len(manifests)) if gang and gang.size else len(manifests)
    placed = [key_of(one) for one in manifests if world.place(one)]
    if len(placed) >= need:
        return placed
    for key in placed:
        world.mirror.suppose(key, None)
        world.rules.put(key, {}, None)
    return []
