"""Which waiting workloads kube-scheduler cannot place by itself, and by what means they may get room."""

from kubeplace.scheduling.eviction_rules import draining, might_evict, nominees_of, patient_rooms_of
from kubeplace.scheduling.gangs import Grant, Means
from kubeplace.scheduling.queue import PendingWorkload, in_order
from kubeplace.scheduling.rooms import is_provided_for
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod

# A node that drains stands partly idle, so only this share of the nodes do at once, and at least one.
_DRAINING = 0.1


def pending_workloads(mirror: Mirror, scheduler: str) -> list[PendingWorkload]:
    """Return the workloads that need room to be made or held for them, in the order of the queue.

    A single pod counts once it has been refused, and a nominee only while its node drains.
    """
    still_draining = {room.owner for room in draining(mirror)}
    rooms = [room for room in mirror.rooms.nominations() if room.owner not in still_draining]
    nominated = {pod.key for room in rooms for pod in nominees_of(mirror, room)}
    with_room = {room.owner for room in rooms}

    def is_ours(pod: LivePod) -> bool:
        held_back = pod.standing.gated or pod.standing.leaving or pod.standing.error
        tried = pod.refused or mirror.roster.gang_of(pod)
        return bool(tried) and not held_back and pod.asks_for(scheduler) and not mirror.roster.is_queued(pod)

    def needs_room(workload: PendingWorkload) -> bool:
        if any(pod.key in nominated or pod.key in mirror.claims for pod in workload.pods):
            return False
        if workload.gang is None:
            return True
        unreadable = any(gang and gang.error for gang in map(mirror.roster.gang_of, workload.pods))
        if unreadable or workload.name in with_room:
            return False
        first = next((pod for pod in workload.pods if pod.has_cards), workload.first)
        return not is_provided_for(mirror, first, workload.gang)

    pods = [pod for pod in map(mirror.pods.__getitem__, mirror.roster.unbound) if is_ours(pod)]
    # A pod that can evict nobody matters only to a gang behind it, or if a node may drain for it.
    if not (mirror.hosts.quotas or any(map(mirror.roster.gang_of, pods))):
        pods = [pod for pod in pods if might_evict(mirror, pod)]
    return list(filter(needs_room, in_order(mirror, pods)))


def means_of(mirror: Mirror, petition: PendingWorkload, tenants: set[str], now: float) -> list[Means]:
    """Return what the workload may try if free room is not enough. `tenants` have pods that wait."""
    pod, quotas = petition.first, mirror.hosts.quotas
    means = [Means.EVICT] if all(might_evict(mirror, member) for member in petition.pods) else []
    tenant = quotas.tenant(pod.namespace)
    if tenant.patience is None or pod.needs.hints.bid is not None or now - pod.created < tenant.patience:
        return means
    enough_drain = len(draining(mirror)) >= max(1, int(_DRAINING * len(mirror.ledger.index.nodes())))
    if enough_drain or patient_rooms_of(mirror, {member.key for member in petition.pods}):
        return means
    rivals = [
        quotas.ranks(other)
        for other in tenants
        if quotas.tenant(other).name != tenant.name and not quotas.is_capped(other)
    ]
    return [*means, Means.WAIT] if not rivals or quotas.ranks(pod.namespace) <= max(rivals) else means


def is_worth_it(petition: PendingWorkload, means: Means, grant: Grant) -> bool:
    """Return whether to hold the room. A pod that fits, or that any one departure may let in, needs none."""
    if petition.gang:
        return True
    return len(grant.victims) > 1 if means is Means.WAIT else bool(grant.victims or grant.displaced)
