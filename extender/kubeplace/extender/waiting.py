"""Pods that the ledger refused, and the nudge that has kube-scheduler retry them when they would fit."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

import numpy as np

from kubeplace.cluster import claims
from kubeplace.cluster.batches import for_each
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.extender.metrics import Metrics
from kubeplace.extender.plugins import REST_SECONDS
from kubeplace.placement.index import Indexes
from kubeplace.placement.rejections import Rejection
from kubeplace.policy.answers import PluginRefuses
from kubeplace.policy.terms import OutOfTurn
from kubeplace.scheduling.cycle import schedule
from kubeplace.scheduling.outcomes import Placed
from kubeplace.scheduling.queue import in_order
from kubeplace.scheduling.turns import Turns
from kubeplace.state.catalogue import Case
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.workload.gangs import Gang
from kubeplace.workload.needs import Needs

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.25
# One freed card should not cost a write for each of a thousand waiting pods.
_NUDGES_A_ROUND = 16
_RESUMED_A_ROUND = 4
_NEVER = -1, -1


class _Waiter(NamedTuple):
    needs: Needs
    # The rows that kube-scheduler offered, as bits. They hold while the index has the same roster.
    offered: int
    roster: int
    since: float
    # A host filter refused it, so more than the ledger can let it in.
    vetoed: bool
    # Only asking again shows that a plugin has changed its mind.
    not_before: float
    # Its gang, as that was known then.
    gang: Gang | None


class Waiting:
    def __init__(self, client: Client, mirror: Mirror, metrics: Metrics) -> None:
        self._client, self._mirror = client, mirror
        self._waiters: dict[str, _Waiter] = {}
        # The waiters that kube-scheduler has offered before our own watch has shown them.
        self._unseen: set[str] = set()
        # The ledger's relief and the catalogue's version at the last look; and the hosts' relief.
        self._checked, self._checked_hosts = _NEVER, -1
        self._turns = Turns(mirror)
        mirror.watchers.append(self._consumer_changed)
        self.allowances = self._turns.allowances
        # The pods that are to be read when their namespace has the time for it, and since when.
        self._postponed: dict[str, float] = {}
        # Since when each unbound pod has had room.
        self._fitting_since: dict[str, float] = {}
        metrics.waiting.set_function(self._waiters.__len__)
        metrics.fitting_wait.set_function(self._longest_wait)

    def _consumer_changed(self, key: str) -> None:
        pod = self._mirror.pods.get(key)
        if pod is None or pod.node:
            self._turns.leave(key)
        elif key in self._unseen:
            self._unseen.remove(key)
            self._checked = _NEVER

    def in_turn(self, case: Case, priority: int) -> Case:
        return self._turns.in_turn(case, priority, asyncio.get_running_loop().time())

    def fits(self, key: str) -> None:
        self._fitting_since.setdefault(key, asyncio.get_running_loop().time())

    def _longest_wait(self) -> float:
        now = asyncio.get_running_loop().time()
        return now - min(self._fitting_since.values(), default=now)

    def add(
        self,
        key: str,
        needs: Needs,
        rows: Indexes | None = None,
        priority: int = 0,
        vetoes: Sequence[Rejection] = (),
        gang: Gang | None = None,
    ) -> None:
        """Park a refused pod until it fits one of these rows, or any node if none are given."""
        self._fitting_since.pop(key, None)
        index = self._mirror.ledger.index
        offered = _bits(rows, len(index.slot_of_row))
        now = asyncio.get_running_loop().time()
        later = now + REST_SECONDS if any(isinstance(veto, PluginRefuses) for veto in vetoes) else 0
        if rows is not None and not later:
            self._turns.join(key, needs, priority, rows)
        if any(isinstance(veto, OutOfTurn) for veto in vetoes):
            self._checked = _NEVER
        vetoed = bool(vetoes) or rows is None
        self._waiters[key] = _Waiter(needs, offered, index.roster, now, vetoed, later, gang)
        if key not in self._mirror.pods:
            self._unseen.add(key)

    def postpone(self, key: str) -> None:
        """Have the pod tried again when its namespace's allowance lets it be read."""
        self._postponed[key] = asyncio.get_running_loop().time()

    def remove(self, key: str) -> None:
        self._postponed.pop(key, None)
        self._waiters.pop(key, None)
        self._unseen.discard(key)
        self._turns.leave(key)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            self._forget_departed()
            await self._resume_postponed()
            mirror, now = self._mirror, asyncio.get_running_loop().time()
            room = self._checked != (mirror.ledger.relief, mirror.catalogue.version)
            hosts = self._checked_hosts != mirror.hosts.relief
            self._checked = mirror.ledger.relief, mirror.catalogue.version
            self._checked_hosts = mirror.hosts.relief
            due = [key for key, waiter in self._waiters.items() if 0 < waiter.not_before < now]
            self._waiters.update({key: self._waiters[key]._replace(not_before=0) for key in due})
            if room or hosts or due:
                keys = (k for k, w in self._waiters.items() if (room or w.vetoed) and not w.not_before)
                fitting = await self._fitting(list(keys))
                await self._nudge([*fitting, *self._regrouped()])

    def _regrouped(self) -> list[LivePod]:
        """Return the members whose owner has come, gone or changed, so that their reason is out of date."""
        found = []
        for key, waiter in self._waiters.items():
            pod = self._mirror.pods.get(key) if waiter.gang else None
            gang = self._mirror.roster.gang_of(pod) if pod else None
            if (
                pod
                and gang
                and waiter.gang
                and (gang.size, gang.error) != (waiter.gang.size, waiter.gang.error)
            ):
                found.append(pod)
        return found

    def _forget_departed(self) -> None:
        """Forget bound and deleted pods. One that our watch has not shown yet gets time to appear."""
        long_ago = asyncio.get_running_loop().time() - 60

        def departed(key: str, since: float) -> bool:
            pod = self._mirror.pods.get(key)
            return bool(pod.node) if pod else since < long_ago

        for key in [key for key, waiter in self._waiters.items() if departed(key, waiter.since)]:
            self.remove(key)
        for key in [key for key, since in self._postponed.items() if departed(key, since)]:
            self.remove(key)
        for key in [key for key, since in self._fitting_since.items() if departed(key, since)]:
            del self._fitting_since[key]

    async def _resume_postponed(self) -> None:
        """Nudge the oldest few of each namespace that has time left."""
        due = defaultdict[str, list[LivePod]](list)
        for pod in filter(None, map(self._mirror.pods.get, self._postponed)):
            if len(due[pod.namespace]) < _RESUMED_A_ROUND and not self.allowances.is_spent(pod.namespace):
                due[pod.namespace].append(pod)
        for pod in chain.from_iterable(due.values()):
            self._postponed.pop(pod.key, None)
            try:
                await claims.nudge(self._client, pod)
            except ClusterError as error:
                log.warning("cannot nudge pod %s/%s: %s", pod.namespace, pod.name, error)
                if not error.refused:
                    self.postpone(pod.key)

    async def _fitting(self, keys: list[str]) -> list[LivePod]:
        """Return those of these pods that now fit a node that they were offered, in the queue's order."""
        alike = defaultdict[Hashable, list[LivePod]](list)
        for pod in filter(None, map(self._mirror.pods.get, keys)):
            # A gang's member gets only room that is held for it.
            if self._mirror.roster.gang_of(pod) and not self._mirror.rooms.held_for(pod):
                continue
            pod = replace(pod, needs=self._needs_now(pod))
            alike[pod.key if self._is_special(pod) else pod.equivalence_key].append(pod)
        fitting = []
        for pods in alike.values():
            try:
                fitting += self._fitting_of([pod for pod in pods if pod.key in self._waiters])
            except Exception:  # it would end the process, and again after each restart
                log.exception("cannot decide on the waiting pod %s", pods[0].key)
            # Verbs go first.
            await asyncio.sleep(0)
        return [pod for workload in in_order(self._mirror, fitting) for pod in workload.pods]

    def _needs_now(self, pod: LivePod) -> Needs:
        """Return the needs that it was refused with. Kueue's word or a budget may have changed since."""
        return self._waiters[pod.key].needs.standing_as(pod.needs.hints)

    def _is_special(self, pod: LivePod) -> bool:
        """Return whether the decision may differ from that for other pods that ask for the same."""
        mirror = self._mirror
        may_borrow = pod.needs.hints.bid is not None and mirror.rooms.unused()
        own = pod.standing.error or mirror.counts(pod.key)
        return bool(own or may_borrow or mirror.rooms.held_for(pod))

    def _fitting_of(self, alike: list[LivePod]) -> list[LivePod]:
        """Decide once for pods that fare the same, on all the nodes that any of them was offered."""
        if not alike:
            return []
        first, index = alike[0], self._mirror.ledger.index
        if first.needs.elaborate and self.allowances.is_spent(first.namespace):
            self._checked = _NEVER
            return []
        size = len(index.slot_of_row)
        # Rows may stand for other nodes by now, and the pod is then tried on all.
        waiters = [self._waiters[pod.key] for pod in alike]
        offers = [one.offered if one.roster == index.roster else _bits(None, size) for one in waiters]
        rows = _rows(reduce(or_, offers), size)
        with self.allowances.charging(first.namespace, first.needs):
            outcome = schedule(self._mirror, first, rows, in_turn=self.in_turn)
        # Its turn may come with no change in the ledger.
        if outcome.decision and any(isinstance(veto, OutOfTurn) for veto, _ in outcome.decision.vetoes):
            self._checked = _NEVER
        fits = _bits(rows[outcome.passed], size) if isinstance(outcome, Placed) else 0
        return [pod for pod, offered in zip(alike, offers, strict=True) if fits & offered]

    async def _nudge(self, pods: list[LivePod]) -> None:
        # A gang's members have their room already, so they do not compete for the same card.
        competing = [pod.key for pod in pods if not self._mirror.roster.gang_of(pod)]
        later = set(competing[_NUDGES_A_ROUND:])
        if later:
            self._checked = _NEVER
        # The mirror has the newest version of each pod, and a nudge must name that.
        current = (self._mirror.pods.get(pod.key) for pod in pods if pod.key not in later)
        await for_each(list(filter(None, current)), self._nudge_one)

    async def _nudge_one(self, pod: LivePod) -> None:
        """Nudge the pod and take it off the list. It joins again if it is refused again."""
        waiter = self._waiters.pop(pod.key, None)
        try:
            if waiter:
                await claims.nudge(self._client, pod)
        except ClusterError as error:
            log.warning("cannot nudge pod %s/%s: %s", pod.namespace, pod.name, error)
            self.fits(pod.key)
            if waiter and not error.refused:
                self._waiters.setdefault(pod.key, waiter)
                self._checked = _NEVER


def _bits(rows: Indexes | None, size: int) -> int:
    """Return a number whose set bits are these rows, or all rows for None. A thousand take 125 bytes."""
    if rows is None:
        return (1 << size) - 1
    mask = np.zeros(size, np.bool_)
    mask[rows] = True
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def _rows(bits: int, size: int) -> Indexes:
    packed = np.frombuffer(bits.to_bytes(size // 8 + 1, "little"), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, bitorder="little"))
