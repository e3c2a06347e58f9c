"""Carries out what a search has found.

Room is claimed and verified before anybody is evicted, so no eviction is for room that another pod then gets.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from kubeplace.cluster import claims
from kubeplace.cluster.back_off import BackOff
from kubeplace.cluster.batches import for_each
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.clock import Clock
from kubeplace.cluster.eviction import is_by_a_budget
from kubeplace.operator.evictor import Evictor
from kubeplace.operator.preemption.changes import Alarm
from kubeplace.operator.preemption.expected import ExpectedMembers
from kubeplace.operator.preemption.nominations import Nominations
from kubeplace.operator.preemption.requests import Requests
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import ANOTHER_TENANT, namespace_of
from kubeplace.scheduling.gangs import Grant, Member
from kubeplace.scheduling.nominations import nominations_for
from kubeplace.scheduling.queue import PendingWorkload

log = logging.getLogger(__name__)

_CLAIM_SECONDS = 20.0
_AFTER_A_RACE_SECONDS, _REST_SECONDS, _LONGEST_REST_SECONDS = 0.2, 2.0, 30.0


@dataclass
class Attempt:
    """How a `guarded` block has ended: with a workload that cannot be read, or with another error."""

    is_unreadable: bool = False
    has_failed: bool = False


class Grants:
    """A workload that an attempt has failed for rests, and `look` is set to the end of that."""

    def __init__(
        self,
        client: Client,
        cache: Cache,
        requests: Requests,
        nominations: Nominations,
        expected: ExpectedMembers,
        evictor: Evictor,
        clock: Clock,
        look: Alarm,
    ) -> None:
        self._client, self._cache, self._mirror, self._look = client, cache, cache.mirror, look
        self._requests, self._nominations, self._expected, self._evictor = (
            requests,
            nominations,
            expected,
            evictor,
        )
        # By the key of a workload's first pod.
        self._resting = BackOff(clock, _LONGEST_REST_SECONDS)
        # By a nomination's name: the pods that its affinity needs.
        self._anchors: dict[str, set[str]] = {}

    def anchors(self) -> set[str]:
        """Return the pods that nominees need, and that nobody may evict."""
        self._anchors = {
            name: keys for name, keys in self._anchors.items() if self._mirror.rooms.nominated_for(name)
        }
        return set[str]().union(*self._anchors.values())

    @asynccontextmanager
    async def guarded(self, workload: PendingWorkload) -> AsyncIterator[Attempt]:
        """Keep one workload's error from stopping the others."""
        attempt = Attempt()
        try:
            yield attempt
        except InputError as error:
            attempt.is_unreadable = True
            await self._requests.tell(workload, str(error))
        except Exception as error:
            attempt.has_failed = True
            expected = isinstance(error, ClusterError | TimeoutError)
            log.warning("cannot make room for %s: %s", workload.name, error, exc_info=not expected)
            self.rest(workload)

    def rest(self, workload: PendingWorkload, seconds: float = _REST_SECONDS) -> None:
        self._resting.fail(workload.first.key, seconds)
        self._look.set(self._resting.until(workload.first.key))

    def is_resting(self, workload: PendingWorkload) -> bool:
        self._look.set(self._resting.until(workload.first.key))
        return self._resting.waits(workload.first.key)

    async def enact(
        self, workload: PendingWorkload, members: Sequence[Member], grant: Grant, *, patient: bool
    ) -> bool:
        """Claim the rooms, and evict their victims once all are verified. Return whether that worked."""
        mirror, until = self._mirror, None if patient else self._expected.until()
        wanted = list(nominations_for(mirror, workload, grant, patient=patient, members=members, until=until))
        whom, victims = f"the gang {workload.name}" if workload.gang else workload.name, {}
        for key in grant.evicted:
            shown = whom if namespace_of(key) == workload.first.namespace else ANOTHER_TENANT
            victims[key] = mirror.pods[key], f"Preempted for {shown}: {grant.victims[key]}"
        await self._nominations.release(*grant.displaced)
        async with asyncio.timeout(_CLAIM_SECONDS + len(wanted)):
            rooms = await for_each(wanted, lambda one: claims.create(self._client, self._cache, *one))
        if any(room.conflict for room in rooms):
            await self._nominations.release(*rooms)
            self.rest(workload, _AFTER_A_RACE_SECONDS)
            return False
        # A node may drain for an hour, which is too long to shield a pod from everybody.
        self._anchors[workload.name] = set() if patient else grant.anchors
        refusal = await self._evictor.evict(victims, grant.despite_budgets, for_whom=whom)
        if refusal:
            await self._nominations.release(*rooms)
            self.rest(workload)
            log.info("cannot evict a pod for %s: %s", whom, refusal)
            why = _shown_refusal(workload.first.namespace, victims, refusal)
            await self._requests.tell(workload, f"A pod that it would preempt cannot be evicted: {why}")
        return not refusal


def _shown_refusal(namespace: str, victims: Iterable[str], refusal: str) -> str:
    """Return the API server's words only if they cannot be about another tenant's pod or budget."""
    if all(namespace_of(key) == namespace for key in victims):
        return refusal
    if is_by_a_budget(refusal):
        return "a PodDisruptionBudget does not allow that"
    return "the API server refuses, and the operator's log says why"
