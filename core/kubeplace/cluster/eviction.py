"""The Eviction API, which honours PodDisruptionBudgets, and the deletion that does not."""

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client, ClusterError, path


async def evict(
    client: Client, namespace: str, name: str, uid: str, *, dry: bool = False, grace: int | None = None
) -> str:
    """Of that very pod. Returns the API server's refusal, if any."""
    options = _options(uid, dry, grace)
    metadata = {"name": name, "namespace": namespace}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
    return await _refusal(client, "POST", path("pods", name, namespace, "eviction"), body)


async def delete(
    client: Client, namespace: str, name: str, uid: str, *, dry: bool = False, grace: int | None = None
) -> str:
    """Delete that very pod, whatever its budgets say. Return the API server's refusal, if any."""
    return await _refusal(client, "DELETE", path("pods", name, namespace), _options(uid, dry, grace))


def is_by_a_budget(refusal: str) -> bool:
    """Return whether a budget refused an eviction. The status cannot tell, since a busy server has it too."""
    return "disruption budget" in refusal or "more than one PodDisruptionBudget" in refusal


def _options(uid: str, dry: bool, grace: int | None) -> Json:
    options: Json = {"preconditions": {"uid": uid}} | ({"dryRun": ["All"]} if dry else {})
    return options | ({} if grace is None else {"gracePeriodSeconds": grace})


async def _refusal(client: Client, method: str, address: str, body: Json) -> str:
    try:
        await client.call(method, address, body=body, patient=False)
    except ClusterError as error:
        if not error.status:
            raise
        return str(error)
    return ""
