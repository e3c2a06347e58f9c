"""Shares a full cluster: it holds room for gangs and for pods that preempt, and evicts whom they displace.

Room is claimed and verified before anybody is evicted, so no eviction is for room that another pod then gets.
"""

import asyncio
import logging
import time
from collections.abc import Hashable, Sequence

import numpy as np

from kubeplace.cluster import claims
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.operator.evictor import Evictor
from kubeplace.operator.lookups import Lookups
from kubeplace.operator.nodes import NodeSync
from kubeplace.operator.preemption.gangs import PartialGangs
from kubeplace.operator.preemption.nominations import Nominations
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.borrowers import borrowers_to_evict
from kubeplace.scheduling.gangs import Grant, Means, Member, WorkloadPlacer
from kubeplace.scheduling.nominations import nominations
from kubeplace.scheduling.pending import PendingWorkload, is_worth_it, means_of, pending_workloads
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.rooms import take_room
from kubeplace.state.claims import Claim

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.2
# Time alone changes what a waiting pod may do, and so does a budget, of which no event tells.
_LOOK_AGAIN_SECONDS = 5.0
# A pod that would fit, and is not bound, holds the gangs behind it up for this long.
_TURN_SECONDS = 10.0
_CLAIM_SECONDS = 20.0
_REST_SECONDS, _LONGEST_REST_SECONDS = 2.0, 30.0


