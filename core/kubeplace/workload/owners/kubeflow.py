"""What Kubeflow's kinds have in common: their labels, their replica specs and their scheduling policy."""

from collections.abc import Mapping
from dataclasses import replace

from kubeplace.workload.owners.fields import Fields
from kubeplace.workload.owners.model import Role, Stage
from kubeplace.workload.owners.templates import template_of

GROUP = "kubeflow.org"
JOB_NAME, OPERATOR, JOB_ROLE, REPLICA_TYPE, REPLICA_INDEX = (
    f"training.kubeflow.org/{key}"
    for key in ("job-name", "operator-name", "job-role", "replica-type", "replica-index")
)
MIN_AVAILABLE = "spec.runPolicy.schedulingPolicy.minAvailable"
QUEUE = "spec.runPolicy.schedulingPolicy.queue"
WORKER = "worker"


def roles_of(
    job: Fields, path: str, label: str, labels: Mapping[str, str], default_workers: int = 1
) -> list[Role]:
    """Return a role for each replica spec at the path. Its name is in lower case, as in the pods' `label`."""
    statuses = job.at("status").values.get("replicaStatuses")
    counted = job.by_name("status.replicaStatuses") if isinstance(statuses, dict) else {}
    roles = []
    for key, spec in job.by_name(path).items():
        name = key.lower()
        replicas = spec.count("replicas", default_workers if name == WORKER else 1)
        template = template_of(job, spec.at("template"), {**labels, label: name} if label else labels)
        succeeded = min(counted[key].count("succeeded"), replicas) if key in counted else 0
        roles.append(Role(name, replicas, replicas, template, pod_set=name, succeeded=succeeded))
    return roles


def stage_of(roles: list[Role], least: int, *, ranked_together: bool) -> Stage:
    """Return the stage that needs `least` pods, or all if that is 0. Only workers can be left out."""
    leaders = [role for role in roles if role.name != WORKER]
    workers = [role for role in roles if role.name == WORKER]
    leading = sum(role.replicas for role in leaders)
    if least:
        workers = [replace(role, minimum=min(max(least - leading, 0), role.replicas)) for role in workers]
    if ranked_together and len(leaders) == 1:
        leaders = [replace(leaders[0], pod_set=WORKER)]
        workers = [replace(role, first_rank=leading) for role in workers]
    return Stage(leading + sum(role.minimum for role in workers), (*leaders, *workers))
