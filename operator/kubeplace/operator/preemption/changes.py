"""When the preemptor looks again: after a change, or at a time that a round has asked for, and never else."""

import asyncio
import math
from collections.abc import Hashable
from contextlib import suppress

from kubeplace.cluster.clock import Clock
from kubeplace.operator.lookups import Lookups
from kubeplace.operator.nodes import NodeSync
from kubeplace.scheduling.gangs import SOON_SECONDS
from kubeplace.scheduling.pending_table import PendingTable
from kubeplace.scheduling.prospects import Prospects
from kubeplace.state.mirror import Mirror
from kubeplace.state.pod_index import PodChange

# A timer may fire a little early.
_MOMENT = 0.001


class Alarm:
    """Rings at the earliest of the times that it was set to. Whoever needs a later one then sets it again."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._at = clock, math.inf

    def set(self, moment: float) -> None:
        """Set it to a time of the loop, unless that has passed."""
        if moment >= self._clock.monotonic():
            self._at = min(self._at, moment)

    def set_by_the_wall(self, moment: float) -> None:
        self.set_in(moment - self._clock.wall())

    def set_in(self, seconds: float) -> None:
        if seconds >= 0:
            self._at = min(self._at, self._clock.monotonic() + seconds)

    @property
    def seconds_left(self) -> float:
        return max(self._at - self._clock.monotonic(), 0)

    def rings(self) -> bool:
        """Return whether its time has come, and if so, stop it."""
        is_due = self._at <= self._clock.monotonic()
        if is_due:
            self._at = math.inf
        return is_due


class Changes:
    """Numbers the states of the cluster, so that a search that failed in this one is not made again.

    A waiting pod that comes or goes makes no new state. It only asks for a round.
    """

    def __init__(
        self,
        mirror: Mirror,
        nodes: NodeSync,
        lookups: Lookups,
        table: PendingTable,
        prospects: Prospects,
        clock: Clock,
    ) -> None:
        self._mirror, self._nodes, self._lookups = mirror, nodes, lookups
        self._table, self._prospects = table, prospects
        self.state = 1
        # `look` asks for a round. `hope` begins a new state too, since time alone may then let a pod in.
        self.look, self.hope = Alarm(clock), Alarm(clock)
        # Grows when a node, a provider or an inventory has changed.
        self.fleet = 0
        self._fleet_seen: Hashable = None
        self._versions_seen: Hashable = None
        self._order_seen: object = None
        self._has_changed, self._stirred = False, asyncio.Event()
        mirror.roster.watchers.append(self._pod_changed)
        mirror.watchers.append(self._consumer_changed)
        nodes.filter_inputs.watchers.append(self._manifest_changed)

    def _pod_changed(self, change: PodChange) -> None:
        # A nomination has the standing of its pods.
        is_nominee = change.key in self._mirror.pods and self._mirror.rooms.is_nominee(change.key)
        self._has_changed |= bool(change.node) or is_nominee
        self._stirred.set()

    def _consumer_changed(self, key: str) -> None:
        self._has_changed |= key in self._mirror.claims
        self._stirred.set()

    def _manifest_changed(self, key: str) -> None:
        if key in self._mirror.roster.unbound:
            self._table.read_again(key)
        elif key in self._mirror.pods:
            self._prospects.evictable.read_again(key)
            self._has_changed = True

    async def wait(self, seconds: float) -> bool:
        """Wait for an alarm, or for so long. Return True at once when a pod or a claim has changed."""
        with suppress(TimeoutError):
            async with asyncio.timeout(
                min(seconds, self.look.seconds_left, self.hope.seconds_left) + _MOMENT
            ):
                await self._stirred.wait()
        return self._stirred.is_set()

    def call_for_a_round(self) -> bool:
        """Return whether a round is due, and if the cluster has changed, begin a new state."""
        mirror = self._mirror
        versions = (
            self._version_of_the_fleet(),
            mirror.ledger.relief,
            mirror.hosts.relief,
            mirror.catalogue.version,
            mirror.disruption_budgets.version,
            mirror.awaits_admissions(),
            self._nodes.filter_inputs.objects.version,
            len(mirror.claims),
        )
        is_new = self.hope.rings() or self._has_changed or versions != self._versions_seen
        self._has_changed, self._versions_seen = False, versions
        self._stirred.clear()
        self.state += is_new
        # These decide who gets a hold, and let nobody in.
        readings, histories = dict(mirror.hosts.quotas.past.readings), dict(mirror.run_times.histories)
        order = readings, histories, mirror.rooms.plan_is_claiming
        is_reordered, self._order_seen = order != self._order_seen, order
        return self.look.rings() or is_new or is_reordered or self._table.is_behind

    def _version_of_the_fleet(self) -> Hashable:
        ledger = self._mirror.ledger
        ledger.settle()
        return self._nodes.version, ledger.epoch, ledger.index.roster

    def begin_round(self) -> None:
        """Bring the nodes up to date, and wait for the terminating pods that count as gone only later."""
        self._lookups.refresh()
        if self._fleet_seen != self._version_of_the_fleet():
            self._fleet_seen = self._version_of_the_fleet()
            self.fleet += 1
            self._prospects.follow_nodes(list(self._lookups.nodes), self._lookups.static_rules)
        for key in self._mirror.roster.leaving:
            self.hope.set_by_the_wall(self._mirror.pods[key].deadline - SOON_SECONDS)
