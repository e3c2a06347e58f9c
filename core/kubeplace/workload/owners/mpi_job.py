"""An MPIJob of the MPI operator: a launcher and its workers. The training operator's v1 is another API."""

from dataclasses import replace

from kubeplace.api.names import Json
from kubeplace.workload.owners import kubeflow
from kubeplace.workload.owners.fields import Fields, number_in
from kubeplace.workload.owners.kubeflow import JOB_NAME, JOB_ROLE, OPERATOR, REPLICA_INDEX, WORKER
from kubeplace.workload.owners.model import Membership, Ordinal, Owner
from kubeplace.workload.owners.reader import ExpectedPod, Reader, queue_ignored
from kubeplace.workload.pods import Pod

_KIND, _CONTROLLER = "mpijob", "mpi-operator"


def _read(job: Fields) -> Owner:
    roles = kubeflow.roles_of(
        job, "spec.mpiReplicaSpecs", JOB_ROLE, {OPERATOR: _CONTROLLER}, default_workers=0
    )
    least = job.count(kubeflow.MIN_AVAILABLE)
    has_workers = any(role.name == WORKER and role.replicas for role in roles)
    if has_workers and job.text("spec.launcherCreationPolicy") == "WaitForWorkersReady":
        roles = [role if role.name == WORKER else replace(role, late_from=0) for role in roles]
        # The launcher waits for every worker, so fewer would never get to run.
        least = 0
    stage = kubeflow.stage_of(roles, least, ranked_together=job.flag("spec.runLauncherAsWorker"))
    return Owner((stage,) if roles else (), ignored=queue_ignored(job, kubeflow.QUEUE))


def _membership(pod: Pod) -> Membership | None:
    labels = pod.metadata.labels
    if labels.get(OPERATOR) != _CONTROLLER:
        return None
    return Membership(_KIND, labels[JOB_NAME], role=labels.get(JOB_ROLE, ""))


def _ordinal(pod: Pod) -> Ordinal | None:
    labels = pod.metadata.labels
    if labels.get(JOB_ROLE) != WORKER:
        return 0, 0
    # The label is one more than the number in the name if the launcher runs as a worker.
    stem, _, number = pod.metadata.name.rpartition("-")
    marks = {REPLICA_INDEX: number} if stem == f"{labels[JOB_NAME]}-{WORKER}" else labels
    index = number_in(marks, REPLICA_INDEX)
    return None if index is None else (0, index)


def _mark(pod: Json, expected: ExpectedPod) -> None:
    labels = pod["metadata"]["labels"]
    labels |= {JOB_NAME: expected.membership.owner, OPERATOR: _CONTROLLER, JOB_ROLE: expected.role.name}
    if expected.role.name == WORKER:
        labels[REPLICA_INDEX] = str(expected.ordinal[1])


MPI_JOB = Reader(
    _KIND,
    kubeflow.GROUP,
    "MPIJob",
    "mpijobs",
    _read,
    _membership,
    _mark,
    JOB_NAME,
    _ordinal,
    version="v2beta1",
)
