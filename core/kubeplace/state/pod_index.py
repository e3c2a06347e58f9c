"""The pods that wait, the members of each gang, and the ranks that run."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from kubeplace.api.names import GANG_SIZE, Json
from kubeplace.placement.keys import KeyIndex, claim_key, name_in, namespace_of
from kubeplace.policy.hosts import Hosts
from kubeplace.state.pods import LivePod
from kubeplace.workload.gangs import Gang, gang_of_job, gang_of_owner
from kubeplace.workload.mistakes import Key, keys_of_job, slips_of_job
from kubeplace.workload.owners.kinds import COSCHEDULING
from kubeplace.workload.owners.model import Owner
from kubeplace.workload.topology import ANNOTATIONS as TOPOLOGY_ANNOTATIONS
from kubeplace.workload.topology import ANYWHERE


class PodChange(NamedTuple):
    """A pod that has changed, the node that it is or was on, and the keys of its former and present gangs."""

    key: str
    node: str
    gangs: set[str]


class PodIndex:
    """Gangs, Jobs and owners go by namespace/name. The setters return whether any pod's gang has changed."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        # The keys of the pods without a node, in the order in which they came.
        self.unbound: dict[str, None] = {}
        self.leaving: set[str] = set()
        # How many bound pods an eviction could remove, by whether they are not spot, and by priority.
        self.ranks = Counter[tuple[bool, int]]()
        # Grows with each change of a pod, or of its gang. A new resourceVersion alone is no change.
        self.version = 0
        self.watchers: list[Callable[[PodChange], None]] = []
        # By namespace, how many pods have finished or gone.
        self.departed = Counter[str]()
        # Whether a gang that nobody declared is evicted whole, as a declared one is.
        self.evicts_inferred_gangs = False
        self._jobs: dict[str, Gang] = {}
        self._jobs_with_topology: set[str] = set()
        self._job_succeeded: dict[str, int] = {}
        self._stray_keys: dict[str, tuple[Key, ...]] = {}
        # By kind, for each that the cluster serves.
        self._owners: dict[str, dict[str, Owner]] = {}
        # The pods that have a Job, an owner or a gang of their own; and the gangs of those that have one.
        self._pods: dict[str, LivePod] = {}
        self._gangs: dict[str, Gang] = {}
        self._of_gang, self._of_job, self._of_owner = KeyIndex(), KeyIndex(), KeyIndex()

    def set_job(self, key: str, manifest: Json | None) -> bool:
        metadata = manifest["metadata"] if manifest else {}
        gang = gang_of_job(name_in(key), metadata.get("annotations") or {})
        stray, succeeded = keys_of_job(metadata), _succeeded(manifest)
        former = self._jobs.pop(key, None)
        self._stray_keys.pop(key, None)
        has_progressed = self._job_succeeded.pop(key, 0) != succeeded
        if gang:
            self._jobs[key] = gang
        self._jobs_with_topology.discard(key)
        if not TOPOLOGY_ANNOTATIONS.isdisjoint(metadata.get("annotations") or ()):
            self._jobs_with_topology.add(key)
        if stray:
            self._stray_keys[key] = stray
        if succeeded:
            self._job_succeeded[key] = succeeded
        self.version += has_progressed
        if has_progressed:
            for member in self._gangs.keys() & self._of_job[key]:
                self._tell(member, "", set())
        return gang != former and self._regroup(self._of_job[key])

    def set_served(self, kind: str, *, served: bool) -> bool:
        """Take note of whether the cluster has this kind of owner. If not, its marks mean nothing."""
        if served == self.serves(kind):
            return False
        if served:
            self._owners[kind] = {}
        else:
            del self._owners[kind]
        pods = self._pods.items()
        return self._regroup(key for key, pod in pods if _owner_key(pod).startswith(f"{kind} "))

    def serves(self, kind: str) -> bool:
        return kind in self._owners

    def set_owner(self, kind: str, key: str, owner: Owner | None) -> bool:
        changed = self.set_served(kind, served=True) if owner else False
        owners = self._owners.get(kind, {})
        former = owners.pop(key, None)
        if owner:
            owners[key] = owner
        return (owner != former and self._regroup(self._of_owner[f"{kind} {key}"])) or changed

    def owner_of(self, pod: LivePod) -> Owner | None:
        named = pod.standing.membership
        return self._owners.get(named.kind, {}).get(claim_key(pod.namespace, named.owner)) if named else None

    def succeeded_of_job(self, namespace: str, job: str) -> int:
        """Return how many pods the Job's status counts as succeeded."""
        return self._job_succeeded.get(claim_key(namespace, job), 0)

    def slips_of_job(self, pod: LivePod) -> list[str]:
        """Return what to say of each key that means nothing on the pod's Job, or without a gang."""
        standing, job = pod.standing, claim_key(pod.namespace, pod.standing.job)
        found = list(slips_of_job(standing.job, self._stray_keys.get(job, ()))) if standing.job else []
        has_wishes = job in self._jobs_with_topology or standing.topology != ANYWHERE
        if has_wishes and not (self.gang_of(pod) or standing.membership or pod.needs.hints.queued):
            found.append(f"The topology that it asks for is ignored, as it is in no gang: add {GANG_SIZE}")
        return found

    def replace(self, key: str, former: LivePod | None, pod: LivePod | None) -> None:
        gangs = self._gang_keys(key)
        self.leaving.discard(key)
        if pod and pod.node and pod.standing.leaving:
            self.leaving.add(key)
        if pod and not pod.node:
            self.unbound[key] = None
        else:
            self.unbound.pop(key, None)
        if former:
            self._count_rank(former, -1)
            self._leave(key)
        if pod:
            self._count_rank(pod, 1)
            self._join(key, pod)
        else:
            self.departed[namespace_of(key)] += 1
        if not (former and pod and replace(former, resource_version=pod.resource_version) == pod):
            self._tell(key, (pod and pod.node) or (former and former.node) or "", gangs)

    def _gang_keys(self, key: str) -> set[str]:
        gang = self._gangs.get(key)
        return {claim_key(namespace_of(key), gang.name)} if gang else set()

    def _tell(self, key: str, node: str, former_gangs: set[str]) -> None:
        self.version += 1
        for watcher in self.watchers:
            watcher(PodChange(key, node, former_gangs | self._gang_keys(key)))

    def _count_rank(self, pod: LivePod, step: int) -> None:
        if pod.node and not (pod.standing.rooted and pod.cards is None):
            rank = pod.needs.hints.bid is None, pod.standing.priority
            self.ranks[rank] += step
            if not self.ranks[rank]:
                del self.ranks[rank]

    def _join(self, key: str, pod: LivePod) -> None:
        standing = pod.standing
        if not (standing.gang or standing.job or standing.membership):
            return
        self._pods[key] = pod
        if standing.job:
            self._of_job.add(claim_key(pod.namespace, standing.job), key)
        if standing.membership:
            self._of_owner.add(_owner_key(pod), key)
        gang = self._resolve(pod)
        if gang:
            self._gangs[key] = gang
            self._of_gang.add(claim_key(pod.namespace, gang.name), key)

    def _leave(self, key: str) -> None:
        pod, gang = self._pods.pop(key, None), self._gangs.pop(key, None)
        if pod:
            self._of_job.discard(claim_key(pod.namespace, pod.standing.job), key)
            self._of_owner.discard(_owner_key(pod), key)
        if pod and gang:
            self._of_gang.discard(claim_key(pod.namespace, gang.name), key)

    def _regroup(self, keys: Iterable[str]) -> bool:
        changed = False
        for key in list(keys):
            pod, former, gangs = self._pods[key], self._gangs.get(key), self._gang_keys(key)
            self._leave(key)
            self._join(key, pod)
            self._tell(key, pod.node, gangs)
            changed = changed or self._gangs.get(key) != former
        return changed

    def _resolve(self, pod: LivePod) -> Gang | None:
        standing, membership = pod.standing, pod.standing.membership
        gang = standing.gang or self._jobs.get(claim_key(pod.namespace, standing.job))
        if membership and (self.serves(membership.kind) or membership.kind == COSCHEDULING):
            gang = gang_of_owner(membership, self.owner_of(pod), gang)
        if gang is None or gang.error:
            return gang
        if isinstance(standing.topology, str):
            return replace(gang, error=standing.topology)
        return gang.asking(standing.topology).checked()

    def is_queued(self, pod: LivePod) -> bool:
        """Return whether Kueue admits and evicts it. It is then in no quota of ours, and is not preempted."""
        return self._hosts.kueue and pod.needs.hints.queued

    def gang_of(self, pod: LivePod) -> Gang | None:
        """Return the gang of any pod, also of one that the mirror does not have.

        Kueue may admit a part of a workload, so a pod of its is only in a gang that somebody has declared.
        """
        gang = self._gangs.get(pod.key) if self._pods.get(pod.key) is pod else self._resolve(pod)
        return None if gang and gang.inferred and self.is_queued(pod) else gang

    def members(self, gang: str) -> set[str]:
        return set(self._of_gang[gang])

    def with_size(self, key: str, gang: Gang) -> Gang:
        """Return the gang as it is, or if it has no size, as the first member that states one has it."""
        if gang.size:
            return gang
        stated = (self.gang_of(self._pods[member]) for member in sorted(self._of_gang[key]))
        return next((own for own in stated if own and own.size), gang)

    def has_waiting_members(self, gang: str) -> bool:
        return any(key in self.unbound for key in self._of_gang[gang])

    def gang_members(self, pod: LivePod) -> set[str]:
        """Return the keys of the pods in this pod's gang, or none if it is in no gang."""
        gang = self.gang_of(pod)
        return self.members(claim_key(pod.namespace, gang.name)) if gang else set()

    def gangs_of_owner(self, pod: LivePod) -> dict[str, Gang]:
        """Return, by their keys, the gangs of the pod's owner that have a bound member."""
        keys = (key for key in self._of_owner[_owner_key(pod)] if key not in self.unbound)
        return {
            claim_key(pod.namespace, gang.name): gang for gang in filter(None, map(self._gangs.get, keys))
        }

    def gangs(self) -> set[str]:
        return set(self._of_gang.names())


def _owner_key(pod: LivePod) -> str:
    named = pod.standing.membership
    return f"{named.kind} {claim_key(pod.namespace, named.owner)}" if named else ""


def _succeeded(job: Json | None) -> int:
    """A pod is listed as uncounted before it may be removed, so the sum misses none that is gone."""
    status = (job or {}).get("status") or {}
    uncounted = (status.get("uncountedTerminatedPods") or {}).get("succeeded") or ()
    return int(status.get("succeeded") or 0) + len(uncounted)
