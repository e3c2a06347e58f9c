"""A wave of pods, and the parts from which every kind's pods are made.

The pods have the metadata and the scheduling rules that their controller writes. They lack its environment
variables, commands, ports, probes, volumes and finalizers. Random parts of names are fixed, so tests repeat.
"""

import hashlib
import json
import uuid
from copy import deepcopy
from dataclasses import dataclass, field

from tests import manifests

CREATED, BOUND, READY, COMPLETE = "Created", "Bound", "Ready", "Complete"


@dataclass(frozen=True)
class Wave:
    """The pods that a controller creates in one go."""

    pods: list[dict]
    # The Jobs or StatefulSets that stand between the owner and these pods, and appear just before them.
    parents: list[dict] = field(default_factory=list)
    # The state that each of these earlier pods must reach first, by the pod's name.
    after: dict[str, str] = field(default_factory=dict)
    # A node label. The pods get a nodeSelector for the value that it has where the awaited pod is bound.
    pinned_by: str = ""

    @property
    def names(self):
        return [pod["metadata"]["name"] for pod in self.pods]

    def pods_in(self, domain):
        """Return the pods as they are created when the awaited pod is bound in this domain."""
        pods = deepcopy(self.pods)
        for pod in pods:
            pod["spec"].setdefault("nodeSelector", {})[self.pinned_by] = domain
        return pods


def joined(waves):
    """Return one wave for all those that wait for the same thing, and none that is empty."""
    result = {}
    for wave in waves:
        key = frozenset(wave.after.items()), wave.pinned_by
        together = result.setdefault(key, Wave([], [], wave.after, wave.pinned_by))
        together.pods.extend(wave.pods)
        together.parents.extend(wave.parents)
    return [wave for wave in result.values() if wave.pods]


def template(limits=None, *, annotations=None, labels=None, **spec):
    """Return a pod template that names kubeplace as its scheduler."""
    metadata = {"annotations": annotations, "labels": labels}
    return {
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": manifests.pod(limits=limits, **spec)["spec"],
    }


def digest(*parts):
    return hashlib.sha1(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def uid(*parts):
    return str(uuid.UUID(digest(*parts)[:32]))


def name_key(first, second):
    """Return the hash by which JobSet labels a Job's pods, and LeaderWorkerSet a group's."""
    return hashlib.sha1(f"{first}/{second}".encode()).hexdigest()


def new_owner(api_version, kind, name, spec, annotations=None):
    metadata = {"name": name, "namespace": "default", "uid": uid(api_version, kind, name)}
    if annotations:
        metadata["annotations"] = annotations
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": deepcopy(spec)}


def reference_to(parent):
    return {
        "apiVersion": parent["apiVersion"],
        "kind": parent["kind"],
        "name": parent["metadata"]["name"],
        "uid": parent["metadata"]["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }


def marked(pod_template, labels=None, annotations=None, **spec):
    """Return a copy of the template with these labels, annotations and fields added."""
    result = deepcopy(pod_template)
    metadata = result.setdefault("metadata", {})
    for key, added in (("labels", labels), ("annotations", annotations)):
        if added:
            metadata[key] = metadata.get(key, {}) | added
    result["spec"] |= spec
    return result


def child(parent, api_version, kind, name, content, number=0):
    """Return an object that `parent` controls. A name that ends in a hyphen gets a suffix for `number`."""
    content = deepcopy(content)
    metadata = content.get("metadata", {})
    metadata["uid"] = uid(parent["metadata"]["uid"], kind, name, number, metadata.get("labels"))
    metadata |= {"name": name, "namespace": parent["metadata"]["namespace"]}
    if name.endswith("-"):
        metadata |= {"generateName": name, "name": name + metadata["uid"][:5]}
    metadata["ownerReferences"] = [reference_to(parent)]
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": content["spec"]}


def pod_of(parent, name, pod_template, number=0):
    return child(parent, "v1", "Pod", name, pod_template, number)


def loose_pods(group, templates):
    """Return a pod for each template, named after the PodGroup. Nothing controls them."""
    name = group["metadata"]["name"]
    pods = [pod_of(group, f"{name}-{index}", one) for index, one in enumerate(templates)]
    for pod in pods:
        del pod["metadata"]["ownerReferences"]
    return pods


def keep_apart(pod, label, topology_key, *further_expressions, **term):
    """Add the rules that give the pods with this pod's value of the label a domain of their own."""
    own = [pod["metadata"]["labels"][label]]
    rules = {
        "podAffinity": [{"key": label, "operator": "In", "values": own}],
        "podAntiAffinity": [
            {"key": label, "operator": "Exists"},
            {"key": label, "operator": "NotIn", "values": own},
            *further_expressions,
        ],
    }
    for kind, expressions in rules.items():
        affinity = pod["spec"].setdefault("affinity", {}).setdefault(kind, {})
        terms = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", [])
        terms.append({"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology_key} | term)


def has_reached(pod, state):
    """Return whether the pod is in this state. A pod that has succeeded has passed through them all."""
    status = pod.get("status", {})
    if state == CREATED or status.get("phase") == "Succeeded":
        return True
    if state == BOUND:
        return bool(pod["spec"].get("nodeName"))
    ready = any(one["type"] == "Ready" and one["status"] == "True" for one in status.get("conditions", ()))
    return state == READY and ready


def in_phase(pods, *phases):
    return [pod for pod in pods if pod.get("status", {}).get("phase", "Pending") in phases]


def labelled(objects, label, value):
    return [one for one in objects if one["metadata"].get("labels", {}).get(label) == value]
