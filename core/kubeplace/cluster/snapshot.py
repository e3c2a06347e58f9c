"""A cluster's objects, listed with the caller's own rights."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus

import msgspec
from msgspec import Raw

from kubeplace.api import crds
from kubeplace.api.names import GROUP, KUEUE, Json
from kubeplace.cluster import dra
from kubeplace.cluster.cache import UNFINISHED
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.declared_kinds import learn_declared_kinds
from kubeplace.cluster.kueue import WORKLOADS
from kubeplace.cluster.optional_kinds import OptionalKind, served_groups, served_version
from kubeplace.cluster.owners import LIST_SECONDS, kind_read_by
from kubeplace.cluster.watch import Watch
from kubeplace.state import manifests
from kubeplace.workload.owners.kinds import READERS
from kubeplace.workload.owners.reader import Reader

ESSENTIAL = {"Node": "nodes", "Pod": "pods"}
OURS = {kind.__name__: kind.plural for kind in crds.KINDS if kind.__name__ in manifests.KINDS}
# The answers are a little worse without these, but a caller need not be able to list them.
OPTIONAL = {
    "Namespace": "namespaces",
    "ResourceSlice": "resourceslices",
    "Job": "jobs",
    "DaemonSet": "daemonsets",
    manifests.BUDGET: "poddisruptionbudgets",
    "RunHistory": "runhistories",
    **manifests.STORAGE,
    **{kind: plural for kind, plural in manifests.DRA.items() if kind != "DeviceTaintRule"},
}
# The node filters must tell an object of these kinds that does not exist from one that they cannot see.
MARKED = {"Namespace", "ResourceClaim", *manifests.STORAGE}
# The ledger's kinds are large, and the API server's cache serves them for a third of the work of etcd.
_FROM_CACHE = {kind: {"resourceVersion": "0"} for kind in ("ResourceProvider", "Inventory", "Allocation")}
_UNBOUND = {"fieldSelector": "spec.nodeName=,status.phase=Pending"}
KUEUE_MARK = {"kind": "APIGroup", "metadata": {"name": KUEUE}}


def listed_mark(kind: str) -> Json:
    """Return the object which tells a snapshot that it has all objects of this kind."""
    return {"kind": manifests.LISTED, "metadata": {"name": kind}}


async def list_all(
    client: Client,
    kind: str,
    plural: str,
    selectors: Mapping[str, str] | None = None,
    namespace: str = "",
    *,
    address: str = "",
) -> list[Json]:
    items: list[Json] = []

    def sink(_: str, raw: Raw | None) -> None:
        item = msgspec.json.decode(raw or b"", type=Json)
        item["metadata"].pop("managedFields", None)
        items.append(item | {"kind": kind})

    await Watch(client, plural, sink, namespace=namespace, selectors=selectors, address=address).relist()
    return items


async def pods_without_a_node(client: Client, namespace: str) -> list[Json]:
    """Return the unbound pods of a namespace, or of all if its name is empty."""
    return await list_all(client, "Pod", "pods", _UNBOUND, namespace)


async def snapshot(client: Client) -> list[Json]:
    """Return all that a decision depends on. Where kubeplace is not installed, its kinds are missing."""

    async def listed(kind: str, plural: str) -> list[Json]:
        try:
            items = await list_all(
                client, kind, plural, UNFINISHED if kind == "Pod" else _FROM_CACHE.get(kind)
            )
        except ClusterError as error:
            absent = error.status == HTTPStatus.NOT_FOUND and kind not in ESSENTIAL
            # RBAC refuses before it looks whether the kind exists.
            hidden = error.status == HTTPStatus.FORBIDDEN and (
                kind in OPTIONAL or (kind in OURS and not installed)
            )
            if not (absent or hidden):
                raise
            return []
        return [*items, listed_mark(kind)] if kind in MARKED else items

    groups = await served_groups(client)
    await learn_declared_kinds(client)
    installed, kinds = GROUP in groups, ESSENTIAL | OURS | OPTIONAL
    found: list[Json] = []
    owners = (_of_owners(client, reader) for reader in READERS.values() if reader.group in groups)
    # Every list ends before an error is raised, so that none is under way when the client closes.
    for items in await asyncio.gather(*map(listed, kinds, kinds.values()), *owners, return_exceptions=True):
        if isinstance(items, BaseException):
            raise items
        found += items
    if any(item["kind"] == "ResourceSlice" for item in found):
        found += await _if_served(client, "DeviceTaintRule", dra.KINDS["DeviceTaintRule"]) or []
    return found + (await _of_kueue(client) if KUEUE in groups else [])


async def _if_served(client: Client, kind: str, where: OptionalKind) -> list[Json] | None:
    """Return the objects of a kind that the caller may list, or None if the cluster has no such kind."""
    version = await served_version(client, where)
    if not version:
        return None
    try:
        return await list_all(client, kind, where.plural, address=f"/apis/{version}/{where.plural}")
    except ClusterError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
    return []


async def _of_kueue(client: Client) -> list[Json]:
    """Return a mark that Kueue is installed, and the Workloads that the caller may list."""
    workloads = await _if_served(client, "Workload", WORKLOADS)
    return [] if workloads is None else [KUEUE_MARK, *workloads]


async def _of_owners(client: Client, reader: Reader) -> list[Json]:
    """Return the owners of a kind and a mark that it is served, or nothing if the caller may not list it.

    A broken kind has the mark alone, so that its pods still count as members of gangs.
    """
    version, owners = "", []
    try:
        # The other lists of the snapshot share the time.
        async with asyncio.timeout(3 * LIST_SECONDS):
            version = await served_version(client, kind_read_by(reader))
            if version:
                address = f"/apis/{version}/{reader.plural}"
                owners = await list_all(client, reader.kind, reader.plural, address=address)
    except (ClusterError, TimeoutError) as error:
        if isinstance(error, ClusterError) and error.status == HTTPStatus.FORBIDDEN:
            return []
    return (
        [listed_mark(reader.name), *(owner | {"apiVersion": version} for owner in owners)] if version else []
    )
