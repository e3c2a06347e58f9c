"""Conditions, as Kubernetes' own resources have them."""

from typing import NamedTuple

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client
from kubeplace.cluster.clock import stamp
from kubeplace.placement.forest import Fault


class Condition(NamedTuple):
    type: str
    holds: bool
    reason: str
    message: str = ""


def ready(fault: Fault | None, reason: str) -> Condition:
    return (
        Condition("Ready", False, fault.reason, fault.message) if fault else Condition("Ready", True, reason)
    )


def stamped(conditions: list[Condition], status: Json, generation: int) -> list[Json]:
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


async def write_status(
    client: Client, address: str, manifest: Json, status: Json, *, unchanged: bool = False
) -> bool:
    """Replaces the status if it differs. False if the object is gone.

    With `unchanged`, the write fails if anything in the object has changed since it was read.
    """
    former, metadata = manifest.get("status", {}), manifest["metadata"]
    same = {key: metadata[key] for key in ("uid", "resourceVersion")[: 1 + unchanged]}
    patch = {"metadata": same, "status": dict.fromkeys(former) | status}
    return status == former or await client.patch(f"{address}/status", patch) is not None
