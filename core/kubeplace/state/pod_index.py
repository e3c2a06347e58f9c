"""The pods that wait, the members of each gang, and the ranks that run."""

from collections import Counter

from kubeplace.api.names import Json
from kubeplace.placement.keys import KeyIndex, claim_key, name_in
from kubeplace.policy.hosts import Hosts
from kubeplace.state.pods import LivePod
from kubeplace.workload.gangs import Gang, gang_of_job
from kubeplace.workload.mistakes import Key, keys_of_job, slips_of_job


class PodIndex:
    """Gangs and Jobs go by namespace/name."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        # The keys of the pods without a node, in the order in which they came.
        self.unbound: dict[str, None] = {}
        self.leaving: set[str] = set()
        # How many bound pods an eviction could remove, by whether they are not spot, and by priority.
        self.ranks = Counter[tuple[bool, int]]()
        # Grows with each change of a pod.
        self.version = 0
        self._of_gang, self._of_job = KeyIndex(), KeyIndex()
        self._jobs: dict[str, Gang] = {}
        self._stray_keys: dict[str, tuple[Key, ...]] = {}

    def set_job(self, key: str, manifest: Json | None) -> None:
        metadata = manifest["metadata"] if manifest else {}
        gang = gang_of_job(name_in(key), metadata.get("annotations") or {})
        stray = keys_of_job(metadata)
        self._jobs.pop(key, None)
        self._stray_keys.pop(key, None)
        if gang:
            self._jobs[key] = gang
        if stray:
            self._stray_keys[key] = stray

    def slips_of_job(self, pod: LivePod) -> list[str]:
        """Return what to say of each key under our prefix that means nothing on the pod's Job."""
        job = pod.standing.job
        return list(slips_of_job(job, self._stray_keys.get(claim_key(pod.namespace, job), ()))) if job else []

    def replace(self, key: str, former: LivePod | None, pod: LivePod | None) -> None:
        self.version += 1
        self.leaving.discard(key)
        if pod and pod.node and pod.standing.leaving:
            self.leaving.add(key)
        if pod and not pod.node:
            self.unbound[key] = None
        else:
            self.unbound.pop(key, None)
        if former:
            self._count_rank(former, -1)
            if former.standing.gang_name:
                self._index_of(former).discard(claim_key(former.namespace, former.standing.gang_name), key)
        if pod:
            self._count_rank(pod, 1)
            if pod.standing.gang_name:
                self._index_of(pod).add(claim_key(pod.namespace, pod.standing.gang_name), key)

    def _count_rank(self, pod: LivePod, step: int) -> None:
        if pod.node and not (pod.standing.rooted and pod.cards is None):
            rank = pod.needs.hints.bid is None, pod.standing.priority
            self.ranks[rank] += step
            if not self.ranks[rank]:
                del self.ranks[rank]

    def _index_of(self, pod: LivePod) -> KeyIndex:
        return self._of_gang if pod.standing.gang else self._of_job

    def is_queued(self, pod: LivePod) -> bool:
        """Return whether Kueue admits and evicts it. Our gangs, quotas and preemption then leave it alone."""
        return self._hosts.kueue and pod.needs.hints.queued

    def gang_of(self, pod: LivePod) -> Gang | None:
        if self.is_queued(pod):
            return None
        return pod.standing.gang or self._jobs.get(claim_key(pod.namespace, pod.standing.job))

    def members(self, gang: str) -> set[str]:
        return {*self._of_gang[gang], *(self._of_job[gang] if gang in self._jobs else ())}

    def gang_members(self, pod: LivePod) -> set[str]:
        """Return the keys of the pods in this pod's gang, or none if it is in no gang."""
        gang = self.gang_of(pod)
        return self.members(claim_key(pod.namespace, gang.name)) if gang else set()

    def gangs(self) -> set[str]:
        return {*self._of_gang.names(), *(self._jobs.keys() & self._of_job.names())}
