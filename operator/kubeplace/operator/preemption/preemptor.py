"""Shares a full cluster: it holds room for gangs and for pods that preempt, and evicts whom they displace."""

import asyncio
import logging

from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.operator.evictor import Evictor
from kubeplace.operator.lookups import Lookups
from kubeplace.operator.nodes import NodeSync
from kubeplace.operator.preemption.borrowers import evict_borrowers
from kubeplace.operator.preemption.changes import Changes
from kubeplace.operator.preemption.expected import ExpectedMembers, HoldLimits
from kubeplace.operator.preemption.gangs import PartialGangs
from kubeplace.operator.preemption.grants import Grants
from kubeplace.operator.preemption.holding import Holding
from kubeplace.operator.preemption.large_gangs import LargeGangs
from kubeplace.operator.preemption.nominations import Nominations
from kubeplace.operator.preemption.reasons import GangReasons
from kubeplace.operator.preemption.reclaims import Reclaims
from kubeplace.operator.preemption.requests import Requests
from kubeplace.operator.preemption.searches import Searches
from kubeplace.operator.preemption.serving import Serving
from kubeplace.scheduling.held_room import HoldCaps
from kubeplace.scheduling.pending_table import PendingTable
from kubeplace.scheduling.prospects import Prospects

log = logging.getLogger(__name__)

_TICK_SECONDS, _AFTER_AN_ERROR_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 1.0, 5.0
# Pods and claims wake the loop. Other changes are seen by their versions, within this time.
_IDLE_TICK_SECONDS = 0.75
# So many changed workloads are read before the watches get their turn again.
_READ_AT_ONCE = 64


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
        holds: HoldLimits | None = None,
        overrides_budgets: bool = False,
        caps: HoldCaps | None = None,
    ) -> None:
        mirror = self._mirror = cache.mirror
        self._nodes, self._evictor, self._evicts, self._clock = nodes, evictor, evicts, clock
        lookups = self._lookups = Lookups(client, mirror, nodes, clock)
        table = self._table = PendingTable(mirror, scheduler, lookups.node_rules_of)
        prospects = Prospects(mirror, table, lookups.watched_budgets, overrides=overrides_budgets)
        changes = self._changes = Changes(mirror, nodes, lookups, table, prospects, clock)
        expected = ExpectedMembers(client, mirror, clock, holds or HoldLimits())
        nominations = self._nominations = Nominations(
            client, mirror, clock, lookups.is_provisioning, expected
        )
        requests = Requests(mirror, lookups, nominations, expected, evictor, changes.hope)
        grants = Grants(client, cache, requests, nominations, expected, evictor, clock, changes.look)
        reclaims = Reclaims(client, mirror, evictor, clock) if overrides_budgets else None
        searches = Searches(mirror, lookups, requests, grants, reclaims, changes, clock)
        self._serving = Serving(
            mirror, table, prospects, changes, searches, grants, nominations, LargeGangs(clock)
        )
        self._holding = Holding(
            mirror, table, prospects, changes, lookups, requests, grants, nominations, evictor, clock, caps
        )
        self._reasons = GangReasons(mirror, table, changes, lookups, requests, grants, clock)
        self._awaited_kueue = False
        self._gangs = (
            PartialGangs(mirror, lookups, evictor, scheduler, gang_seconds, clock) if evicts else None
        )

    async def run(self) -> None:
        # The mirror knows all Nodes first. With only some, a round would find no room, and end every hold.
        while not self._mirror.hosts.labels.keys() <= self._nodes.nodes.keys():  # noqa: ASYNC110
            await asyncio.sleep(_TICK_SECONDS / 2)
        while True:
            pause = 0.0
            try:
                await self._nominations.tend()
                if self._changes.call_for_a_round():
                    await self._read_the_queue()
                    began = self._clock.cpu()
                    await self._round()
                    # Searches that find nothing take at most half of the operator's time.
                    pause = max(_TICK_SECONDS, min(self._clock.cpu() - began, _LONGEST_PAUSE_SECONDS))
                if self._gangs and self._may_evict:
                    await self._gangs.look(self._nominations.clearing())
            except Exception as error:  # the next round starts afresh
                log.warning(
                    "cannot make room: %s", error, exc_info=not isinstance(error, ClusterError | TimeoutError)
                )
                self._changes.hope.set_in(0)
                pause = _AFTER_AN_ERROR_SECONDS
            if pause or not self._nominations.are_at_rest:
                await asyncio.sleep(pause or _TICK_SECONDS)
            elif await self._changes.wait(_IDLE_TICK_SECONDS):
                # The members of a gang come close together.
                await asyncio.sleep(_TICK_SECONDS / 2)

    @property
    def _may_evict(self) -> bool:
        """Not before it can tell which pods Kueue has admitted, since those are evicted for nobody."""
        return self._evicts and not self._mirror.awaits_admissions()

    def _say_if_kueue_is_awaited(self) -> None:
        awaits_kueue = self._evicts and not self._may_evict
        if awaits_kueue and not self._awaited_kueue:
            log.warning("no pod is preempted until Kueue's Workloads have been read")
        elif self._awaited_kueue and not awaits_kueue:
            log.info("pods may be preempted again")
        self._awaited_kueue = awaits_kueue

    async def _read_the_queue(self) -> None:
        for _ in range(0, self._table.arrears, _READ_AT_ONCE):
            await asyncio.sleep(0)
            self._table.catch_up(_READ_AT_ONCE)

    async def _round(self) -> None:
        self._changes.begin_round()
        self._say_if_kueue_is_awaited()
        if self._may_evict:
            await evict_borrowers(self._mirror, self._lookups, self._evictor, self._changes.look)
        # Without the budgets, a search might choose victims of whom only some can be evicted.
        knows_budgets = self._mirror.disruption_budgets.are_known
        blocked = await self._serving.round(evicts=self._may_evict and knows_budgets)
        await self._holding.round()
        await self._reasons.round(blocked)
