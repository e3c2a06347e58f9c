"""The part of the operator that looks after Reservations, Audits and ActionPlans."""

import asyncio
from collections.abc import Sequence

from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client
from kubeplace.cluster.watch import Watches
from kubeplace.operator.nodes import NodeSync
from kubeplace.operator.optimising.audits import AuditSync
from kubeplace.operator.optimising.gang_rooms import GangRooms
from kubeplace.operator.optimising.plans import PlanSync
from kubeplace.operator.optimising.rechecks import Rechecks
from kubeplace.operator.preemption.expected import HoldLimits
from kubeplace.operator.reservations.sync import ReservationSync


class Optimiser:
    """Without a `planner` it evicts nothing, and needs no right to."""

    def __init__(
        self,
        client: Client,
        cache: Cache,
        nodes: NodeSync,
        planner: Sequence[str],
        holds: HoldLimits | None = None,
    ) -> None:
        self._mirror, self._reservations = cache.mirror, ReservationSync(client, cache, nodes)
        checks = Rechecks(client, cache.mirror, nodes.nodes, nodes.filter_inputs)
        gangs = GangRooms(client, cache, nodes, holds or HoldLimits())
        self._plans = PlanSync(client, cache.mirror, checks, self._plans_idle, gangs) if planner else None
        self._audits = AuditSync(client, planner, self._plans)
        parts = self._reservations, self._audits, self._plans
        self.watches = Watches(*(part.watch for part in parts if part))

    def _plans_idle(self) -> None:
        self._audits.resume()

    async def run(self) -> None:
        """Call once the ledger has been read."""
        self._mirror.watchers.append(self._reservations.consumer_changed)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.watches.run())
            await self.watches.wait_synced()
            tasks.create_task(self._reservations.run())
            tasks.create_task(self._audits.queue.run())
            if self._plans:
                tasks.create_task(self._plans.run())
