"""A RayCluster, which is also what a RayJob and a RayService run. Its head and worker groups are roles."""

from kubeplace.api.names import Json
from kubeplace.workload.owners.fields import Fields, number_in
from kubeplace.workload.owners.model import Membership, Ordinal, Owner, Role, Stage
from kubeplace.workload.owners.reader import ExpectedPod, Reader
from kubeplace.workload.owners.templates import template_of
from kubeplace.workload.pods import Pod

_KIND, _HEAD = "raycluster", "headgroup"
_CLUSTER, _TYPE, _GROUP, _REPLICA, _HOST = (
    f"ray.io/{key}"
    for key in ("cluster", "node-type", "group", "worker-group-replica-index", "replica-host-index")
)


def _read(cluster: Fields) -> Owner:
    template = template_of(cluster, cluster.at("spec.headGroupSpec.template"), _labels(_HEAD))
    roles = [Role(_HEAD, 1, 1, template, pod_set=_HEAD)]
    roles += [_workers(cluster, group) for group in cluster.each("spec.workerGroupSpecs")]
    return Owner((Stage(sum(role.minimum for role in roles), tuple(roles)),))


def _workers(cluster: Fields, group: Fields) -> Role:
    name, hosts, least = group.text("groupName"), group.count("numOfHosts", 1), group.count("minReplicas")
    wanted = group.count("replicas")
    replicas = 0 if group.flag("suspend") else max(least, min(wanted, group.count("maxReplicas", wanted)))
    minimum = min(least, replicas) if cluster.flag("spec.enableInTreeAutoscaling") else replicas
    template = template_of(cluster, group.at("template"), _labels(name))
    return Role(
        name, replicas * hosts, minimum * hosts, template, per_job=hosts if hosts > 1 else 0, pod_set=name
    )


def _labels(role: str) -> dict[str, str]:
    return {_TYPE: "head" if role == _HEAD else "worker", _GROUP: role, "ray.io/is-ray-node": "yes"}


def _membership(pod: Pod) -> Membership | None:
    labels = pod.metadata.labels
    if labels.get(_TYPE) == "head":
        return Membership(_KIND, labels[_CLUSTER], role=_HEAD)
    # The pod that cleans up Redis has the cluster's label too.
    if labels.get(_TYPE) != "worker":
        return None
    return Membership(_KIND, labels[_CLUSTER], role=labels.get(_GROUP, ""))


def _ordinal(pod: Pod) -> Ordinal | None:
    labels = pod.metadata.labels
    if labels.get(_TYPE) == "head":
        return 0, 0
    replica, host = number_in(labels, _REPLICA), number_in(labels, _HOST)
    if replica is None:
        return None
    return (0, replica) if host is None else (replica, host)


def _mark(pod: Json, expected: ExpectedPod) -> None:
    labels, role, (replica, number) = pod["metadata"]["labels"], expected.role, expected.ordinal
    labels |= {_CLUSTER: expected.membership.owner, **_labels(role.name)}
    if role.per_job:
        labels |= {_REPLICA: str(replica), _HOST: str(number)}
    elif role.name != _HEAD:
        labels[_REPLICA] = str(number)


RAY_CLUSTER = Reader(
    _KIND, "ray.io", "RayCluster", "rayclusters", _read, _membership, _mark, _CLUSTER, _ordinal
)
