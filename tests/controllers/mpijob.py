"""An MPIJob, its workers, and its launcher's Job and pod, as Kubeflow's MPI operator writes them."""

from tests.controllers import job as jobs
from tests.controllers.pytorchjob import PREFIX, replica_status
from tests.controllers.waves import READY, Wave, joined, labelled, marked, new_owner, pod_of, template

API, KIND = "kubeflow.org/v2beta1", "MPIJob"


def owner(
    name,
    worker,
    workers,
    *,
    launcher=None,
    wait_for_workers=False,
    launcher_works=False,
    min_available=None,
    annotations=None,
):
    """Return an MPIJob. Its launcher asks for one CPU and no card, unless it is given a template."""
    spec = {
        "launcherCreationPolicy": "WaitForWorkersReady" if wait_for_workers else "AtStartup",
        "mpiImplementation": "OpenMPI",
        "runLauncherAsWorker": launcher_works,
        "slotsPerWorker": 1,
        "sshAuthMountPath": "/root/.ssh",
        "mpiReplicaSpecs": {
            "Launcher": {"replicas": 1, "template": launcher or template({"cpu": "1"})},
            "Worker": {"replicas": workers, "template": worker},
        },
    }
    if min_available:
        spec["runPolicy"] = {"suspend": False, "schedulingPolicy": {"minAvailable": min_available}}
    return new_owner(API, KIND, name, spec, annotations)


def waves(job):
    """Return the workers, and the launcher with them or after them."""
    name, spec = job["metadata"]["name"], job["spec"]
    # A launcher that works takes index 0, and the workers' labels are then one ahead of their names.
    first = 1 if spec["runLauncherAsWorker"] else 0
    workers = []
    for index in range(spec["mpiReplicaSpecs"]["Worker"].get("replicas", 0)):
        pod_name = f"{name}-worker-{index}"
        pod_template = _template(job, "Worker", pod_name, "Never")
        workers.append(
            pod_of(job, pod_name, marked(pod_template, {PREFIX + "replica-index": str(first + index)}))
        )

    pod_template = _template(job, "Launcher", f"{name}-launcher", "OnFailure")
    if spec["runLauncherAsWorker"]:
        pod_template = marked(pod_template, {PREFIX + "replica-index": "0"})
    job_spec = {"podReplacementPolicy": "Failed", "template": pod_template}
    launcher = jobs.job_of(job, f"{name}-launcher", {"metadata": {"labels": {"app": name}}, "spec": job_spec})
    waits = spec["launcherCreationPolicy"] == "WaitForWorkersReady"
    after = {pod["metadata"]["name"]: READY for pod in workers if waits}
    return joined([Wave(workers), Wave(jobs.first_pods(launcher), [launcher], after)])


def status(_job, parents, pods):
    """Return the job's status. It has no entry for a launcher whose Job does not exist yet."""
    present = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    counts = {"Worker": replica_status(labelled(present, PREFIX + "job-role", "worker"))}
    if parents:
        counts["Launcher"] = replica_status(labelled(pods, PREFIX + "job-role", "launcher"))
    return {"replicaStatuses": counts}


def _template(job, kind, hostname, restart_policy):
    name, spec = job["metadata"]["name"], job["spec"]["mpiReplicaSpecs"][kind]
    labels = {
        PREFIX + "operator-name": "mpi-operator",
        PREFIX + "job-name": name,
        PREFIX + "job-role": kind.lower(),
    }
    restart_policy = spec.get("restartPolicy", restart_policy)
    return marked(spec["template"], labels, hostname=hostname, subdomain=name, restartPolicy=restart_policy)
