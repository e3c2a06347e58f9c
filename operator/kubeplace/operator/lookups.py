"""What preemption must know beyond the ledger. What no watch brings is fetched, and kept while it holds."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from kubeplace.api.names import FINISHING, Json
from kubeplace.cluster import claims
from kubeplace.cluster.batches import for_each
from kubeplace.cluster.client import Client, path
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.cluster.snapshot import list_all, pods_without_a_node
from kubeplace.operator.nodes import NodeSync
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import claim_key
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.eviction_rules import nominees_of
from kubeplace.scheduling.gang_progress import GangProgress, progress_of
from kubeplace.scheduling.gangs import Member
from kubeplace.scheduling.node_filters import NodeFilters
from kubeplace.scheduling.node_filters.objects import VolumeClaim
from kubeplace.scheduling.node_filters.placed import Placement
from kubeplace.scheduling.node_filters.volume_binding import NO_PROVISIONER
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.rooms import case_without_metrics, with_reservations
from kubeplace.scheduling.snapshot import key_of
from kubeplace.state.claims import RoomKind
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.workload.gangs import Gang
from kubeplace.workload.pods import read_pod

_FRESH_SECONDS = 3.0
_MAX_MANIFESTS = 4096
_MAX_NAMESPACES = 1024
_WORTH_A_LIST = 64
# A Succeeded pod from this long before its gang's oldest member belongs to an earlier run of that name.
_SAME_RUN_SECONDS = 60


class _Succeeded(NamedTuple):
    """A namespace's Succeeded pods, when they were listed, and how many of its pods had departed by then."""

    pods: list[LivePod]
    at: float
    departed: int


