"""Polls the metrics that policies name, away from the verbs, which only read what was last stored."""

import asyncio
import logging

import aiohttp

from kubeplace.api.policy_kinds import MetricEntry
from kubeplace.cluster.client import Client
from kubeplace.cluster.measuring import UNREADABLE, of_nodes
from kubeplace.extender.metrics import Metrics
from kubeplace.state.mirror import Mirror

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25


class Readings:
    def __init__(
        self, client: Client, session: aiohttp.ClientSession, mirror: Mirror, metrics: Metrics
    ) -> None:
        self._client, self._session, self._mirror, self._metrics = client, session, mirror, metrics
        # By source and node: the value, and when it is stale.
        self._known: dict[str, dict[str, tuple[float, float]]] = {}

    async def run(self) -> None:
        polls: dict[str, asyncio.Task[None]] = {}
        catalogue, version = self._mirror.catalogue, -1
        async with asyncio.TaskGroup() as tasks:
            while True:
                if version != (version := catalogue.version):
                    wanted = {
                        entry.source: entry for spec in catalogue.policies.values() for entry in spec.metrics
                    }
                    for source in polls.keys() - wanted.keys():
                        polls.pop(source).cancel()
                        self._store(source, {})
                    for source in wanted.keys() - polls.keys():
                        polls[source] = tasks.create_task(self._poll(wanted[source]))
                now = asyncio.get_running_loop().time()
                for source, known in list(self._known.items()):
                    if min(stale for _, stale in known.values()) < now:
                        self._store(source, {node: pair for node, pair in known.items() if pair[1] >= now})
                await asyncio.sleep(_TICK_SECONDS)

    def _store(self, source: str, known: dict[str, tuple[float, float]]) -> None:
        self._known.pop(source, None)
        self._known.update({source: known} if known else {})
        self._mirror.hosts.set_readings(source, {node: value for node, (value, _) in known.items()})

    async def _poll(self, metric: MetricEntry) -> None:
        source, failure = metric.source, ""
        while True:
            try:
                values = await of_nodes(self._client, self._session, self._mirror.ledger.forest, metric)
            except UNREADABLE as error:
                self._metrics.reading_failures.inc()
                if failure != (failure := str(error) or "timed out"):
                    log.warning("cannot read the metric %s: %s", metric.name, failure)
            else:
                failure, stale = "", asyncio.get_running_loop().time() + metric.max_age_seconds
                fresh = {node: (value, stale) for node, value in values.items()}
                self._store(source, self._known.get(source, {}) | fresh)
            await asyncio.sleep(metric.interval_seconds)