class Preemptor:
    """Without `evicts`, gangs get only free room."""

    def __init__(
        self,
        client: Client,
        cache: Cache,
        nodes: NodeSync,
        evictor: Evictor,
        scheduler: str,
        *,
        evicts: bool,
        gang_seconds: float,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._clock = clock
        self._client, self._cache, self._mirror, self._nodes = client, cache, cache.mirror, nodes
        self._evictor, self._scheduler, self._evicts = evictor, scheduler, evicts
        self._dossiers, self._nominations = (
            Lookups(client, cache.mirror, nodes, clock),
            Nominations(client, cache.mirror, clock),
        )
        self._gangs = PartialGangs(cache.mirror, self._dossiers, evictor, scheduler, gang_seconds, clock)
        # By a petition's name: since when it would fit; and until when it rests after a failure.
        self._fitting: dict[str, float] = {}
        self._resting: dict[str, float] = {}
        self._failures: dict[str, int] = {}
        self._told: dict[str, str] = {}
        # The requests that have found nothing in this round.
        self._hopeless: set[Hashable] = set()

    async def run(self) -> None:
        mirror, seen, looked = self._mirror, object(), 0.0
        while True:
            began = time.process_time()
            state = mirror.roster.version, mirror.ledger.relief, mirror.catalogue.version, self._nodes.version
            try:
                await self._nominations.tend()
                if state != seen or self._clock.monotonic() - looked > _LOOK_AGAIN_SECONDS:
                    seen, looked = state, self._clock.monotonic()
                    await self._round()
                if self._evicts:
                    await self._gangs.look(self._nominations.clearing())
            except Exception as error:  # the next round starts afresh
                log.warning("arbiter: %s", error, exc_info=not isinstance(error, ClusterError | TimeoutError))
                seen = None
                await asyncio.sleep(1)
            # Searches that find nothing take at most half of the operator's time.
            await asyncio.sleep(max(_ROUND_SECONDS, min(time.process_time() - began, _LOOK_AGAIN_SECONDS)))

    async def _round(self) -> None:
        mirror, now = self._mirror, self._clock.monotonic()
        for pod, room, lodgers in list(borrowers_to_evict(mirror)) if self._evicts else ():
            message = f"Preempted for {pod.namespace}/{pod.name}: Reservation {room.consumer} is needed"
            await self._evictor.evict({one.key: (one, message) for one in lodgers})
        waiting = pending_workloads(mirror, self._scheduler)
        names = {one.name for one in waiting}
        self._fitting = {name: since for name, since in self._fitting.items() if name in names}
        self._told = {name: text for name, text in self._told.items() if name in names}
        self._resting = {name: until for name, until in self._resting.items() if until > now}
        self._failures = {
            name: n
            for name, n in self._failures.items()
            if name in names or name in self._nominations.names()
        }
        self._hopeless.clear()
        if waiting:
            self._dossiers.refresh()
        tenants, settled, room_is_due = {one.pods[0].namespace for one in waiting}, set[Hashable](), False
        gangs_left = sum(bool(one.gang) for one in waiting)
        for petition in waiting:
            pod, gangs_left = petition.pods[0], gangs_left - bool(petition.gang)
            # The pods of a ReplicaSet or a Job are alike, and fare the same.
            labels, owner = pod.identity or ({}, "")
            uniform = (pod.standing.job or "pod-template-hash" in labels) and not (
                petition.gang or self._nominations.shunned_by(pod)
            )
            alike = (owner, id(pod.needs)) if uniform else petition.name
            if alike in settled or petition.name in self._resting or (petition.gang and room_is_due):
                continue
            means = [
                one
                for one in means_of(mirror, petition, tenants, self._clock.wall())
                if self._evicts or one is Means.WAIT
            ]
            if not (petition.gang or means or gangs_left):
                continue
            try:
                if not await self._hear(petition, means):
                    settled.add(alike)
            except InputError as error:
                await self._tell(petition, str(error))
            except Exception as error:  # one bad pod must not stop the others
                expected = isinstance(error, ClusterError | TimeoutError)
                log.warning("cannot make room for %s: %s", petition.name, error, exc_info=not expected)
                self._rest(petition, _REST_SECONDS)
            room_is_due |= now - self._fitting.get(petition.name, -np.inf) < _TURN_SECONDS
            await asyncio.sleep(0)

    async def _hear(self, petition: PendingWorkload, means: list[Means]) -> bool:
        """Whether it has got room."""
        need = await self._need(petition)
        if need > len(petition.pods):
            return False
        applicants, certain = [], True
        for pod in petition.pods:
            one, known = await self._dossiers.applicant(pod)
            shunned = self._nominations.shunned_by(pod)
            usable = (
                np.array([node not in shunned for node in self._dossiers.nodes], np.bool_)
                if shunned
                else True
            )
            applicants.append(one._replace(allowed=one.allowed & usable))
            certain = certain and known and not shunned
        applicants.sort(key=lambda one: -len(one.case.shape.request.groups))
        if not petition.gang and take_room(self._mirror, petition.pods[0], applicants[0].case):
            return False
        first = applicants[0]
        rules = [first.manifest["spec"].get(part) for part in ("nodeSelector", "affinity", "tolerations")]
        likeness = (
            first.pod.namespace,
            id(first.pod.needs),
            first.pod.standing,
            repr(rules),
            first.allowed.tobytes(),
            *means,
        )
        if likeness in self._hopeless:
            return False
        # Nobody is evicted, and no node drains, for a pod that might not land.
        for way in (Means.FREE, *(means if certain else ())):
            if grant := await self._find(petition, applicants, need, way):
                if is_worth_it(petition, way, grant):
                    self._fitting.pop(petition.name, None)
                    return await self._enact(petition, grant, patient=way is Means.WAIT)
                if way is Means.FREE:
                    self._fitting.setdefault(petition.name, self._clock.monotonic())
                    return False
        self._fitting.pop(petition.name, None)
        self._hopeless.update([] if petition.gang or not certain else [likeness])
        return False

    async def _need(self, petition: PendingWorkload) -> int:
        if petition.gang is None:
            return 1
        size = await self._dossiers.size_of(petition.pods[0].namespace, petition.gang)
        members = (self._mirror.pods[key] for key in self._mirror.roster.members(petition.name))
        need = size - sum(bool(pod.node) and not pod.standing.leaving for pod in members)
        if need > 1:
            need -= await self._dossiers.succeeded(petition.name, petition.pods)
        if need > len(petition.pods):
            await self._tell(
                petition, f"Waiting for {need - len(petition.pods)} more of its gang {petition.gang.name}"
            )
        return max(need, 1)

    async def _find(
        self, petition: PendingWorkload, applicants: Sequence[Member], need: int, way: Means
    ) -> Grant | None:
        """Budgets are read for the namespaces that a search would touch, which is then made again."""
        mirror, budgets, namespaces = self._mirror, Budgets(), set[str]()
        rules, domain = await self._dossiers.rules(applicants), petition.gang.domain if petition.gang else ""
        while all(pod.key in mirror.roster.unbound and pod.key not in mirror.claims for pod in petition.pods):
            grant = WorkloadPlacer(mirror, list(self._dossiers.nodes), rules, budgets).grant(
                applicants, need, way, domain
            )
            if not (grant and (more := {key.partition("/")[0] for key in grant.evicted} - namespaces)):
                return grant
            budgets = await self._dossiers.budgets(namespaces := namespaces | more)
        return None

    async def _enact(self, petition: PendingWorkload, grant: Grant, *, patient: bool) -> bool:
        mirror, rooms = self._mirror, list[Claim]()
        manifests = list(nominations(mirror, petition, grant, patient=patient))
        whom = f"the gang {petition.name}" if petition.gang else petition.name
        victims = {
            key: (mirror.pods[key], f"Preempted for {whom}: {grant.victims[key]}") for key in grant.evicted
        }
        await self._nominations.release(*grant.displaced)
        async with asyncio.timeout(_CLAIM_SECONDS + len(manifests)):
            for manifest in manifests:
                rooms.append(await claims.store(self._client, self._cache, manifest))
                if rooms[-1].conflict:
                    await self._nominations.release(*rooms)
                    self._rest(petition, _ROUND_SECONDS)
                    return False
        if refusal := await self._evictor.evict(victims):
            await self._nominations.release(*rooms)
            self._rest(petition, _REST_SECONDS)
            await self._tell(petition, f"A pod that it would preempt cannot be evicted: {refusal}")
        return not refusal

    def _rest(self, petition: PendingWorkload, seconds: float) -> None:
        """Twice as long after each failure."""
        failures = self._failures[petition.name] = self._failures.get(petition.name, 0) + 1
        self._resting[petition.name] = self._clock.monotonic() + min(
            seconds * 2 ** min(failures - 1, 10), _LONGEST_REST_SECONDS
        )

    async def _tell(self, petition: PendingWorkload, message: str) -> None:
        if petition.gang and self._told.get(petition.name) != message:
            self._told[petition.name] = message
            await self._evictor.tell(petition.pods[0], "GangWaits", message)
