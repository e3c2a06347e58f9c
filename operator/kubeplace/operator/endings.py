"""Finds out when a pod ended that the operator did not see end."""

from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.clock import read_stamp
from kubeplace.state.claims import Claim


async def ended_at(client: Client, claim: Claim) -> float | None:
    """Return when the claim's pod ended, or None if it has not.

    A finished pod says so itself. Of one that is gone, the garbage collector has marked the claim soon after.
    Where the cluster shows neither, the answer is the claim's creation, so that nobody pays for a guess.
    """
    marked = claim.deleted or claim.created
    try:
        pod = await client.get(path("pods", claim.consumer, claim.namespace))
    except ClusterError:
        return marked
    if pod is None or pod["metadata"]["uid"] != claim.pod_uid:
        return marked
    status = pod.get("status", {})
    if status.get("phase") not in ("Succeeded", "Failed"):
        return None
    containers = *status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())
    stamps = [one.get("state", {}).get("terminated", {}).get("finishedAt") for one in containers]
    if not any(stamps):
        stamps = [condition.get("lastTransitionTime") for condition in status.get("conditions", ())]
    return max((moment.timestamp() for moment in map(read_stamp, stamps) if moment), default=marked)
