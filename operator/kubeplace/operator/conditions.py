"""Conditions, as Kubernetes' own resources have them."""

from datetime import UTC, datetime
from typing import NamedTuple

from kubeplace.api.names import Json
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
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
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
