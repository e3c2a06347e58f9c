"""Shares a full cluster: it holds room for gangs and for pods that preempt, and evicts whom they displace.

Room is claimed and verified before anybody is evicted, so no eviction is for room that another pod then gets.
"""

import asyncio
import logging
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress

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
from kubeplace.placement.keys import namespace_of
from kubeplace.scheduling.borrowers import borrowers_to_evict, owners_waiting
from kubeplace.scheduling.gangs import Grant, Means, Member, WorkloadPlacer
from kubeplace.scheduling.nominations import nominations_for
from kubeplace.scheduling.pending import is_worth_it, means_of, pending_workloads
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.queue import PendingWorkload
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
    """Serves the pending workloads in rounds. Without `evicts`, gangs get only free room."""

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
        self._lookups = Lookups(client, cache.mirror, nodes, clock)
        self._nominations = Nominations(client, cache.mirror, clock, self._lookups.is_provisioning)
        self._gangs = PartialGangs(cache.mirror, self._lookups, evictor, scheduler, gang_seconds, clock)
        # By a workload's name: since when it would fit; and until when it rests after a failure.
        self._fitting: dict[str, float] = {}
        self._resting: dict[str, float] = {}
        self._failures: dict[str, int] = {}
        self._told: dict[str, str] = {}
        # By a nomination's name: the pods that its affinity needs.
        self._anchors: dict[str, set[str]] = {}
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
                log.warning(
                    "cannot make room: %s", error, exc_info=not isinstance(error, ClusterError | TimeoutError)
                )
                seen = None
                await asyncio.sleep(1)
            # Searches that find nothing take at most half of the operator's time.
            await asyncio.sleep(max(_ROUND_SECONDS, min(time.process_time() - began, _LOOK_AGAIN_SECONDS)))

    async def _round(self) -> None:
        mirror = self._mirror
        if self._evicts:
            await self._evict_borrowers()
        waiting = pending_workloads(mirror, self._scheduler)
        self._forget_all_but({workload.name for workload in waiting})
        if waiting:
            self._lookups.refresh()
        tenants = {workload.first.namespace for workload in waiting}
        gangs_left = sum(bool(workload.gang) for workload in waiting)
        settled, room_is_due = set[Hashable](), False
        for workload in waiting:
            gangs_left -= bool(workload.gang)
            alike = (
                workload.name if self._nominations.shunned_by(workload.first) else workload.equivalence_key
            )
            if alike in settled or workload.name in self._resting or (workload.gang and room_is_due):
                continue
            means = means_of(mirror, workload, tenants, self._clock.wall())
            means = [way for way in means if self._evicts or way is Means.WAIT]
            # A single pod with no means is looked at only to keep the gangs behind it from taking its room.
            if not (workload.gang or means or gangs_left):
                continue
            if not await self._serve_safely(workload, means):
                settled.add(alike)
            room_is_due |= self._clock.monotonic() - self._fitting.get(workload.name, -np.inf) < _TURN_SECONDS
            await asyncio.sleep(0)

    async def _evict_borrowers(self) -> None:
        owners, members = owners_waiting(self._mirror), []
        if owners:
            self._lookups.refresh()
        for pod in owners:
            # A pod that cannot be fetched or checked evicts nobody, and stops no other.
            with suppress(InputError, ClusterError):
                member, known = await self._lookups.applicant(pod)
                if known:
                    members.append(member)
        if not members:
            return
        filters = await self._lookups.rules(members)
        manifests = {member.pod.key: member.manifest for member in members}
        for pod, room, borrowers in list(borrowers_to_evict(self._mirror, filters, manifests)):
            message = f"Preempted for {pod.namespace}/{pod.name}: Reservation {room.consumer} is needed"
            await self._evictor.evict({one.key: (one, message) for one in borrowers})

    def _forget_all_but(self, names: set[str]) -> None:
        now, nominated = self._clock.monotonic(), self._nominations.names()
        self._fitting = {name: since for name, since in self._fitting.items() if name in names}
        self._told = {name: text for name, text in self._told.items() if name in names}
        self._resting = {name: until for name, until in self._resting.items() if until > now}
        self._failures = {name: n for name, n in self._failures.items() if name in names or name in nominated}
        self._anchors = {name: keys for name, keys in self._anchors.items() if name in nominated}
        self._hopeless.clear()

    async def _serve_safely(self, workload: PendingWorkload, means: list[Means]) -> bool:
        """Return False if workloads like this one need not be tried in this round. Raises nothing."""
        try:
            return await self._serve(workload, means)
        except InputError as error:
            await self._tell(workload, str(error))
        except Exception as error:  # one bad pod must not stop the others
            expected = isinstance(error, ClusterError | TimeoutError)
            log.warning("cannot make room for %s: %s", workload.name, error, exc_info=not expected)
            self._rest(workload, _REST_SECONDS)
        return True

    async def _serve(self, workload: PendingWorkload, means: list[Means]) -> bool:
        """Try each way to get the workload room, the mildest first. Return whether room is now held."""
        need = await self._need(workload)
        if need > len(workload.pods):
            return False
        members, checkable = await self._members(workload)
        first = members[0]
        if not workload.gang and take_room(self._mirror, first.pod, first.case):
            return False
        filtered = self._lookups.static_rules.equivalence_key(first.manifest), first.allowed.tobytes()
        likeness = first.pod.equivalence_key, first.pod.standing, filtered, *means
        if likeness in self._hopeless:
            return False
        # Nobody is evicted, and no node drains, for a pod that might not land.
        for way in (Means.FREE, *(means if checkable else ())):
            grant = await self._find(workload, members, need, way)
            if grant and is_worth_it(workload, way, grant):
                self._fitting.pop(workload.name, None)
                return await self._enact(workload, grant, patient=way is Means.WAIT)
            if grant and way is Means.FREE:
                self._fitting.setdefault(workload.name, self._clock.monotonic())
                return False
        self._fitting.pop(workload.name, None)
        if checkable and not workload.gang:
            self._hopeless.add(likeness)
        return False

    async def _members(self, workload: PendingWorkload) -> tuple[list[Member], bool]:
        """Return its pods, the most complex first, and whether all that decides where they land is known."""
        members, checkable = [], True
        for pod in workload.pods:
            member, known = await self._lookups.applicant(pod)
            shunned = self._nominations.shunned_by(pod)
            if shunned:
                usable = np.array([node not in shunned for node in self._lookups.nodes], np.bool_)
                member = member._replace(allowed=member.allowed & usable)
            members.append(member)
            checkable = checkable and known and not shunned
        return sorted(members, key=lambda member: -len(member.case.shape.request.groups)), checkable

    async def _need(self, workload: PendingWorkload) -> int:
        """Return how many more of its pods must be placed for it to run."""
        if workload.gang is None:
            return 1
        size = await self._lookups.size_of(workload.first.namespace, workload.gang)
        members = (self._mirror.pods[key] for key in self._mirror.roster.members(workload.name))
        need = size - sum(bool(pod.node) and not pod.standing.leaving for pod in members)
        if need > 1:
            need -= await self._lookups.succeeded(workload.name, workload.pods)
        if need > len(workload.pods):
            await self._tell(
                workload, f"Waiting for {need - len(workload.pods)} more of its gang {workload.gang.name}"
            )
        return max(need, 1)

    async def _find(
        self, workload: PendingWorkload, members: Sequence[Member], need: int, way: Means
    ) -> Grant | None:
        """Search for room, and again whenever it would evict in a namespace whose budgets are unread."""
        mirror, budgets, namespaces = self._mirror, Budgets(), set[str]()
        filters = await self._lookups.rules(members)
        anchors = set[str]().union(*self._anchors.values())
        while all(pod.key in mirror.roster.unbound and pod.key not in mirror.claims for pod in workload.pods):
            placer = WorkloadPlacer(
                mirror, list(self._lookups.nodes), filters, budgets, self._clock.wall, anchors
            )
            grant = placer.grant(members, need, way, workload.domain)
            touched = set(map(namespace_of, grant.evicted if grant else ()))
            if touched <= namespaces:
                return grant
            namespaces |= touched
            budgets = await self._lookups.budgets(namespaces)
        return None

    async def _enact(self, workload: PendingWorkload, grant: Grant, *, patient: bool) -> bool:
        """Claim the rooms, and evict their victims once all are verified. Return whether that worked."""
        mirror, rooms = self._mirror, list[Claim]()
        wanted = list(nominations_for(mirror, workload, grant, patient=patient))
        whom = f"the gang {workload.name}" if workload.gang else workload.name
        victims = {
            key: (mirror.pods[key], f"Preempted for {whom}: {grant.victims[key]}") for key in grant.evicted
        }
        await self._nominations.release(*grant.displaced)
        async with asyncio.timeout(_CLAIM_SECONDS + len(wanted)):
            for consumer, holding in wanted:
                rooms.append(await claims.create(self._client, self._cache, consumer, holding))
                if rooms[-1].conflict:
                    await self._nominations.release(*rooms)
                    self._rest(workload, _ROUND_SECONDS)
                    return False
        # A node may drain for an hour, which is too long to shield a pod from everybody.
        self._anchors[workload.name] = set() if patient else grant.anchors
        refusal = await self._evictor.evict(victims)
        if refusal:
            await self._nominations.release(*rooms)
            self._rest(workload, _REST_SECONDS)
            await self._tell(workload, f"A pod that it would preempt cannot be evicted: {refusal}")
        return not refusal

    def _rest(self, workload: PendingWorkload, seconds: float) -> None:
        """Leave the workload alone for a while, and twice as long after each further failure."""
        failures = self._failures[workload.name] = self._failures.get(workload.name, 0) + 1
        self._resting[workload.name] = self._clock.monotonic() + min(
            seconds * 2 ** min(failures - 1, 10), _LONGEST_REST_SECONDS
        )

    async def _tell(self, workload: PendingWorkload, message: str) -> None:
        if workload.gang and self._told.get(workload.name) != message:
            self._told[workload.name] = message
            await self._evictor.tell(workload.first, "GangWaits", message)
