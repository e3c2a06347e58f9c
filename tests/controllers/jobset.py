"""A JobSet, also as a TrainJob makes it, and its Jobs and pods."""

from tests.controllers import job as jobs
from tests.controllers.waves import (
    BOUND,
    COMPLETE,
    READY,
    Wave,
    joined,
    keep_apart,
    labelled,
    marked,
    name_key,
    new_owner,
    reference_to,
    template,
)

API, KIND = "jobset.x-k8s.io/v1alpha2", "JobSet"
PREFIX = "jobset.sigs.k8s.io/"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


def replicated(name, pod_template, pods=1, *, replicas=1, after=None, exclusive=None):
    """Return a replicated job of `replicas` Jobs with `pods` pods each. `after` is like {"node": READY}."""
    restart_policy = pod_template["spec"].get("restartPolicy", "OnFailure")
    spec = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    spec["template"] = marked(pod_template, restartPolicy=restart_policy)
    metadata = {"annotations": {EXCLUSIVE: exclusive}} if exclusive else {}
    result = {"name": name, "groupName": "default", "replicas": replicas}
    if after:
        result["dependsOn"] = [{"name": other, "status": state} for other, state in after.items()]
    return result | {"template": {"metadata": metadata, "spec": spec}}


def owner(name, *replicated_jobs, in_order=False, exclusive=None, restarts=0, annotations=None):
    """Return a JobSet that has restarted so many times. `exclusive` is a node label."""
    spec = {
        "replicatedJobs": list(replicated_jobs),
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True},
        "startupPolicy": {"startupPolicyOrder": "InOrder" if in_order else "AnyOrder"},
        "successPolicy": {"operator": "All"},
    }
    annotations = (annotations or {}) | ({EXCLUSIVE: exclusive} if exclusive else {})
    return new_owner(API, KIND, name, spec, annotations) | {"status": {"restarts": restarts}}


def of_train_job(name, pod_template, nodes, *, initializers=False, launcher=None):
    """Return a TrainJob's JobSet. With a `launcher` template it is an MPI runtime's, such as DeepSpeed's."""
    fetch = template({"cpu": "1"})
    steps = ("dataset-initializer", "model-initializer") if initializers else ()
    parts = [replicated(step, fetch) for step in steps]
    # The launcher counts as one of the nodes.
    workers = max(nodes - 1, 1) if launcher else nodes
    parts.append(replicated("node", pod_template, workers, after=dict.fromkeys(steps, COMPLETE)))
    if launcher:
        parts.append(replicated("launcher", launcher, after={"node": READY}))
    for part, step in (*zip(parts, steps, strict=False), (parts[-1], "trainer")):
        part["template"]["metadata"]["labels"] = {"trainer.kubeflow.org/trainjob-ancestor-step": step}
    jobset = owner(name, *parts)
    if launcher:
        jobset["spec"]["successPolicy"]["targetReplicatedJobs"] = ["launcher"]
    train_job = new_owner("trainer.kubeflow.org/v1alpha1", "TrainJob", name, {})
    jobset["metadata"]["ownerReferences"] = [reference_to(train_job)]
    return jobset


def waves(jobset):
    """Return the waves of the JobSet's present attempt."""
    in_order = jobset["spec"]["startupPolicy"]["startupPolicyOrder"] == "InOrder"
    result, names = [], {}
    for part in jobset["spec"]["replicatedJobs"]:
        awaited = {one["name"]: one["status"] for one in part.get("dependsOn", ())}
        if in_order:
            awaited = dict.fromkeys(names, READY)
        after = {pod: state for other, state in awaited.items() for pod in names[other]}
        own = [wave for job in _jobs(jobset, part) for wave in _waves_of(job, after)]
        names[part["name"]] = [name for wave in own for name in wave.names]
        result += own
    return joined(result)


def status(jobset, parents, pods):
    """Return the JobSet's status, which counts Jobs and never pods."""
    rows = []
    for part in jobset["spec"]["replicatedJobs"]:
        row = {"name": part["name"], "active": 0, "failed": 0, "ready": 0, "succeeded": 0, "suspended": 0}
        for job in labelled(parents, PREFIX + "replicatedjob-name", part["name"]):
            counts = jobs.status(job, pods)
            if jobs.is_complete(job, pods):
                row["succeeded"] += 1
                continue
            row["active"] += counts["active"] > 0
            row["ready"] += counts["ready"] + counts["succeeded"] >= jobs.width(job)
        rows.append(row)
    return {"restarts": jobset["status"]["restarts"], "replicatedJobsStatus": rows}


def _jobs(jobset, part):
    metadata, parts = jobset["metadata"], jobset["spec"]["replicatedJobs"]
    earlier = sum(one["replicas"] for one in parts[: parts.index(part)])
    total = sum(one["replicas"] for one in parts)
    stated = metadata.get("annotations", {}) | part["template"]["metadata"].get("annotations", {})
    exclusive = {EXCLUSIVE: stated[EXCLUSIVE]} if EXCLUSIVE in stated else {}
    for index in range(part["replicas"]):
        name = f"{metadata['name']}-{part['name']}-{index}"
        marks = {
            "jobset-name": metadata["name"],
            "jobset-uid": metadata["uid"],
            "restart-attempt": jobset["status"]["restarts"],
            "replicatedjob-name": part["name"],
            "replicatedjob-replicas": part["replicas"],
            "job-index": index,
            "job-key": name_key(metadata["namespace"], name),
            "global-replicas": total,
            "job-global-index": earlier + index,
            "group-name": "default",
            "group-replicas": total,
            "job-group-index": earlier + index,
        }
        labels = {PREFIX + key: str(value) for key, value in marks.items()}
        annotations = labels | exclusive
        pods = marked(part["template"]["spec"]["template"], labels, annotations, subdomain=metadata["name"])
        yield jobs.job_of(jobset, name, marked(part["template"], labels, annotations, template=pods))


def _waves_of(job, after):
    pods = jobs.first_pods(job)
    priority = str(job["spec"]["template"]["spec"].get("priority", 0))
    for pod in pods:
        pod["metadata"]["labels"][PREFIX + "priority"] = priority
    topology_key = job["metadata"]["annotations"].get(EXCLUSIVE)
    if not topology_key:
        return [Wave(pods, [job], after)]
    leader, *followers = pods
    same_priority = {"key": PREFIX + "priority", "operator": "In", "values": [priority]}
    keep_apart(leader, PREFIX + "job-key", topology_key, same_priority, namespaceSelector={})
    return [
        Wave([leader], [job], after),
        Wave(followers, [], {leader["metadata"]["name"]: BOUND}, topology_key),
    ]