class Lookups:
    def __init__(self, client: Client, mirror: Mirror, nodes: NodeSync, clock: Clock = SYSTEM_CLOCK) -> None:
        self._client, self._mirror, self._sync, self._inputs = client, mirror, nodes, nodes.filter_inputs
        self._clock = clock
        self._listed = TTLCache[Hashable, list[Json]](math.inf, _FRESH_SECONDS, clock.monotonic)
        # By a waiting pod's key: the version of its manifest, and that manifest.
        self._manifests = LRUCache[str, tuple[Hashable, Json]](_MAX_MANIFESTS)
        self._succeeded = LRUCache[str, _Succeeded](_MAX_NAMESPACES)
        # Until this time of the loop, a count of finished pods that was given out may be too low.
        self.doubtful_until = -math.inf
        self._version = -1
        self.nodes: dict[str, Json] = {}
        # The waiting pods that `rules` has put on their nominated nodes.
        self._nominees: list[str] = []
        self._filters: NodeFilters | None = None

    @property
    def static_rules(self) -> NodeFilters:
        """The filters with every bound pod. Their indexes take no memory until a pod has needed them."""
        if self._filters is None:
            self._filters = self._inputs.live_filters(self.nodes)
        return self._filters

    def refresh(self) -> None:
        """Call before each round, in which the nodes then stay the same."""
        self._listed.expire()
        for key in [key for key in self._manifests if key not in self._mirror.roster.unbound]:
            del self._manifests[key]
        if self._version != self._sync.version:
            self._version, self.nodes = self._sync.version, dict(self._sync.nodes)
            if self._filters:
                self._filters.set_nodes(self.nodes)

    async def listed(self, plural: str, namespace: str = "", **selectors: str) -> list[Json]:
        key = plural, namespace, *selectors.values()
        found = self._listed.get(key)
        if found is None:
            found = self._listed[key] = await list_all(self._client, "", plural, selectors, namespace)
        return found

    def node_rules_of(self, key: str) -> bytes:
        """Return a waiting pod's rules for nodes as JSON, or nothing if they are not known."""
        wishes = self._inputs.wishes.get(key)
        return wishes.rules if wishes else b""

    def _version_of(self, pod: LivePod) -> Hashable:
        return pod.standing.gated, self._inputs.wishes.get(pod.key)

    def _kept(self, pod: LivePod) -> Json | None:
        version, manifest = self._manifests.get(pod.key, (None, None))
        return manifest if version == self._version_of(pod) else None

    def _keep(self, key: str, version: Hashable, manifest: Json) -> None:
        manifest["metadata"].pop("managedFields", None)
        self._manifests[key] = version, manifest

    async def prefetch(self, pods: Sequence[LivePod]) -> None:
        """List the manifests of many waiting pods of one namespace, which is cheaper than to get each."""
        unknown = {pod.key: self._version_of(pod) for pod in pods if not self._kept(pod)}
        if len(unknown) < _WORTH_A_LIST:
            return
        for manifest in await pods_without_a_node(self._client, pods[0].namespace):
            key = key_of(manifest)
            if key in unknown:
                self._keep(key, unknown[key], manifest)

    async def applicant(self, pod: LivePod) -> tuple[Member, bool]:
        """Return the pod as a member, and whether all that decides its node is known. Raise InputError."""
        case, manifest = case_without_metrics(self._mirror, pod), self._kept(pod)
        if manifest is None:
            version = self._version_of(pod)
            manifest = await self._client.get(path("pods", pod.name, pod.namespace))
            if manifest is None or manifest["metadata"]["uid"] != pod.uid:
                raise InputError("it is gone")
            self._keep(pod.key, version, manifest)
        allowed, known = await self.within_reach(manifest, self.nodes)
        return Member(pod, case, manifest, allowed), known and not self._competes_for_a_volume(pod)

    def _unbound_claims(self, pod: LivePod) -> list[VolumeClaim]:
        placement, known = self._inputs.pods.get(pod.key), self._inputs.objects.claims
        keys = (claim_key(pod.namespace, name) for name in (placement.footprint.claims if placement else ()))
        return [known[key] for key in keys if key in known and not known[key].bound]

    def is_provisioning(self, pod: LivePod, node: str) -> bool:
        """Return whether kube-scheduler has chosen this node for the pod, and waits for its volume."""
        return any(claim.selected_node == node for claim in self._unbound_claims(pod))

    def _competes_for_a_volume(self, pod: LivePod) -> bool:
        """Return whether a nominee may take the free volume that this pod counts on."""
        classes = self._inputs.objects.classes
        wanted = {claim.storage_class for claim in self._unbound_claims(pod)}
        scarce = {name for name in wanted & classes.keys() if classes[name].provisioner in NO_PROVISIONER}
        if not scarce:
            return False
        rooms = self._mirror.rooms.of_kind(RoomKind.PREEMPTION)
        nominees = (
            other for room in rooms for other in nominees_of(self._mirror, room) if other.key != pod.key
        )
        return any(
            claim.storage_class in scarce for other in nominees for claim in self._unbound_claims(other)
        )

    async def within_reach(self, manifest: Json, nodes: Mapping[str, Json]) -> tuple[Mask, bool]:
        """Return the nodes that have a pod's volumes and other resources, and whether all is known."""
        filters = self.static_rules if nodes is self.nodes else NodeFilters(nodes, self._inputs.objects)
        known = not (filters.unchecked(manifest) or manifest["status"].get("nominatedNodeName"))
        return filters.within_reach(manifest), known

    async def rules(self, applicants: Sequence[Member]) -> NodeFilters:
        """Return the filters with every bound pod, and with the other pods for which room is held."""
        filters, own = self.static_rules, {one.pod.key for one in applicants}
        for key in self._nominees:
            filters.put_placement(key, self._inputs.bound(key))
        self._nominees = []
        for room in self._mirror.rooms.by_uid.values():
            for pod in nominees_of(self._mirror, room):
                waiting = self._inputs.pods.get(pod.key)
                if waiting and room.holding.node and not pod.node and pod.key not in own:
                    filters.put_placement(pod.key, Placement(waiting.footprint, room.holding.node))
                    self._nominees.append(pod.key)
        return filters

    async def budgets(self, namespaces: Iterable[str]) -> Budgets:
        """Return `watched_budgets`, as earlier releases were asked for them."""
        return self.watched_budgets()

    def watched_budgets(self) -> Budgets:
        return Budgets.watched(self._mirror.disruption_budgets, self._inputs.pods)

    async def size_of(self, namespace: str, gang: Gang) -> int:
        """Return how many pods the gang needs. Raise InputError if its owner has not been found."""
        size = self._mirror.roster.with_size(claim_key(namespace, gang.name), gang).size
        if not size:
            raise InputError(f"there is no PodGroup or other owner that gives the size of {gang.name}")
        return size

    async def progress(
        self, name: str, gang: Gang, waiting: Sequence[LivePod] = (), *, any_finished_will_do: bool = False
    ) -> GangProgress:
        """Return the gang's progress. If it seems short, finished pods that nobody has counted are sought."""
        progress = progress_of(self._mirror, name, gang, waiting)
        live = [*progress.running, *waiting]
        is_known = any_finished_will_do and progress.finished
        if live and not is_known and len(live) + progress.finished < progress.gang.size:
            progress = progress_of(self._mirror, name, gang, waiting, await self.succeeded(name, live))
        return with_reservations(self._mirror, progress)

    async def mark_finishing(self, pods: Sequence[LivePod]) -> None:
        """Record in their claims that a member has succeeded, since its pod may be cleaned away."""
        own = (self._mirror.claims.get(pod.key) for pod in pods)
        unmarked = [claims.allocation_path(claim.key) for claim in own if claim and not claim.finishing]
        mark = {"metadata": {"labels": {FINISHING: "true"}}}
        await for_each(unmarked, lambda address: self._client.patch(address, mark))

    async def succeeded(self, gang: str, members: Sequence[LivePod]) -> int:
        """Return how many members have done their work. They count towards the gang's size."""
        namespace, since = members[0].namespace, min(pod.created for pod in members) - _SAME_RUN_SECONDS
        jobs = {pod.standing.job for pod in members} - {""}
        done = await self._succeeded_in(namespace)
        return sum(
            (pod.created >= since or pod.standing.job in jobs)
            and bool((own := self._mirror.roster.gang_of(pod)) and claim_key(namespace, own.name) == gang)
            for pod in done
        )

    async def _succeeded_in(self, namespace: str) -> list[LivePod]:
        """A pod that succeeds leaves the watch, so they are listed again only after one has left."""
        known, departed = self._succeeded.get(namespace), self._mirror.roster.departed[namespace]
        if known and known.departed == departed:
            return known.pods
        if known and self._clock.monotonic() < known.at + _FRESH_SECONDS:
            self.doubtful_until = max(self.doubtful_until, known.at + _FRESH_SECONDS)
            return known.pods
        listed = await list_all(
            self._client, "", "pods", {"fieldSelector": "status.phase=Succeeded"}, namespace
        )
        pods = [LivePod.of(read_pod(pod)) for pod in listed]
        self._succeeded[namespace] = _Succeeded(pods, self._clock.monotonic(), departed)
        return pods
