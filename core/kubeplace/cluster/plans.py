"""A person's decision on an ActionPlan."""

from kubeplace.api.names import PHASES_OVER, Json
from kubeplace.cluster.client import Client, path

APPROVED, CANCELLED = "Approved", "Cancelled"


def is_open_to(plan: Json, decision: str) -> bool:
    """Return whether the decision would still matter. A plan that is over may keep a node out of service."""
    status = plan.get("status", {})
    return status.get("phase") not in PHASES_OVER or (decision == CANCELLED and status.get("disabled", False))


async def decide(client: Client, name: str, uid: str, decision: str) -> Json | None:
    """Store the decision, unless another plan has taken this one's name. Return the plan, if it is there."""
    patch = {"metadata": {"uid": uid}, "spec": {"decision": decision}}
    return await client.patch(path("actionplans", name), patch)
