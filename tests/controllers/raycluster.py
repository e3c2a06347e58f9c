"""A RayCluster and its pods, as KubeRay writes them."""

from tests.controllers.waves import Wave, digest, marked, new_owner, pod_of, template
from tests.manifests import container

API, KIND = "ray.io/v1", "RayCluster"
PREFIX = "ray.io/"


def group(name, pod_template, replicas, *, least=0, most=2**31 - 1, hosts=1, suspend=False):
    """Return a worker group whose replicas have `hosts` pods each."""
    spec = {"groupName": name, "replicas": replicas, "minReplicas": least, "maxReplicas": most}
    spec |= {"numOfHosts": hosts, "priority": 0, "rayStartParams": {}, "template": pod_template}
    return spec | ({"suspend": True} if suspend else {})


def owner(name, *groups, head=None, autoscaling=False, annotations=None):
    """Return a RayCluster. Its head asks for one CPU and no card, unless it is given a template."""
    spec = {
        "headGroupSpec": {"rayStartParams": {}, "template": head or template({"cpu": "1"})},
        "workerGroupSpecs": list(groups),
    }
    if autoscaling:
        spec["enableInTreeAutoscaling"] = True
    return new_owner(API, KIND, name, spec, annotations)


def waves(cluster):
    """Return the one wave of the head and the workers. With autoscaling too, `replicas` says how many."""
    workers = [pod for spec in cluster["spec"]["workerGroupSpecs"] for pod in _workers(cluster, spec)]
    return [Wave([_head(cluster), *workers])]


def _head(cluster):
    name, spec = cluster["metadata"]["name"], cluster["spec"]
    annotations = {
        PREFIX + "ft-enabled": "false",
        PREFIX + "kuberay-version": "v1.7.0",
        PREFIX + "upgrade-strategy-recreate-hash": digest(spec["headGroupSpec"])[:32].upper(),
    }
    pod_template = marked(spec["headGroupSpec"]["template"], _labels(name, "head", "headgroup"), annotations)
    if spec.get("enableInTreeAutoscaling"):
        pod_template["spec"]["containers"].append(_added_container("autoscaler", "500m", "512Mi"))
        pod_template["spec"].setdefault("serviceAccountName", name)
    return pod_of(cluster, f"{name}-head-", pod_template)


def _workers(cluster, spec):
    name, group_name = cluster["metadata"]["name"], spec["groupName"]
    replicas = min(max(spec["replicas"], spec["minReplicas"]), spec["maxReplicas"])
    for replica in range(0 if spec.get("suspend") else replicas):
        for host in range(spec["numOfHosts"]):
            labels = _labels(name, "worker", group_name) | {
                PREFIX + "worker-group-replica-index": str(replica)
            }
            if spec["numOfHosts"] > 1:
                labels[PREFIX + "worker-group-replica-name"] = f"{group_name}-{digest(name, replica)[:5]}"
                labels[PREFIX + "replica-host-index"] = str(host)
            pod_template = marked(spec["template"], labels)
            waiter = _added_container("wait-gcs-ready", "200m", "256Mi")
            pod_template["spec"].setdefault("initContainers", []).append(waiter)
            yield pod_of(cluster, f"{name}-{group_name}-worker-", pod_template)


def _labels(name, node_type, group_name):
    return {
        "app.kubernetes.io/created-by": "kuberay-operator",
        "app.kubernetes.io/name": "kuberay",
        PREFIX + "cluster": name,
        PREFIX + "group": group_name,
        PREFIX + "identifier": f"{name}-{node_type}",
        PREFIX + "is-ray-node": "yes",
        PREFIX + "node-type": node_type,
    }


def _added_container(name, cpu, memory):
    amounts = {"cpu": cpu, "memory": memory}
    return container(name=name, resources={"limits": amounts, "requests": amounts})
