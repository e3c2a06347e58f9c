"""What the arbiter must know beyond the ledger. It is fetched when it is needed, and kept for a moment."""

from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from kubeplace.api.names import PLACEHOLDER, Json
from kubeplace.cluster.cache import UNFINISHED
from kubeplace.cluster.client import Client, path
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.cluster.snapshot import list_all
from kubeplace.operator.nodes import NodeSync
from kubeplace.placement.errors import InputError
from kubeplace.planning.obstacles import budgets_of
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.gangs import Member
from kubeplace.scheduling.node_filters import (
    NodeFilters,
    depends_on_pods,
    foreign_requests,
    labels_of,
    unchecked,
)
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.snapshot import key_of
from kubeplace.scheduling.volumes import Volumes, claims_of
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod, claim_key
from kubeplace.workload.gangs import MAX_GANG, Gang
from kubeplace.workload.native import read_quantity
from kubeplace.workload.pods import read_pod

_FRESH_SECONDS = 3.0
_MANIFEST_SECONDS = 60.0
# A Succeeded pod from this long before its gang's oldest member belongs to an earlier run of that name.
_SAME_RUN_SECONDS = 60

_Value = TypeVar("_Value")


class Lookups:
    def __init__(self, client: Client, mirror: Mirror, nodes: NodeSync, clock: Clock = SYSTEM_CLOCK) -> None:
        self._client, self._mirror, self._sync, self._clock = client, mirror, nodes, clock
        self._kept: dict[Hashable, tuple[float, Any]] = {}
        self._version = -1
        self.nodes: dict[str, Json] = {}
        self.static_rules = NodeFilters({})

    def refresh(self) -> None:
        """Call before each round, in which the nodes then stay the same."""
        now = self._clock.monotonic()
        self._kept = {key: entry for key, entry in self._kept.items() if entry[0] > now}
        if self._version != self._sync.version:
            self._version, self.nodes = self._sync.version, dict(self._sync.nodes)
            self.static_rules = NodeFilters(self.nodes)

    async def _recent(
        self, key: Hashable, fetch: Callable[[], Awaitable[_Value]], seconds: float = _FRESH_SECONDS
    ) -> _Value:
        if key not in self._kept:
            self._kept[key] = self._clock.monotonic() + seconds, await fetch()
        value: _Value = self._kept[key][1]
        return value

    async def _get(
        self, plural: str, name: str, namespace: str = "", seconds: float = _FRESH_SECONDS
    ) -> Json | None:
        address = path(plural, name, namespace)
        return await self._recent(address, lambda: self._client.get(address), seconds)

    async def listed(self, plural: str, namespace: str = "", **selectors: str) -> list[Json]:
        key = plural, namespace, *selectors.values()
        return await self._recent(key, lambda: list_all(self._client, "", plural, selectors, namespace))

    async def applicant(self, pod: LivePod) -> tuple[Member, bool]:
        """And whether all that decides where it can land is known. Raises InputError."""
        catalogue, address = self._mirror.catalogue, path("pods", pod.name, pod.namespace)
        case = catalogue.without_metrics(catalogue.case(pod.namespace, pod.name, pod.needs))
        version = pod.uid, pod.standing.gated
        manifest = await self._recent(version, lambda: self._client.get(address), _MANIFEST_SECONDS)
        if manifest is None or manifest["metadata"]["uid"] != pod.uid:
            raise InputError("it is gone")
        allowed, known = await self.within_reach(manifest, self.nodes)
        return Member(pod, case, manifest, allowed), known

    async def within_reach(self, manifest: Json, nodes: Mapping[str, Json]) -> tuple[Mask, bool]:
        """The nodes that reach a pod's volumes and have its other resources; and whether that is all."""
        allowed, foreign = np.ones(len(nodes), np.bool_), foreign_requests(manifest)
        for name, amount in foreign.items():
            offered = (node["status"]["allocatable"].get(name, 0) for node in nodes.values())
            allowed &= np.array(
                [read_quantity(name, one) >= read_quantity(name, amount) for one in offered], np.bool_
            )
        known = not (
            set(unchecked(manifest)) - {"volumes", *foreign} or manifest["status"].get("nominatedNodeName")
        )
        try:
            allowed &= Volumes(nodes, [], await self._storage(manifest)).allowed(manifest)
        except InputError:
            known = False
        return allowed, known

    async def _storage(self, pod: Json) -> list[Json]:
        found = []
        for namespace, _, name in (key.partition("/") for key in claims_of(pod)):
            claim = await self._get("persistentvolumeclaims", name, namespace)
            volume = claim and claim["spec"].get("volumeName")
            found += [claim, await self._get("persistentvolumes", volume)] if volume else []
        return list(filter(None, found))

    async def rules(self, applicants: Sequence[Member]) -> NodeFilters:
        """With the running pods only where an applicant's own rules name them: listing them all is dear."""
        if not any(depends_on_pods(one.manifest) for one in applicants):
            return self.static_rules
        rules = NodeFilters(self.nodes)
        for pod in await self.listed("pods", **UNFINISHED):
            # A placeholder repels every pod, but leaves as soon as its node is of use.
            if PLACEHOLDER not in labels_of(pod):
                rules.put(key_of(pod), pod, pod["spec"].get("nodeName"))
        return rules

    async def budgets(self, namespaces: Iterable[str]) -> Budgets:
        of_pod, allowed = dict[str, list[str]](), dict[str, int]()
        for namespace in namespaces:
            budgets = await self.listed("poddisruptionbudgets", namespace)
            allowed |= {key_of(one): one.get("status", {}).get("disruptionsAllowed", 0) for one in budgets}
            for pod in await self.listed("pods", namespace, **UNFINISHED) if budgets else ():
                of_pod[key_of(pod)] = list(map(key_of, budgets_of(pod, budgets)))
        return Budgets(of_pod, allowed)

    async def size_of(self, namespace: str, gang: Gang) -> int:
        """Raises InputError."""
        if gang.size:
            return gang.size
        group = await self._get("podgroups", gang.name, namespace)
        size = group and group.get("spec", {}).get("minMember", 1)
        if not (isinstance(size, int) and 0 <= size <= MAX_GANG):
            raise InputError(f"there is no PodGroup {gang.name} with a minMember of up to {MAX_GANG}")
        return size

    async def succeeded(self, gang: str, members: Sequence[LivePod]) -> int:
        """Members that have done their work count towards its size."""
        namespace, since = members[0].namespace, min(pod.created for pod in members) - _SAME_RUN_SECONDS
        jobs = {pod.standing.job for pod in members} - {""}
        done = (
            LivePod.of(read_pod(pod))
            for pod in await self.listed("pods", namespace, fieldSelector="status.phase=Succeeded")
        )
        return sum(
            (pod.created >= since or pod.standing.job in jobs)
            and bool((own := self._mirror.roster.gang_of(pod)) and claim_key(namespace, own.name) == gang)
            for pod in done
        )
