"""The waiting pods and gangs that kube-scheduler cannot place by itself, in the order of their rank."""

from collections import defaultdict
from dataclasses import dataclass

from kubeplace.scheduling.eviction_rules import draining, might_evict, nominees_of, patient_rooms_of, rank
from kubeplace.scheduling.gangs import Grant, Means
from kubeplace.scheduling.rooms import is_provided_for
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod, claim_key
from kubeplace.workload.gangs import Gang

# A node that drains stands partly idle, so only this share of the nodes do at once, and at least one.
_DRAINING = 0.1


@dataclass(frozen=True)
class PendingWorkload:
    pods: list[LivePod]
    gang: Gang | None = None

    @property
    def name(self) -> str:
        return claim_key(self.pods[0].namespace, self.gang.name if self.gang else self.pods[0].name)


def pending_workloads(mirror: Mirror, scheduler: str) -> list[PendingWorkload]:
    """Single pods count once they have been refused, and nominees only while their nodes drain."""
    patient = {(room.key.partition("/")[0], room.consumer) for room in draining(mirror)}
    rooms = (
        room
        for room in mirror.rooms.by_uid.values()
        if (room.key.partition("/")[0], room.consumer) not in patient
    )
    nominated = {pod.key for room in rooms for pod in nominees_of(mirror, room)}
    singles, gangs, busy = [], defaultdict[str, list[LivePod]](list), set[str]()
    for key in mirror.roster.unbound:
        pod = mirror.pods[key]
        if pod.standing.gated or pod.standing.leaving or pod.standing.error or not pod.asks_for(scheduler):
            continue
        if mirror.roster.is_queued(pod):
            continue
        if gang := mirror.roster.gang_of(pod):
            gangs[name := claim_key(pod.namespace, gang.name)].append(pod)
            busy.update([name] if key in nominated or key in mirror.claims or gang.error else ())
        elif pod.refused and key not in nominated and key not in mirror.claims:
            singles.append(PendingWorkload([pod]))
    found = (
        singles
        if gangs or mirror.hosts.quotas
        else [one for one in singles if might_evict(mirror, one.pods[0])]
    )
    for name in gangs.keys() - busy:
        pods = sorted(gangs[name], key=lambda pod: (pod.standing.priority, pod.created, pod.name))
        if (gang := mirror.roster.gang_of(pods[0])) and not is_provided_for(mirror, pods[0], gang):
            found.append(PendingWorkload(pods, gang))
    ranks = {}
    for pod in (one.pods[0] for one in found):
        if (alike := (pod.namespace, pod.standing.priority, pod.needs.hints.bid)) not in ranks:
            ranks[alike] = rank(mirror, pod)

    def place_in_line(one: PendingWorkload) -> tuple[object, ...]:
        pod = one.pods[0]
        return ranks[pod.namespace, pod.standing.priority, pod.needs.hints.bid], pod.created, one.name

    return sorted(found, key=place_in_line)


def means_of(mirror: Mirror, petition: PendingWorkload, tenants: set[str], now: float) -> list[Means]:
    """What it may try when free room is not enough. `tenants` are the namespaces that have pods waiting."""
    pod, quotas = petition.pods[0], mirror.hosts.quotas
    means = [Means.EVICT] if all(might_evict(mirror, one) for one in petition.pods) else []
    patience = quotas.tenant(pod.namespace).patience
    if patience is None or pod.needs.hints.bid is not None or now - pod.created < patience:
        return means
    full = len(draining(mirror)) >= max(1, int(_DRAINING * len(mirror.ledger.index.nodes())))
    if full or patient_rooms_of(mirror, {one.key for one in petition.pods}):
        return means
    own = quotas.tenant(pod.namespace).name
    rivals = [
        quotas.rank(other)
        for other in tenants
        if quotas.tenant(other).name != own and not quotas.is_capped(other)
    ]
    return [*means, Means.WAIT] if not rivals or quotas.rank(pod.namespace) <= max(rivals) else means


def is_worth_it(petition: PendingWorkload, means: Means, grant: Grant) -> bool:
    """A pod that fits, or that any one departure may let in, needs no room held for it."""
    if petition.gang:
        return True
    return len(grant.victims) > 1 if means is Means.WAIT else bool(grant.victims or grant.displaced)
