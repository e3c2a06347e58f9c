"""A LeaderWorkerSet, and the StatefulSets and pods of its groups."""

from tests.controllers.waves import (
    BOUND,
    CREATED,
    READY,
    Wave,
    child,
    digest,
    joined,
    keep_apart,
    marked,
    name_key,
    new_owner,
    pod_of,
    uid,
)

API, KIND = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"
PREFIX = "leaderworkerset.sigs.k8s.io/"
EXCLUSIVE = PREFIX + "exclusive-topology"
_SELECTED = [PREFIX + key for key in ("name", "worker-index", "group-index", "group-key")]


def owner(name, worker, size, *, groups=1, leader=None, leader_ready=False, exclusive=None, annotations=None):
    """Return a LeaderWorkerSet whose groups have `size` pods each, the leader included."""
    templates = {"size": size, "restartPolicy": "RecreateGroupOnPodRestart", "workerTemplate": worker}
    if leader:
        templates["leaderTemplate"] = leader
    rolling = {"maxSurge": 0, "maxUnavailable": 1, "partition": 0}
    spec = {
        "replicas": groups,
        "leaderWorkerTemplate": templates,
        "startupPolicy": "LeaderReady" if leader_ready else "LeaderCreated",
        "rolloutStrategy": {"type": "RollingUpdate", "rollingUpdateConfiguration": rolling},
        "networkConfig": {"subdomainPolicy": "Shared"},
    }
    annotations = (annotations or {}) | ({EXCLUSIVE: exclusive} if exclusive else {})
    return new_owner(API, KIND, name, spec, annotations)


def revision(lws):
    """Return a stand-in for the revision's hash, which changes with the templates and the size."""
    return digest(lws["spec"]["leaderWorkerTemplate"], lws["spec"]["networkConfig"])[:10]


def waves(lws):
    """Return the leaders of the present revision, and then each group's workers."""
    metadata, templates = lws["metadata"], lws["spec"]["leaderWorkerTemplate"]
    labels = {PREFIX + "name": metadata["name"], PREFIX + "template-revision-hash": revision(lws)}
    annotations = {PREFIX + "size": str(templates["size"])}
    topology_key = metadata.get("annotations", {}).get(EXCLUSIVE, "")
    if topology_key:
        annotations[EXCLUSIVE] = topology_key
    leader_template = templates.get("leaderTemplate", templates["workerTemplate"])
    leader_template = marked(leader_template, labels | {PREFIX + "worker-index": "0"}, annotations)
    leader_set = _stateful_set(lws, lws, labels, leader_template, lws["spec"]["replicas"])
    # One StatefulSet holds the leaders of every revision.
    leader_set["metadata"]["uid"] = uid(metadata["uid"], "leaders")
    leader_set["metadata"]["annotations"] = {PREFIX + "replicas": str(lws["spec"]["replicas"])}

    leaders, later = [], []
    for index in range(lws["spec"]["replicas"]):
        name = f"{metadata['name']}-{index}"
        group = {
            PREFIX + "group-index": str(index),
            PREFIX + "group-key": name_key(metadata["namespace"], name),
        }
        leader = _pod(leader_set, index, group)
        if topology_key:
            keep_apart(leader, PREFIX + "group-key", topology_key)
        leaders.append(leader)
        later.append(_workers(lws, leader, labels | group, annotations))
    return joined([Wave(leaders, [leader_set]), *later])


def _workers(lws, leader, labels, annotations):
    name, templates = leader["metadata"]["name"], lws["spec"]["leaderWorkerTemplate"]
    if templates["size"] == 1:
        return Wave([])
    pod_template = marked(templates["workerTemplate"], labels, annotations | {PREFIX + "leader-name": name})
    worker_set = _stateful_set(lws, leader, labels, pod_template, templates["size"] - 1)
    worker_set["spec"]["ordinals"] = {"start": 1}
    pods = [_pod(worker_set, i, {PREFIX + "worker-index": str(i)}) for i in range(1, templates["size"])]
    topology_key = annotations.get(EXCLUSIVE, "")
    if lws["spec"]["startupPolicy"] == "LeaderReady":
        return Wave(pods, [worker_set], {name: READY}, topology_key)
    return Wave(pods, [worker_set], {name: BOUND if topology_key else CREATED}, topology_key)


def _stateful_set(lws, parent, labels, pod_template, replicas):
    selector = {key: value for key, value in pod_template["metadata"]["labels"].items() if key in _SELECTED}
    spec = {
        "replicas": replicas,
        "serviceName": lws["metadata"]["name"],
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": selector},
        "template": pod_template,
    }
    content = {"metadata": {"labels": labels}, "spec": spec}
    return child(parent, "apps/v1", "StatefulSet", parent["metadata"]["name"], content)


def _pod(stateful_set, index, labels):
    parent, spec = stateful_set["metadata"]["name"], stateful_set["spec"]
    name = f"{parent}-{index}"
    labels = labels | {
        "apps.kubernetes.io/pod-index": str(index),
        "controller-revision-hash": f"{parent}-{digest(spec['template'])[:10]}",
        "statefulset.kubernetes.io/pod-name": name,
    }
    pod = pod_of(
        stateful_set, name, marked(spec["template"], labels, hostname=name, subdomain=spec["serviceName"])
    )
    pod["metadata"]["generateName"] = f"{parent}-"
    return pod
