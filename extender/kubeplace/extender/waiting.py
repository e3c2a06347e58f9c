"""Pods that the ledger refused, and the nudge that has kube-scheduler retry them when they would fit."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from kubeplace.cluster import claims
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.extender.metrics import Metrics
from kubeplace.extender.plugins import REST_SECONDS
from kubeplace.placement.errors import InputError
from kubeplace.placement.index import Indexes
from kubeplace.placement.rejections import Rejection
from kubeplace.policy.answers import PluginRefuses
from kubeplace.policy.interfaces import Mask
from kubeplace.policy.terms import OutOfTurn
from kubeplace.scheduling.queue import Queue
from kubeplace.scheduling.rooms import borrow_room, take_room
from kubeplace.state.catalogue import Case
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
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
    priority: int
    # A host filter refused it, so more than the ledger can let it in.
    vetoed: bool
    # Only asking again shows that a plugin has changed its mind.
    not_before: float


class Waiting:
    def __init__(self, client: Client, mirror: Mirror, metrics: Metrics) -> None:
        self._client, self._mirror = client, mirror
        self._waiters: dict[str, _Waiter] = {}
        # The ledger's relief and the catalogue's version at the last look; and the hosts' relief.
        self._checked, self._checked_hosts = _NEVER, -1
        self._line = Queue(mirror)
        mirror.watchers.append(self._consumer_changed)
        self.allowances = self._line.allowances
        # The pods that are to be read when their namespace has the time for it, and since when.
        self._postponed: dict[str, float] = {}
        # Since when each unbound pod has had room.
        self._fitting_since: dict[str, float] = {}
        metrics.waiting.set_function(self._waiters.__len__)
        metrics.fitting_wait.set_function(self._longest_wait)

    def _consumer_changed(self, key: str) -> None:
        if (pod := self._mirror.pods.get(key)) is None or pod.node:
            self._line.leave(key)

    def in_turn(self, case: Case, priority: int) -> Case:
        return self._line.in_turn(case, priority, asyncio.get_running_loop().time())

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
    ) -> None:
        """Without rows, room on any node is worth a nudge."""
        self._fitting_since.pop(key, None)
        index = self._mirror.ledger.index
        offered = np.zeros(len(index.slot_of_row), np.bool_)
        offered[slice(None) if rows is None else rows] = True
        now = asyncio.get_running_loop().time()
        later = now + REST_SECONDS if any(isinstance(veto, PluginRefuses) for veto in vetoes) else 0
        if rows is not None and not later:
            self._line.join(key, needs, priority, rows)
        if any(isinstance(veto, OutOfTurn) for veto in vetoes):
            self._checked = _NEVER
        self._waiters[key] = _Waiter(
            needs, _bits(offered), index.roster, now, priority, bool(vetoes) or rows is None, later
        )

    def postpone(self, key: str) -> None:
        """Have the pod tried again when its namespace's allowance lets it be read."""
        self._postponed[key] = asyncio.get_running_loop().time()

    def remove(self, key: str) -> None:
        self._postponed.pop(key, None)
        self._waiters.pop(key, None)
        self._line.leave(key)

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
                await self._nudge(await self._fitting(list(keys)))

    def _forget_departed(self) -> None:
        """Our watch may trail kube-scheduler's, so a pod that we have not seen gets time to appear."""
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

    async def _fitting(self, waiting: list[str]) -> list[str]:
        # Pods of one shape share one `Needs`.
        alike: defaultdict[tuple[str, int, int], list[str]] = defaultdict(list)
        needs_of = {key: self._needs_now(key) for key in waiting}
        for key, needs in needs_of.items():
            alike[key.partition("/")[0], id(needs), self._waiters[key].priority].append(key)
        fitting = []
        for (namespace, _, priority), keys in alike.items():
            needs, index = needs_of[keys[0]], self._mirror.ledger.index
            if needs.elaborate and self.allowances.is_spent(namespace):
                self._checked = _NEVER
                continue
            rows = np.flatnonzero(index.slot_of_row)
            fits = np.zeros(len(index.slot_of_row), np.bool_)
            try:
                with self.allowances.charging(namespace, needs):
                    case = self._mirror.catalogue.case(namespace, "", needs)
                    decision = case.placer.decide(case.shape, rows, self.in_turn(case, priority).pod)
                fits[rows[decision.passed]] = True
                # Its turn may come with no change in the ledger.
                if any(isinstance(veto, OutOfTurn) for veto, _ in decision.vetoes):
                    self._checked = _NEVER
            except InputError:
                continue
            except Exception:  # it would end the process, and again after each restart
                log.exception("cannot decide on the waiting pod %s", keys[0])
                continue
            free = _bits(fits)
            for key in keys if free or self._mirror.rooms.by_uid else ():
                room, waiter = self._with_rooms(key, case, free), self._waiters.get(key)
                if room and waiter and (waiter.roster != index.roster or room & waiter.offered):
                    fitting.append((-waiter.priority, waiter.since, key))
            # Verbs go first.
            await asyncio.sleep(0)
        return [key for *_, key in sorted(fitting)]

    def _needs_now(self, key: str) -> Needs:
        """Return the needs that it was refused with. Kueue may have admitted it since."""
        needs, pod = self._waiters[key].needs, self._mirror.pods.get(key)
        return needs.standing_as(pod.needs.hints) if pod and pod.workload else needs

    def _with_rooms(self, key: str, case: Case, free: int) -> int:
        """The rows with room for this very pod."""
        pod, index = self._mirror.pods.get(key), self._mirror.ledger.index
        try:
            taken = pod and (take_room(self._mirror, pod, case) or borrow_room(self._mirror, key, case))
        except InputError:
            return 0
        return free | 1 << int(index.rows([taken.holding.node or ""])[0]) if taken else free

    async def _nudge(self, keys: list[str]) -> None:
        known = [pod for key in keys if (pod := self._mirror.pods.get(key))][:_NUDGES_A_ROUND]
        if len(known) < len(keys):
            self._checked = _NEVER
        await asyncio.gather(*map(self._nudge_one, known))

    async def _nudge_one(self, pod: LivePod) -> None:
        """The pod leaves the list, and joins it again if it is refused again."""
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


def _bits(rows: Mask) -> int:
    return int.from_bytes(np.packbits(rows, bitorder="little").tobytes(), "little")
