"""A cluster's objects, listed with the caller's own rights."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from msgspec import Raw

from kubeplace.api import crds, manifests
from kubeplace.api.names import GROUP, KUEUE, Json
from kubeplace.cluster.cache import UNFINISHED
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.watch import Watch

_ESSENTIAL = {"Node": "nodes", "Pod": "pods"}
_OURS = {kind.__name__: kind.plural for kind in crds.KINDS if kind.__name__ in manifests.KINDS}
# Only a namespace's policy, a Job's gang, or cards that nothing else knows of, are lost without these.
_OPTIONAL = {"Namespace": "namespaces", "ResourceSlice": "resourceslices", "Job": "jobs"}
_UNBOUND = {"fieldSelector": "spec.nodeName=,status.phase=Pending"}


async def list_all(
    client: Client, kind: str, plural: str, selectors: Mapping[str, str] | None = None, namespace: str = ""
) -> list[Json]:
    items: list[Json] = []

    def sink(_: str, raw: Raw | None) -> None:
        item = msgspec.json.decode(raw or b"", type=Json)
        item["metadata"].pop("managedFields", None)
        items.append(item | {"kind": kind})

    await Watch(client, plural, sink, namespace=namespace, selectors=selectors).relist()
    return items


async def pods_without_a_node(client: Client, namespace: str) -> list[Json]:
    """Of all namespaces, if none is named."""
    return await list_all(client, "Pod", "pods", _UNBOUND, namespace)


async def snapshot(client: Client) -> list[Json]:
    """Where kubeplace is not installed, its kinds are simply missing."""

    async def listed(kind: str, plural: str) -> list[Json]:
        try:
            return await list_all(client, kind, plural, UNFINISHED if kind == "Pod" else None)
        except ClusterError as error:
            absent = error.status == HTTPStatus.NOT_FOUND and kind not in _ESSENTIAL
            # RBAC refuses before it looks whether the kind exists.
            hidden = error.status == HTTPStatus.FORBIDDEN and (
                kind in _OPTIONAL or (kind in _OURS and not installed)
            )
            if not (absent or hidden):
                raise
        return []

    groups = {group["name"] for group in (await client.call("GET", "/apis"))["groups"]}
    installed, kinds = GROUP in groups, _ESSENTIAL | _OURS | _OPTIONAL
    found = [item for items in await asyncio.gather(*map(listed, kinds, kinds.values())) for item in items]
    return found + [{"kind": "APIGroup", "metadata": {"name": name}} for name in groups & {KUEUE}]
