"""Takes a guarantee back from borrowers that a PodDisruptionBudget protects, after the quota's grace.

Each borrower's Allocation records when its grace ends and for whom, so a restart neither shortens nor
prolongs it. Whether the borrower must really leave is decided anew when that time has come.
"""

import logging
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import NamedTuple

from kubeplace.api.names import RECLAIM
from kubeplace.cluster import claims
from kubeplace.cluster.client import Client
from kubeplace.cluster.clock import Clock, stamp
from kubeplace.operator.evictor import Evictor
from kubeplace.placement.keys import namespace_of, shown_to
from kubeplace.policy.quotas import Item
from kubeplace.scheduling.eviction_rules import nominees_of, notice_to
from kubeplace.scheduling.gangs import Grant
from kubeplace.scheduling.queue import PendingWorkload
from kubeplace.state.claims import ReclaimNotice, RoomKind
from kubeplace.state.mirror import Mirror

log = logging.getLogger(__name__)

# A search for victims, given a test of whether a pod's budgets give way.
Search = Callable[[Callable[[str], bool]], Awaitable[Grant | None]]


class Reclaim(NamedTuple):
    grant: Grant
    # Whether the grace of all its victims is over.
    is_due: bool


class Reclaims:
    def __init__(self, client: Client, mirror: Mirror, evictor: Evictor, clock: Clock) -> None:
        self._client, self._mirror, self._evictor, self._clock = client, mirror, evictor, clock
        # By a waiting pod's key: what its workload is to get back. This only spares needless warnings.
        self._awaited: dict[str, Counter[Item]] = {}
        self._next_due = math.inf
        # The state of the cluster, the pods that have sought their guarantee in it, and those whose notices
        # those searches have met.
        self._state, self._sought, self._claimants = 0, set[str](), set[str]()

    def begin_round(self, state: int) -> None:
        if state != self._state:
            self._state, self._sought, self._claimants = state, set(), set()

    def end_round(self) -> bool:
        """Forget the workloads that no longer seek their guarantee. Return whether others may now get it."""
        unbound = self._mirror.roster.unbound
        lapsed = [key for key in self._awaited if key not in self._sought or key not in unbound]
        for key in lapsed:
            del self._awaited[key]
        return bool(lapsed) or not all(key in unbound for key in self._claimants)

    async def find(self, workload: PendingWorkload, search: Search) -> Reclaim | None:
        """Return the room that the workload gets back despite budgets, and warn those who must leave it."""
        mirror, first = self._mirror, workload.first
        grace = mirror.hosts.quotas.reclaim_grace(first.namespace)
        self._awaited.pop(first.key, None)
        self._sought.add(first.key)
        if grace is None:
            return None
        own, is_due = {pod.key for pod in workload.pods}, self._is_due

        def is_warned(key: str) -> bool:
            notice = notice_to(mirror, key)
            return notice is not None and (is_due(key) or notice.claimant in own)

        grant = await search(lambda key: is_warned(key) or not notice_to(mirror, key))
        if grant is None:
            return None
        # Pods that have been warned go before cheaper ones, or new borrowers could put the end off forever.
        for is_ready in (is_due, is_warned):
            ready = grant if all(map(is_ready, grant.despite_budgets)) else await search(is_ready)
            if ready:
                self._awaited[first.key] = self._charge_of(ready)
                return Reclaim(ready, is_ready is is_due)
        if not self._is_owed(first.namespace, self._charge_of(grant)):
            return None
        self._awaited[first.key] = self._charge_of(grant)
        notice = ReclaimNotice(math.ceil(self._clock.wall()) + grace, first.key)
        self._next_due = min(self._next_due, notice.due)
        for key in sorted(grant.despite_budgets):
            if not is_warned(key):
                await self._warn(key, notice, workload)
        return Reclaim(grant, is_due=False)

    def _is_due(self, key: str) -> bool:
        notice = notice_to(self._mirror, key)
        if notice:
            self._claimants.add(notice.claimant)
        if notice and notice.due > self._clock.wall():
            self._next_due = min(self._next_due, notice.due)
            return False
        return notice is not None

    def next_due(self) -> float:
        """Return when the first of the running graces ends that searches have met since the last call."""
        due, self._next_due = self._next_due, math.inf
        return due

    def _charge_of(self, grant: Grant) -> Counter[Item]:
        total = Counter[Item]()
        for holding in grant.places.values():
            total.update(dict(self._mirror.hosts.quotas.charge(holding.uses)))
        return total

    def _is_owed(self, namespace: str, charge: Counter[Item]) -> bool:
        """Return whether a guarantee covers this on top of what the tenant's other workloads get back."""
        mirror, quotas = self._mirror, self._mirror.hosts.quotas
        self._awaited = {key: one for key, one in self._awaited.items() if key in mirror.roster.unbound}
        # A nomination counts in its quotas already.
        rooms = mirror.rooms.of_kind(RoomKind.PREEMPTION)
        nominated = {pod.key for room in rooms for pod in nominees_of(mirror, room)}
        tenant, others = quotas.tenant(namespace).name, Counter[Item]()
        for key, awaited in self._awaited.items():
            if key not in nominated and quotas.tenant(namespace_of(key)).name == tenant:
                others.update(awaited)
        return not others or bool(quotas.cover(namespace, tuple((charge + others).items())))

    async def _warn(self, key: str, notice: ReclaimNotice, workload: PendingWorkload) -> None:
        """Tell the pod first, so that no grace runs of which it has not been told."""
        pod, claim = self._mirror.pods.get(key), self._mirror.claims.get(key)
        if not (pod and claim):
            return
        due = stamp(datetime.fromtimestamp(notice.due, UTC))
        whom = shown_to(pod.namespace, workload.name)
        message = (
            f"It has borrowed room that is guaranteed to {whom}. If that still waits at "
            f"{due}, this pod is deleted despite its PodDisruptionBudget"
        )
        await self._evictor.tell(pod, "Reclaiming", message)
        log.info("%s/%s must give room back to %s at %s", pod.namespace, pod.name, workload.name, due)
        patch = {"metadata": {"uid": claim.uid, "annotations": {RECLAIM: notice.text()}}}
        await self._client.patch(claims.allocation_path(key), patch)
