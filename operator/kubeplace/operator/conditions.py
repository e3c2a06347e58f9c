"""Status conditions in Kubernetes' form, and the Ready condition that says why an object is invalid."""

from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple, TypeVar

from kubeplace.api.names import Json
from kubeplace.cluster.client import JSON_PATCH, Client, ClusterError, path
from kubeplace.cluster.clock import stamp
from kubeplace.placement.errors import InputError
from kubeplace.placement.forest import Fault

INVALID = "Invalid"

_MAX_MESSAGE = 1024
_Read = TypeVar("_Read")


class Condition(NamedTuple):
    type: str
    holds: bool
    reason: str
    message: str = ""


def attempt(read: Callable[[Json], _Read], manifest: Json) -> _Read | Fault:
    """Return what `read` makes of the object, or else why it is invalid.

    `read` must do no I/O. Then any exception is the object's own fault, and no retry could cure it.
    """
    try:
        return read(manifest)
    except Exception as error:
        message = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        return Fault(INVALID, message[:_MAX_MESSAGE])


def validity(outcome: object, manifest: Json) -> list[Json]:
    """Return the object's conditions, with a Ready that tells the outcome of an `attempt`."""
    status = manifest.get("status", {})
    fault = outcome if isinstance(outcome, Fault) else None
    others = [one for one in status.get("conditions", ()) if one["type"] != "Ready"]
    return [*stamped([ready(fault, "Valid")], status, manifest["metadata"]["generation"]), *others]


def ready(fault: Fault | None, reason: str) -> Condition:
    if fault:
        return Condition("Ready", False, fault.reason, fault.message)
    return Condition("Ready", True, reason)


def stamped(conditions: list[Condition], status: Json, generation: int) -> list[Json]:
    """Return the conditions as JSON. One whose status is unchanged keeps its lastTransitionTime."""
    since = {(c["type"], c["status"]): c["lastTransitionTime"] for c in status.get("conditions", ())}
    now = stamp()
    return [
        {
            "type": condition.type,
            "status": str(condition.holds),
            "reason": condition.reason,
            "message": condition.message,
            "observedGeneration": generation,
            "lastTransitionTime": since.get((condition.type, str(condition.holds)), now),
        }
        for condition in conditions
    ]


async def replace_status(client: Client, plural: str, manifest: Json, status: Json) -> None:
    """Write the status of a watched object if it differs, unless the object has changed since it was read."""
    if status == manifest.get("status"):
        return
    metadata = manifest["metadata"]
    # A status may have a second writer, whose fields must not be set back.
    patch: list[Json] = [
        {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]},
        {"op": "add", "path": "/status", "value": status},
    ]
    try:
        await client.patch(path(plural, metadata["name"], "", "status"), patch, JSON_PATCH)
    except ClusterError as error:
        # An object that has changed comes through the watch again.
        if error.status != HTTPStatus.CONFLICT:
            raise


async def write_status(
    client: Client, address: str, manifest: Json, status: Json, *, unchanged: bool = False
) -> bool:
    """Replace the status if it differs, and return False if the object is gone.

    With `unchanged`, the write fails if anything in the object has changed since it was read.
    """
    former, metadata = manifest.get("status", {}), manifest["metadata"]
    keys = ("uid", "resourceVersion") if unchanged else ("uid",)
    patch = {"metadata": {key: metadata[key] for key in keys}, "status": dict.fromkeys(former) | status}
    return status == former or await client.patch(f"{address}/status", patch) is not None
