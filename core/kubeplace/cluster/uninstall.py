"""What depends on kubeplace, and the removal of the finalizers that would outlive it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus

import msgspec
from msgspec import Raw

from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.cluster.cache import UNFINISHED
from kubeplace.cluster.claims import allocation_path, drop_finalizer
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.watch import Watch

_WORKLOADS = ("deployments", "statefulsets", "daemonsets", "replicasets", "cronjobs", "jobs", "pods")
_AT_ONCE = 16


@dataclass(frozen=True)
class Dependant:
    kind: str
    name: str
    reason: str


async def _each(client: Client, plural: str, visit: Callable[[str, Json], None]) -> None:
    def sink(key: str, raw: Raw | None) -> None:
        visit(key, msgspec.json.decode(raw or b"", type=Json))

    await Watch(client, plural, sink, selectors=UNFINISHED if plural == "pods" else None).relist()


async def dependants(client: Client, scheduler: str) -> list[Dependant]:
    """Of a workload and its pods, only the topmost that names our scheduler is listed."""
    found: list[Dependant] = []
    covered: set[str] = set()
    for plural in _WORKLOADS:

        def workload(key: str, manifest: Json, kind: str = plural.removesuffix("s")) -> None:
            metadata, spec = manifest["metadata"], manifest["spec"]
            spec = spec.get("jobTemplate", {}).get("spec", spec)
            spec = spec.get("template", {}).get("spec", spec)
            containers = (*spec["containers"], *spec.get("initContainers", ()))
            asked = {name for c in containers for name in c.get("resources", {}).get("limits", ())}
            named = spec.get("schedulerName", "")
            # A cell's name follows a dash.
            reasons = [f"schedulerName: {named}"] if f"{named}-".startswith(f"{scheduler}-") else []
            reasons += sorted(name for name in asked if name.startswith(names.PREFIX))
            if reasons and not _is_history(kind, manifest):
                if covered.isdisjoint(owner["uid"] for owner in metadata.get("ownerReferences", ())):
                    found.append(Dependant(kind, key, ", ".join(reasons)))
                covered.add(metadata["uid"])

        await _each(client, plural, workload)

    def node(name: str, manifest: Json) -> None:
        if manifest["metadata"].get("labels", {}).get(names.DEVICES) == "managed":
            found.append(Dependant("node", name, f"{names.DEVICES}=managed"))

    await _each(client, "nodes", node)
    return found


def _is_history(kind: str, manifest: Json) -> bool:
    """A Deployment's former revision or a finished Job, which starts no more pods."""
    if kind == "replicaset":
        return bool(manifest["metadata"].get("ownerReferences")) and not manifest["spec"].get("replicas")
    conditions = manifest.get("status", {}).get("conditions", ()) if kind == "job" else ()
    return any(c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions)


async def drop_finalizers(client: Client) -> int:
    """The Allocations stay, and go with their pods. Returns how many had the finalizer."""
    held: dict[str, str] = {}

    def note(key: str, manifest: Json) -> None:
        if names.FINALIZER in (metadata := manifest["metadata"]).get("finalizers", ()):
            held[key] = metadata["uid"]

    async def drop(key: str) -> None:
        await drop_finalizer(client, key, held[key], await client.get(allocation_path(key)))

    try:
        await _each(client, "allocations", note)
    except ClusterError as error:
        # If the CRDs went first, a failure here would fail `helm uninstall`.
        if error.status != HTTPStatus.NOT_FOUND:
            raise
    keys = list(held)
    for first in range(0, len(keys), _AT_ONCE):
        await asyncio.gather(*map(drop, keys[first : first + _AT_ONCE]))
    return len(keys)
