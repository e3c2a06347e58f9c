"""The Eviction API, which honours PodDisruptionBudgets."""

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client, ClusterError, path


async def evict(
    client: Client, namespace: str, name: str, uid: str, *, dry: bool = False, grace: int | None = None
) -> str:
    """Of that very pod. Returns the API server's refusal, if any."""
    options: Json = {"preconditions": {"uid": uid}} | ({"dryRun": ["All"]} if dry else {})
    options |= {} if grace is None else {"gracePeriodSeconds": grace}
    metadata = {"name": name, "namespace": namespace}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
    try:
        await client.call("POST", path("pods", name, namespace, "eviction"), body=body, patient=False)
    except ClusterError as error:
        if not error.status:
            raise
        return str(error)
    return ""
