"""The PodGroups of the coscheduling plugin, Volcano, KAI and Kubernetes. They have no templates."""

from collections.abc import Callable

from kubeplace.api.names import MAX_NAME, Json
from kubeplace.workload.owners.fields import Fields
from kubeplace.workload.owners.model import Membership, Owner, Role, Stage
from kubeplace.workload.owners.reader import ExpectedPod, Reader, queue_ignored
from kubeplace.workload.pods import Pod
from kubeplace.workload.topology import Topology

_LABEL = "scheduling.x-k8s.io/pod-group"
_OF_VOLCANO = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"
_OF_KAI = "pod-group-name"
ANNOTATIONS = *_OF_VOLCANO, _OF_KAI

_ONLY_SIZE = "only the size of the whole group counts"
_NO_TIERS = "name a node label in the annotation kubeplace.io/gang-topology"


def _ignored(group: Fields, reasons: dict[str, str]) -> tuple[str, ...]:
    return tuple(f"{path} is ignored: {reason}" for path, reason in reasons.items() if group.raw(path))


def _stage(group: Fields, default: int = 1) -> Stage:
    return Stage(max(group.count("spec.minMember", default), 1), succeeded=group.count("status.succeeded"))


def _read_coscheduling(group: Fields) -> Owner:
    return Owner((_stage(group),))


def _read_volcano(group: Fields) -> Owner:
    reasons = {
        "spec.minTaskMember": _ONLY_SIZE,
        "spec.subGroupPolicy": _ONLY_SIZE,
        "spec.networkTopology": _NO_TIERS,
    }
    return Owner((_stage(group),), ignored=queue_ignored(group, "spec.queue") + _ignored(group, reasons))


def _read_kai(group: Fields) -> Owner:
    # A group without a size of its own needs at least its smallest subgroups.
    sizes = sorted(one.count("minMember") for one in group.each("spec.subGroups") if one.has("minMember"))
    least = sum(sizes[: group.count("spec.minSubGroup", len(sizes))])
    preferred = group.text("spec.topologyConstraint.preferredTopologyLevel")
    required = group.text("spec.topologyConstraint.requiredTopologyLevel")
    ignored = queue_ignored(group, "spec.queue") + _ignored(group, {"spec.subGroups": _ONLY_SIZE})
    return Owner(
        (_stage(group, least),), Topology(required, (preferred,) if preferred else ()), ignored=ignored
    )


def _read_kubernetes(group: Fields) -> Owner:
    reasons = {
        "spec.parentCompositePodGroupName": "each PodGroup starts on its own",
        "spec.resourceClaims": "kubeplace holds no room for a group's claims",
    }
    size = group.count("spec.schedulingPolicy.gang.minCount")
    if size <= 1:
        reasons["spec.schedulingConstraints"] = "only a gang is kept in one domain"
    levels = [one.text("key") for one in group.each("spec.schedulingConstraints.topology", 1)]
    return Owner((Stage(size),) if size else (), Topology("".join(levels)), ignored=_ignored(group, reasons))


def _read_workload(workload: Fields) -> Owner:
    """Return a stage for each of the pod groups in a Workload of Kubernetes 1.35."""
    groups = workload.by_name("spec.podGroups")
    sizes = {name: group.count("policy.gang.minCount") for name, group in groups.items()}
    return Owner(
        tuple(Stage(size, (Role(name, size, size, pod_set=name),)) for name, size in sizes.items() if size)
    )


def _pod_group(
    group: str,
    read: Callable[[Fields], Owner],
    name_on: Callable[[Pod], str],
    write: Callable[[Json, str], None],
    label: str = "",
) -> Reader:
    """Return the reader of the PodGroups of an API group. `name_on` and `write` get and set a pod's mark."""
    kind = f"podgroup.{group}"

    def membership(pod: Pod) -> Membership | None:
        name = name_on(pod)
        return Membership(kind, name[: MAX_NAME + 1]) if name else None

    def mark(pod: Json, expected: ExpectedPod) -> None:
        write(pod, expected.membership.owner)

    return Reader(kind, group, "PodGroup", "podgroups", read, membership, mark, label)


def _workload_membership(pod: Pod) -> Membership | None:
    named = pod.spec.workload_ref
    if named is None:
        return None
    group = f"group {named.pod_group_replica_key}" if named.pod_group_replica_key else ""
    return Membership(WORKLOAD.name, named.name, group, role=named.pod_group)


def _mark_workload(pod: Json, expected: ExpectedPod) -> None:
    pod["spec"]["workloadRef"] = {
        "name": expected.membership.owner,
        "podGroup": expected.role.name,
        "podGroupReplicaKey": expected.membership.group.removeprefix("group "),
    }


COSCHEDULING = _pod_group(
    "scheduling.x-k8s.io",
    _read_coscheduling,
    lambda pod: pod.metadata.labels[_LABEL],
    lambda pod, name: pod["metadata"]["labels"].update({_LABEL: name}),
    _LABEL,
)
KUBERNETES = _pod_group(
    "scheduling.k8s.io",
    _read_kubernetes,
    lambda pod: pod.spec.scheduling_group.pod_group_name if pod.spec.scheduling_group else "",
    lambda pod, name: pod["spec"].update(schedulingGroup={"podGroupName": name}),
)
VOLCANO = _pod_group(
    "scheduling.volcano.sh",
    _read_volcano,
    lambda pod: (
        pod.metadata.annotations.get(_OF_VOLCANO[0]) or pod.metadata.annotations.get(_OF_VOLCANO[1], "")
    ),
    lambda pod, name: pod["metadata"]["annotations"].update({_OF_VOLCANO[0]: name}),
)
KAI = _pod_group(
    "scheduling.run.ai",
    _read_kai,
    lambda pod: pod.metadata.annotations.get(_OF_KAI, ""),
    lambda pod, name: pod["metadata"]["annotations"].update({_OF_KAI: name}),
)
WORKLOAD = Reader(
    "workload.scheduling.k8s.io",
    "scheduling.k8s.io",
    "Workload",
    "workloads",
    _read_workload,
    _workload_membership,
    _mark_workload,
    version="v1alpha1",
)
