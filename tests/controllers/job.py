"""The pods that Kubernetes creates for a Job, which JobSet and the MPI operator build on."""

from tests.controllers.waves import READY, child, has_reached, in_phase, labelled, marked, pod_of

INDEX = "batch.kubernetes.io/job-completion-index"
CONTROLLER = "batch.kubernetes.io/controller-uid"


def job_of(owner, name, content):
    """Return the owner's Job with the API server's defaults."""
    job = child(owner, "batch/v1", "Job", name, content)
    spec, uid = job["spec"], job["metadata"]["uid"]
    if "parallelism" not in spec:
        spec.setdefault("completions", 1)
    labels = {CONTROLLER: uid, "controller-uid": uid, "batch.kubernetes.io/job-name": name, "job-name": name}
    defaults = {"parallelism": 1, "completionMode": "NonIndexed", "suspend": False}
    job["spec"] = defaults | spec | {"template": marked(spec["template"], labels)}
    return job


def width(job):
    """Return how many of the Job's pods run at once."""
    spec = job["spec"]
    return min(spec["parallelism"], spec.get("completions", spec["parallelism"]))


def first_pods(job):
    """Return the pods that the Job starts with."""
    name, template = job["metadata"]["name"], job["spec"]["template"]
    pods = []
    for index in range(width(job)):
        if job["spec"]["completionMode"] == "Indexed":
            number = {INDEX: str(index)}
            pod = pod_of(
                job, f"{name}-{index}-", marked(template, number, number, hostname=f"{name}-{index}")
            )
        else:
            pod = pod_of(job, f"{name}-", template, index)
        pods.append(pod)
    return pods


def status(job, pods):
    """Return the counts in the Job's status. `pods` includes the finished ones that were deleted."""
    own = labelled(pods, CONTROLLER, job["metadata"]["uid"])
    active = in_phase(own, "Pending", "Running")
    return {
        "active": len(active),
        "ready": sum(has_reached(pod, READY) for pod in active),
        "succeeded": len(in_phase(own, "Succeeded")),
    }


def is_complete(job, pods):
    return status(job, pods)["succeeded"] >= job["spec"].get("completions", width(job))
