"""One reading of a live metric, from Prometheus or from metrics.k8s.io."""

import math

import aiohttp
import msgspec
from msgspec import Struct

from kubeplace.api.names import NATIVE
from kubeplace.api.policy_kinds import MetricEntry
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.fetching import fetch
from kubeplace.placement.amounts import ONE
from kubeplace.placement.forest import Forest
from kubeplace.workload.native import read_quantity

UNREADABLE = TimeoutError, aiohttp.ClientError, ClusterError, ValueError, RecursionError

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


async def of_nodes(
    client: Client, session: aiohttp.ClientSession, forest: Forest, metric: MetricEntry
) -> dict[str, float]:
    if metric.resource:
        return await _usage(client, forest, metric.resource)
    return await query(session, metric.prometheus or "", metric.query or "", metric.node_label)


async def query(session: aiohttp.ClientSession, server: str, text: str, *labels: str) -> dict[str, float]:
    """By the values of these labels, joined with `/`. What is not a number is left out."""
    body = await fetch(session, f"{server.rstrip('/')}/api/v1/query", _FETCH_SECONDS, data={"query": text})
    values: dict[str, float] = {}
    for series in msgspec.json.decode(body, type=_Result).data.result:
        key = "/".join(series.metric.get(label, "") for label in labels)
        if key in values or not series.metric.keys() >= set(labels):
            raise ValueError(
                f"the query must give one series for each value of the label {' and '.join(labels)}"
            )
        values[key] = float(series.value[1])
    return {key: value for key, value in values.items() if math.fabs(value) < 1e100}


async def _usage(client: Client, forest: Forest, resource: str) -> dict[str, float]:
    listed = await client.call("GET", "/apis/metrics.k8s.io/v1beta1/nodes")
    (resource_class, unit), values = NATIVE[resource], {}
    for item in msgspec.convert(listed.get("items", []), list[_Usage]):
        inventory = forest.inventories(forest.root_of_node(item.metadata.name) or "").get(resource_class)
        if inventory and inventory.total and resource in item.usage:
            used = read_quantity(resource, item.usage[resource]) / unit
            values[item.metadata.name] = float(100 * used * ONE / inventory.total)
    return values
