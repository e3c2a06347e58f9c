"""The pods that wait, the members of each gang, and the ranks that run."""

from collections import Counter

from kubeplace.api.names import Json
from kubeplace.policy.hosts import Hosts
from kubeplace.state.pods import LivePod, claim_key
from kubeplace.workload.gangs import Gang, gang_of_job
from kubeplace.workload.mistakes import Key, keys_of_job, slips_of_job


class PodIndex:
    """Gangs and Jobs go by namespace/name."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self.unbound: dict[str, None] = {}
        self.leaving: set[str] = set()
        # Of the bound pods that an eviction would remove: (whether it is not spot, its priority).
        self.ranks = Counter[tuple[bool, int]]()
        # Grows with each change of a pod.
        self.version = 0
        self._of_gang: dict[str, set[str]] = {}
        self._of_job: dict[str, set[str]] = {}
        self._jobs: dict[str, Gang] = {}
        self._stray_keys: dict[str, tuple[Key, ...]] = {}

    def set_job(self, key: str, manifest: Json | None) -> None:
        metadata = manifest["metadata"] if manifest else {}
        gang, stray = (
            gang_of_job(key.partition("/")[2], metadata.get("annotations") or {}),
            keys_of_job(metadata),
        )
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
        (self.leaving.add if pod and pod.node and pod.standing.leaving else self.leaving.discard)(key)
        if not pod or pod.node:
            self.unbound.pop(key, None)
        else:
            self.unbound[key] = None
        for version, step in ((former, -1), (pod, 1)):
            if version is None:
                continue
            standing = version.standing
            if version.node and not (standing.rooted and version.cards is None):
                self.ranks[rank := (version.needs.hints.bid is None, standing.priority)] += step
                if not self.ranks[rank]:
                    del self.ranks[rank]
            index, name = (
                (self._of_gang, standing.gang.name) if standing.gang else (self._of_job, standing.job)
            )
            if name:
                members = index.setdefault(name := claim_key(version.namespace, name), set())
                (members.add if step > 0 else members.discard)(key)
                if not members:
                    del index[name]

    def is_queued(self, pod: LivePod) -> bool:
        """Kueue admits it and evicts it, so our gangs, quotas and preemption leave it alone."""
        return self._hosts.kueue and pod.needs.hints.queued

    def gang_of(self, pod: LivePod) -> Gang | None:
        standing = pod.standing
        if self.is_queued(pod):
            return None
        return standing.gang or (
            self._jobs.get(claim_key(pod.namespace, standing.job)) if standing.job else None
        )

    def members(self, gang: str) -> set[str]:
        of_job = self._of_job.get(gang, set()) if gang in self._jobs else set()
        return self._of_gang.get(gang, set()) | of_job

    def gangs(self) -> set[str]:
        return self._of_gang.keys() | (self._jobs.keys() & self._of_job.keys())
