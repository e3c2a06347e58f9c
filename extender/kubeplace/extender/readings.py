"""Polls the metrics that policies name, away from the verbs, which only read what was last stored."""

import asyncio
import logging
import math

import aiohttp
import msgspec
from msgspec import Struct

from kubeplace.api.mirror import Mirror
from kubeplace.api.native import NATIVE, read_quantity
from kubeplace.api.policy_kinds import MetricEntry
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.extender.fetching import fetch
from kubeplace.extender.metrics import Metrics
from kubeplace.placement.amounts import ONE

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_FETCH_SECONDS = 10.0


class _Series(Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Vector(Struct):
    result: list[_Series]


class _Result(Struct):
    data: _Vector


class _Named(Struct):
    name: str


class _Usage(Struct):
    metadata: _Named
    usage: dict[str, str]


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
                values = await (self._usage(metric.resource) if metric.resource else self._query(metric))
            except (TimeoutError, aiohttp.ClientError, ClusterError, ValueError, RecursionError) as error:
                self._metrics.reading_failures.inc()
                if failure != (failure := str(error) or "timed out"):
                    log.warning("cannot read the metric %s: %s", metric.name, failure)
            else:
                failure, stale = "", asyncio.get_running_loop().time() + metric.max_age_seconds
                fresh = {node: (value, stale) for node, value in values.items() if math.fabs(value) < 1e100}
                self._store(source, self._known.get(source, {}) | fresh)
            await asyncio.sleep(metric.interval_seconds)

    async def _query(self, metric: MetricEntry) -> dict[str, float]:
        url = f"{(metric.prometheus or '').rstrip('/')}/api/v1/query"
        body = await fetch(self._session, url, _FETCH_SECONDS, data={"query": metric.query})
        values: dict[str, float] = {}
        for series in msgspec.json.decode(body, type=_Result).data.result:
            node = series.metric.get(metric.node_label)
            if node is None or node in values:
                raise ValueError(
                    f"the query must give one series for each value of the label {metric.node_label}"
                )
            values[node] = float(series.value[1])
        return values

    async def _usage(self, resource: str) -> dict[str, float]:
        listed = await self._client.call("GET", "/apis/metrics.k8s.io/v1beta1/nodes")
        (resource_class, unit), forest, values = NATIVE[resource], self._mirror.ledger.forest, {}
        for item in msgspec.convert(listed.get("items", []), list[_Usage]):
            inventory = forest.inventories(forest.root_of_node(item.metadata.name) or "").get(resource_class)
            if inventory and inventory.total and resource in item.usage:
                used = read_quantity(resource, item.usage[resource]) / unit
                values[item.metadata.name] = float(100 * used * ONE / inventory.total)
        return values
