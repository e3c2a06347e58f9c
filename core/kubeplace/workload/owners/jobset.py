"""A JobSet, which is also what a TrainJob runs. Each replicated job is a role."""

from dataclasses import replace

from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.workload.owners.fields import Fields, number_in
from kubeplace.workload.owners.model import Membership, Ordinal, Owner, Role, Stage
from kubeplace.workload.owners.reader import ExpectedPod, Reader, hash_key
from kubeplace.workload.owners.templates import keep_exclusive, template_of
from kubeplace.workload.pods import Pod
from kubeplace.workload.topology import Topology, topology_of

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"

_KIND = "jobset"
_NAME, _UID, _ROLE, _ATTEMPT, _JOB_INDEX, _JOB_KEY = (
    f"jobset.sigs.k8s.io/{key}"
    for key in ("jobset-name", "jobset-uid", "replicatedjob-name", "restart-attempt", "job-index", "job-key")
)
_PRIORITY = "jobset.sigs.k8s.io/priority"
_OF_ALL_PODS = _UID, _PRIORITY, "jobset.sigs.k8s.io/global-replicas", "jobset.sigs.k8s.io/coordinator"
_EXCLUSIVE, _BY_SELECTOR, _NAMESPACED_JOB, _TAINT = (
    f"alpha.jobset.sigs.k8s.io/{key}"
    for key in ("exclusive-topology", "node-selector", "namespaced-job", "no-schedule")
)


def _read(jobset: Fields) -> Owner:
    jobs = jobset.by_name("spec.replicatedJobs")
    on_their_own = _with_a_gang_in_each_job(jobs)
    statuses = jobset.by_name("status.replicatedJobsStatus")
    in_order = jobset.text("spec.startupPolicy.startupPolicyOrder") == "InOrder"
    # The jobs that must complete before each one starts. Those that wait for the same ones run together.
    awaited: dict[str, frozenset[str]] = {}
    stages: dict[frozenset[str], list[Role]] = {}
    for name, job in jobs.items():
        needs = {one.text("name"): one.text("status") for one in job.each("dependsOn")}
        needs = {other: status for other, status in needs.items() if other in jobs}
        completed = frozenset(other for other in needs if needs[other] == "Complete")
        awaited[name] = completed.union(*(awaited.get(other, ()) for other in needs))
        if name in on_their_own:
            continue
        earlier = stages.setdefault(awaited[name], [])
        role = _role(jobset, name, job)
        if any(other.replicas and (in_order or other.name in needs) for other in earlier):
            role = replace(role, late_from=0)
        if name in statuses:
            role = replace(
                role, succeeded=min(statuses[name].count("succeeded") * role.per_job, role.replicas)
            )
        earlier.append(role)
    return Owner(
        tuple(Stage(sum(role.replicas for role in roles), tuple(roles)) for roles in stages.values())
    )


def _with_a_gang_in_each_job(jobs: dict[str, Fields]) -> set[str]:
    """Return the jobs whose templates state a gang's size, provided that each such gang fits its own Job."""
    fits = {}
    for name, job in jobs.items():
        annotations = job.texts("template.metadata.annotations")
        annotations = annotations | job.texts("template.spec.template.metadata.annotations")
        if names.GANG_SIZE in annotations:
            size = number_in({"size": annotations[names.GANG_SIZE].strip()}, "size")
            fits[name] = size is not None and size <= _pods_of(job)
    return set(fits) if all(fits.values()) else set()


def _pods_of(job: Fields) -> int:
    """Return how many pods each of the Jobs runs at once."""
    parallelism = job.count("template.spec.parallelism", 1)
    return min(parallelism, job.count("template.spec.completions", parallelism))


def _role(jobset: Fields, name: str, job: Fields) -> Role:
    per_job, annotations = _pods_of(job), job.texts("template.metadata.annotations")
    replicas = job.count("replicas", 1) * per_job
    placement = annotations if _EXCLUSIVE in annotations else jobset.texts("metadata.annotations")
    marks = {key: placement[key] for key in (_EXCLUSIVE, _BY_SELECTOR) if key in placement}
    if names.GANG_SIZE in annotations:
        marks[names.GANG_SIZE] = annotations[names.GANG_SIZE]
    topology, late_from = topology_of(annotations), None
    if marks.get(_EXCLUSIVE):
        topology = Topology(segment_required=marks[_EXCLUSIVE], segment_size=per_job).over(topology)
        # A webhook refuses a Job's other pods until its first is bound.
        late_from = 1 if per_job > 1 and _BY_SELECTOR not in marks else None
    template = template_of(jobset, job.at("template.spec.template"), {_ROLE: name}, marks)
    return Role(name, replicas, replicas, template, late_from, per_job, pod_set=name, topology=topology)


def _membership(pod: Pod) -> Membership:
    labels = pod.metadata.labels
    generation = _generation(number_in(labels, _ATTEMPT) or 0)
    return Membership(_KIND, labels[_NAME], generation=generation, role=labels.get(_ROLE, ""))


def _memberships(jobset: Fields) -> list[Membership]:
    generation = _generation(jobset.count("status.restarts"))
    return [Membership(_KIND, jobset.text("metadata.name"), generation=generation)]


def _generation(attempt: int) -> str:
    return f"attempt {attempt}" if attempt else ""


def completion_index(pod: Pod) -> int | None:
    """Return the pod's number in its Job, if that is Indexed."""
    metadata = pod.metadata
    marks = metadata.labels if COMPLETION_INDEX in metadata.labels else metadata.annotations
    return number_in(marks, COMPLETION_INDEX)


def _ordinal(pod: Pod) -> Ordinal | None:
    job, number = number_in(pod.metadata.labels, _JOB_INDEX), completion_index(pod)
    return None if job is None or number is None else (job, number)


def _mark(pod: Json, expected: ExpectedPod) -> None:
    metadata, spec = pod["metadata"], pod["spec"]
    membership, (job_index, number) = expected.membership, expected.ordinal
    job = f"{membership.owner}-{expected.role.name}-{job_index}"
    metadata["labels"] |= {key: expected.sibling[key] for key in _OF_ALL_PODS if key in expected.sibling}
    metadata["labels"] |= {
        _NAME: membership.owner,
        _ROLE: expected.role.name,
        _ATTEMPT: membership.generation.removeprefix("attempt ") or "0",
        _JOB_INDEX: str(job_index),
        _JOB_KEY: hash_key(metadata["namespace"], job),
        COMPLETION_INDEX: str(number),
        "batch.kubernetes.io/job-name": job,
        "job-name": job,
    }
    level = metadata["annotations"].get(_EXCLUSIVE)
    if level and _BY_SELECTOR in metadata["annotations"]:
        selector = {_NAMESPACED_JOB: f"{metadata['namespace']}_{job}"}
        toleration = {"key": _TAINT, "operator": "Exists", "effect": "NoSchedule"}
        spec["nodeSelector"] = spec.get("nodeSelector", {}) | selector
        spec["tolerations"] = [*spec.get("tolerations", ()), toleration]
    elif level and number == 0:
        keep_exclusive(pod, _JOB_KEY, level, _PRIORITY, namespaceSelector={})


JOBSET = Reader(
    _KIND, "jobset.x-k8s.io", "JobSet", "jobsets", _read, _membership, _mark, _NAME, _ordinal, _memberships
)
