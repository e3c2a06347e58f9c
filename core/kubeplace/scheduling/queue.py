"""The waiting workloads, and the one order in which they are served."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from kubeplace.placement.keys import claim_key
from kubeplace.scheduling.eviction_rules import Rank, rank
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.workload.gangs import Gang


@dataclass(frozen=True)
class PendingWorkload:
    """One waiting pod, or the waiting members of one gang."""

    pods: list[LivePod]
    gang: Gang | None = None

    @property
    def first(self) -> LivePod:
        """The pod whose rank the workload has: of a gang, the oldest member with the lowest priority."""
        return self.pods[0]

    @property
    def name(self) -> str:
        return claim_key(self.first.namespace, self.gang.name if self.gang else self.first.name)

    @property
    def equivalence_key(self) -> Hashable:
        """A value that is equal for workloads that fare the same: the pods of one ReplicaSet or Job."""
        labels, controller = self.first.identity or ({}, "")
        from_one_template = self.first.standing.job or "pod-template-hash" in labels
        if self.gang or not (controller and from_one_template):
            return self.name, bool(self.gang)
        return controller, self.first.equivalence_key

    @property
    def domain(self) -> str:
        """The node label whose value its pods must share, or `host`, or an empty text."""
        return self.gang.domain if self.gang else ""


def in_order(mirror: Mirror, pods: Iterable[LivePod]) -> list[PendingWorkload]:
    """Gather waiting pods into workloads, and return those by rank, and within a rank the oldest first."""
    workloads = []
    gangs = defaultdict[str, list[LivePod]](list)
    for pod in pods:
        gang = mirror.roster.gang_of(pod)
        if gang:
            gangs[claim_key(pod.namespace, gang.name)].append(pod)
        else:
            workloads.append(PendingWorkload([pod]))
    for members in gangs.values():
        members.sort(key=lambda pod: (pod.standing.priority, pod.created, pod.name))
        workloads.append(PendingWorkload(members, mirror.roster.gang_of(members[0])))
    ranks: dict[Hashable, Rank] = {}

    def place_in_queue(workload: PendingWorkload) -> tuple[Rank, int, str]:
        pod = workload.first
        if pod.equivalence_key not in ranks:
            ranks[pod.equivalence_key] = rank(mirror, pod)
        return ranks[pod.equivalence_key], pod.created, workload.name

    return sorted(workloads, key=place_in_queue)
