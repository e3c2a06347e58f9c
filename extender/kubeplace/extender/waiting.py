"""Pods that the ledger refused, and the nudge that has kube-scheduler retry them when they would fit."""

import asyncio
import logging
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from kubeplace.api.holdings import LivePod
from kubeplace.api.mirror import Mirror
from kubeplace.cluster import claims
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.extender.metrics import Metrics
from kubeplace.placement.index import Indexes
from kubeplace.policy.interfaces import Shape
from kubeplace.policy.placer import Placer

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.25
# One freed card should not cost a write for each of a thousand waiting pods.
_NUDGES_A_ROUND = 16


class _Waiter(NamedTuple):
    shape: Shape
    # The rows that kube-scheduler offered, as packed bits. They hold while the index has the same roster.
    offered: bytes
    roster: int
    since: float
    priority: int


class Waiting:
    def __init__(self, client: Client, mirror: Mirror, placer: Placer, metrics: Metrics) -> None:
        self._client, self._mirror, self._placer = client, mirror, placer
        self._waiters: dict[str, _Waiter] = {}
        self._checked = -1
        # Since when each unbound pod has had room.
        self._fitting_since: dict[str, float] = {}
        metrics.waiting.set_function(self._waiters.__len__)
        metrics.fitting_wait.set_function(self._longest_wait)

    def fits(self, key: str) -> None:
        self._fitting_since.setdefault(key, asyncio.get_running_loop().time())

    def _longest_wait(self) -> float:
        now = asyncio.get_running_loop().time()
        return now - min(self._fitting_since.values(), default=now)

    def add(self, key: str, shape: Shape, rows: Indexes | None = None, priority: int = 0) -> None:
        """Without rows, room on any node is worth a nudge."""
        self._fitting_since.pop(key, None)
        index = self._mirror.ledger.index
        offered = np.zeros(len(index.slot_of_row), np.bool_)
        offered[slice(None) if rows is None else rows] = True
        now = asyncio.get_running_loop().time()
        self._waiters[key] = _Waiter(shape, np.packbits(offered).tobytes(), index.roster, now, priority)

    def remove(self, key: str) -> None:
        self._waiters.pop(key, None)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            self._forget_departed()
            relief = self._mirror.ledger.relief
            if relief != self._checked:
                self._checked = relief
                await self._nudge(await self._fitting())

    def _forget_departed(self) -> None:
        """Our watch may trail kube-scheduler's, so a pod that we have not seen gets time to appear."""
        long_ago = asyncio.get_running_loop().time() - 60

        def departed(key: str, since: float) -> bool:
            pod = self._mirror.pods.get(key)
            return bool(pod.node) if pod else since < long_ago

        for key in [key for key, waiter in self._waiters.items() if departed(key, waiter.since)]:
            del self._waiters[key]
        for key in [key for key, since in self._fitting_since.items() if departed(key, since)]:
            del self._fitting_since[key]

    async def _fitting(self) -> list[str]:
        by_shape: defaultdict[Shape, list[str]] = defaultdict(list)
        for key in self._waiters:
            by_shape[self._waiters[key].shape].append(key)
        fitting = []
        for shape, keys in by_shape.items():
            index = self._mirror.ledger.index
            rows = np.flatnonzero(index.slot_of_row)
            fits = np.zeros(len(index.slot_of_row), np.bool_)
            fits[rows[self._placer.decide(shape, rows).passed]] = True
            if room := int.from_bytes(np.packbits(fits).tobytes(), "little"):
                fitting += [
                    (-waiter.priority, waiter.since, key)
                    for key in keys
                    if (waiter := self._waiters.get(key))
                    and (waiter.roster != index.roster or room & int.from_bytes(waiter.offered, "little"))
                ]
            # Verbs go first.
            await asyncio.sleep(0)
        return [key for *_, key in sorted(fitting)]

    async def _nudge(self, keys: list[str]) -> None:
        known = [pod for key in keys if (pod := self._mirror.pods.get(key))][:_NUDGES_A_ROUND]
        if len(known) < len(keys):
            self._checked = -1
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
                self._checked = -1
