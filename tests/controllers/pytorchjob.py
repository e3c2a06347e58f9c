"""A PyTorchJob and its pods, as version 1.9 of Kubeflow's training operator writes them."""

from copy import deepcopy

from tests.controllers.waves import Wave, in_phase, labelled, marked, new_owner, pod_of

API, KIND = "kubeflow.org/v1", "PyTorchJob"
PREFIX = "training.kubeflow.org/"
_WAIT_FOR_MASTER = {
    "name": "init-pytorch",
    "image": "pause",
    "resources": {"limits": {"cpu": "100m", "memory": "20Mi"}, "requests": {"cpu": "50m", "memory": "10Mi"}},
}


def owner(name, worker, workers, *, master=None, elastic=None, min_available=None, annotations=None):
    """Return a PyTorchJob. `elastic` is the least and the most workers, and such a job needs no master."""
    replica_specs = {"Master": _replica_spec(master, 1)} if master else {}
    spec = {"pytorchReplicaSpecs": replica_specs | {"Worker": _replica_spec(worker, workers)}}
    if elastic:
        spec["elasticPolicy"] = {"rdzvBackend": "c10d", "minReplicas": elastic[0], "maxReplicas": elastic[1]}
    if min_available:
        spec["runPolicy"] = {"suspend": False, "schedulingPolicy": {"minAvailable": min_available}}
    return new_owner(API, KIND, name, spec, annotations)


def waves(job):
    """Return the one wave in which all of the job's pods are created."""
    name, replica_specs = job["metadata"]["name"], job["spec"]["pytorchReplicaSpecs"]
    first = "Master" if "Master" in replica_specs else "Worker"
    pods = []
    for kind, spec in replica_specs.items():
        for index in range(spec.get("replicas", 1)):
            labels = {
                PREFIX + "operator-name": "pytorchjob-controller",
                PREFIX + "job-name": name,
                PREFIX + "replica-type": kind.lower(),
                PREFIX + "replica-index": str(index),
            }
            if (kind, index) == (first, 0):
                labels[PREFIX + "job-role"] = "master"
            template = marked(spec["template"], labels, restartPolicy=spec["restartPolicy"])
            if kind != first:
                template["spec"].setdefault("initContainers", []).append(_WAIT_FOR_MASTER)
            pods.append(pod_of(job, f"{name}-{kind.lower()}-{index}", template))
    return [Wave(pods)]


def status(job, _parents, pods):
    """Return the job's status, which the controller counts afresh from the pods that exist."""
    present = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    kinds = job["spec"]["pytorchReplicaSpecs"]
    own = {kind: labelled(present, PREFIX + "replica-type", kind.lower()) for kind in kinds}
    return {"replicaStatuses": {kind: replica_status(own[kind]) for kind in kinds}}


def replica_status(pods):
    """Return Kubeflow's counts of these pods. It counts no Pending pod, and leaves out a count of zero."""
    phases = {"active": "Running", "succeeded": "Succeeded", "failed": "Failed"}
    counts = {key: len(in_phase(pods, phase)) for key, phase in phases.items()}
    return {key: count for key, count in counts.items() if count}


def _replica_spec(pod_template, replicas):
    pod_template = deepcopy(pod_template)
    # The operator refuses a job that has no container of this name.
    pod_template["spec"]["containers"][0]["name"] = "pytorch"
    return {"replicas": replicas, "restartPolicy": "OnFailure", "template": pod_template}
