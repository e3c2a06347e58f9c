"""A PyTorchJob of Kubeflow's training operator: at most one master, and workers that may be elastic."""

from kubeplace.api.names import Json
from kubeplace.workload.owners import kubeflow
from kubeplace.workload.owners.fields import Fields, number_in
from kubeplace.workload.owners.kubeflow import JOB_NAME, OPERATOR, REPLICA_INDEX, REPLICA_TYPE
from kubeplace.workload.owners.model import Membership, Ordinal, Owner
from kubeplace.workload.owners.reader import ExpectedPod, Reader, queue_ignored
from kubeplace.workload.pods import Pod

_KIND, _CONTROLLER = "pytorchjob", "pytorchjob-controller"


def _read(job: Fields) -> Owner:
    roles = kubeflow.roles_of(job, "spec.pytorchReplicaSpecs", REPLICA_TYPE, {OPERATOR: _CONTROLLER})
    least, least_workers = job.count(kubeflow.MIN_AVAILABLE), job.count("spec.elasticPolicy.minReplicas")
    if least_workers and not least:
        least = least_workers + sum(role.replicas for role in roles if role.name != kubeflow.WORKER)
    stage = kubeflow.stage_of(roles, least, ranked_together=True)
    return Owner((stage,) if roles else (), ignored=queue_ignored(job, kubeflow.QUEUE))


def _membership(pod: Pod) -> Membership | None:
    labels = pod.metadata.labels
    if labels.get(OPERATOR) != _CONTROLLER:
        return None
    return Membership(_KIND, labels[JOB_NAME], role=labels.get(REPLICA_TYPE, "").lower())


def _ordinal(pod: Pod) -> Ordinal | None:
    index = number_in(pod.metadata.labels, REPLICA_INDEX)
    return None if index is None else (0, index)


def _mark(pod: Json, expected: ExpectedPod) -> None:
    labels, role, index = pod["metadata"]["labels"], expected.role, expected.ordinal[1]
    labels |= {JOB_NAME: expected.membership.owner, OPERATOR: _CONTROLLER}
    labels |= {REPLICA_TYPE: role.name, REPLICA_INDEX: str(index)}
    # Where there is no master, the first worker stands in.
    if role.first_rank + index == 0:
        labels[kubeflow.JOB_ROLE] = "master"


PYTORCH_JOB = Reader(
    _KIND, kubeflow.GROUP, "PyTorchJob", "pytorchjobs", _read, _membership, _mark, JOB_NAME, _ordinal
)
