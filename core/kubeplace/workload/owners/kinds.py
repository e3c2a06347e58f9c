"""The kinds of owner, and the marks by which a pod names one."""

from collections.abc import Mapping

from kubeplace.api.names import Json
from kubeplace.workload.owners.model import Membership, Ordinal, Role
from kubeplace.workload.pods import Pod

# The coscheduling plugin's PodGroup. Its pods are a gang even where the cluster does not serve that kind.
COSCHEDULING = "podgroup.scheduling.x-k8s.io"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def membership_of(pod: Pod) -> Membership | None:
    """Return which owner the pod names, and its role there."""
    name = pod.metadata.labels.get("scheduling.x-k8s.io/pod-group")
    return Membership(COSCHEDULING, name) if name else None


def ordinal_of(pod: Pod) -> Ordinal | None:
    """Return the pod's place in its role, if its controller numbers its pods."""
    text = pod.metadata.labels.get(_COMPLETION_INDEX, "")
    return (0, int(text)) if text.isdecimal() else None


def expected_pod(membership: Membership, role: Role, ordinal: Ordinal, sibling: Mapping[str, str]) -> Json:
    """Return the pod that the controller will create, with no name. `sibling` are another member's labels."""
    template = role.template
    return {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]}
