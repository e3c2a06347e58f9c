"""Each waiting workload's position in the queue."""

from functools import lru_cache

from kubeplace.advisor.answers import Position
from kubeplace.advisor.slips import has_no_known_scheduler, is_ours
from kubeplace.scheduling.queue import Order, PendingWorkload
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.state.mirror import Mirror


def queued(world: Snapshot) -> list[PendingWorkload]:
    """Return the workloads that wait for kubeplace, and not for another scheduler, in their order."""
    workloads = world.workloads()
    by_scheduler = {one.first.scheduler: world.pods[one.first.key] for one in workloads}
    ours = {
        name
        for name, pod in by_scheduler.items()
        if is_ours(world, pod) and not has_no_known_scheduler(world, pod)
    }
    workloads = [one for one in workloads if one.first.scheduler in ours]
    return in_turn(world.mirror, workloads) if world.mirror.rooms.held() else workloads


def in_turn(mirror: Mirror, workloads: list[PendingWorkload]) -> list[PendingWorkload]:
    """Return them in the order in which room is held, for which held room is no part of a tenant's share."""
    with mirror.what_if() as trial:
        trial.uncharge(*(room.key for rooms in mirror.rooms.held().values() for room in rooms))
        return sorted(workloads, key=Order(mirror).position_of)


def position_of(world: Snapshot, key: str) -> Position | None:
    """Return the position of this pod's workload, or None if it is not in the queue."""
    return _positions(world, world.mirror.roster.version).get(key)


def tenants_ahead(world: Snapshot, key: str) -> list[str]:
    """Return the other tenants that have a workload ahead of this pod's, in the order of the queue."""
    own = position_of(world, key)
    if own is None:
        return []
    firsts = _first_positions(world, world.mirror.roster.version)
    return [name for name, first in firsts.items() if first < own["position"] and name != own["tenant"]]


@lru_cache(maxsize=1)
def _first_positions(world: Snapshot, version: int) -> dict[str, int]:
    firsts: dict[str, int] = {}
    for position in _positions(world, version).values():
        firsts.setdefault(position["tenant"], position["position"])
    return firsts


@lru_cache(maxsize=1)
def _positions(world: Snapshot, _version: int) -> dict[str, Position]:
    workloads, found = queued(world), dict[str, Position]()
    for number, workload in enumerate(workloads, start=1):
        tenant = tenant_of(world, workload)
        position: Position = {"position": number, "of": len(workloads), "tenant": tenant}
        found |= dict.fromkeys((pod.key for pod in workload.pods), position)
    return found


def tenant_of(world: Snapshot, workload: PendingWorkload) -> str:
    """Return the name of its PlacementQuota, or of its namespace if that has none."""
    return world.mirror.hosts.quotas.tenant(workload.first.namespace).name.removeprefix("namespace ")
