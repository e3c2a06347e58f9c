"""A LeaderWorkerSet. Each of its groups is a gang of one leader and its workers."""

from dataclasses import replace

from kubeplace.api.names import Json
from kubeplace.workload.owners.fields import Fields, number_in
from kubeplace.workload.owners.model import Membership, Ordinal, Owner, Role, Stage
from kubeplace.workload.owners.reader import ExpectedPod, Reader, hash_key
from kubeplace.workload.owners.templates import keep_exclusive, template_of
from kubeplace.workload.pods import Pod
from kubeplace.workload.topology import MAX_GANG, Topology

_KIND, _LEADER, _WORKER = "leaderworkerset", "leader", "worker"
_PREFIX = "leaderworkerset.sigs.k8s.io/"
SIZE = _PREFIX + "size"
_NAME, _GROUP, _GROUP_KEY, _INDEX, _REVISION = (
    _PREFIX + key for key in ("name", "group-index", "group-key", "worker-index", "template-revision-hash")
)
_EXCLUSIVE, _SUBGROUP_EXCLUSIVE = _PREFIX + "exclusive-topology", _PREFIX + "subgroup-exclusive-topology"
_SUBGROUP, _SUBGROUP_KEY, _SUBGROUP_SIZE, _SUBGROUP_TYPE = (
    f"{_PREFIX}subgroup-{key}" for key in ("index", "key", "size", "policy-type")
)


def _read(lws: Fields) -> Owner:
    group, annotations = lws.at("spec.leaderWorkerTemplate"), lws.texts("metadata.annotations")
    size, subgroup_size = max(group.count("size", 1), 1), group.count("subGroupPolicy.subGroupSize")
    marks = {key: annotations[key] for key in (_EXCLUSIVE, _SUBGROUP_EXCLUSIVE) if annotations.get(key)}
    marks[SIZE] = str(size)
    if subgroup_size:
        marks[_SUBGROUP_SIZE] = str(subgroup_size)
        marks[_SUBGROUP_TYPE] = group.text("subGroupPolicy.subGroupPolicyType")
    whole = segmented = Topology(required=marks.get(_EXCLUSIVE, ""))
    if subgroup_size and _SUBGROUP_EXCLUSIVE in marks:
        segmented = replace(whole, segment_required=marks[_SUBGROUP_EXCLUSIVE], segment_size=subgroup_size)

    def role(name: str, replicas: int, key: str) -> Role:
        template = template_of(lws, group.at(key if group.has(key) else "workerTemplate"), {}, marks)
        return Role(name, replicas, replicas, template, pod_set=_WORKER, topology=segmented)

    leader, workers = role(_LEADER, 1, "leaderTemplate"), role(_WORKER, size - 1, "workerTemplate")
    if segmented != whole and _leader_is_extra(size, subgroup_size):
        # The subgroups count from the first worker, so the leader must not shift their ranks.
        leader = replace(leader, pod_set=_LEADER, topology=whole)
    else:
        workers = replace(workers, first_rank=1)
    if lws.text("spec.startupPolicy") == "LeaderReady" or _EXCLUSIVE in marks:
        workers = replace(workers, late_from=0)
    return Owner((Stage(size, (leader, workers)),))


def _leader_is_extra(size: int, subgroup_size: int) -> bool:
    return (size - 1) % subgroup_size == 0 and size % subgroup_size != 0


def _membership(pod: Pod) -> Membership | None:
    labels = pod.metadata.labels
    if _GROUP not in labels:
        return None
    revision = labels.get(_REVISION)
    return Membership(
        _KIND,
        labels[_NAME],
        f"group {labels[_GROUP]}",
        f"revision {revision}" if revision else "",
        _LEADER if labels.get(_INDEX) == "0" else _WORKER,
        number_in(pod.metadata.annotations, SIZE) or 0,
    )


def _memberships(lws: Fields) -> list[Membership]:
    name, size = lws.text("metadata.name"), max(lws.count("spec.leaderWorkerTemplate.size", 1), 1)
    groups = min(lws.count("spec.replicas", 1), MAX_GANG)
    return [Membership(_KIND, name, f"group {number}", size=size) for number in range(groups)]


def _ordinal(pod: Pod) -> Ordinal | None:
    index = number_in(pod.metadata.labels, _INDEX)
    return None if index is None else (0, max(index - 1, 0))


def _mark(pod: Json, expected: ExpectedPod) -> None:
    labels, annotations = pod["metadata"]["labels"], pod["metadata"]["annotations"]
    membership, group = expected.membership, expected.membership.group.removeprefix("group ")
    leader = f"{membership.owner}-{group}"
    index = 0 if expected.role.name == _LEADER else expected.ordinal[1] + 1
    group_key = expected.sibling.get(_GROUP_KEY) or hash_key(pod["metadata"]["namespace"], leader)
    labels |= {_NAME: membership.owner, _GROUP: group, _GROUP_KEY: group_key, _INDEX: str(index)}
    labels.pop(_REVISION, None)
    annotations.pop(SIZE, None)
    if membership.generation:
        labels[_REVISION] = membership.generation.removeprefix("revision ")
    if membership.size:
        annotations[SIZE] = str(membership.size)
    if _EXCLUSIVE in annotations and index == 0:
        keep_exclusive(pod, _GROUP_KEY, annotations[_EXCLUSIVE])
    subgroup_size = number_in(annotations, _SUBGROUP_SIZE)
    if subgroup_size and (index or annotations.get(_SUBGROUP_TYPE) != "LeaderExcluded"):
        subgroup = str(max(index - _leader_is_extra(membership.size, subgroup_size), 0) // subgroup_size)
        labels |= {_SUBGROUP: subgroup, _SUBGROUP_KEY: hash_key(leader, subgroup)}
        if _SUBGROUP_EXCLUSIVE in annotations:
            keep_exclusive(pod, _SUBGROUP_KEY, annotations[_SUBGROUP_EXCLUSIVE])


LEADER_WORKER_SET = Reader(
    _KIND,
    "leaderworkerset.x-k8s.io",
    "LeaderWorkerSet",
    "leaderworkersets",
    _read,
    _membership,
    _mark,
    _NAME,
    _ordinal,
    _memberships,
)
