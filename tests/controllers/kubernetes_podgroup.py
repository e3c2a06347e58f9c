"""Kubernetes' own PodGroup, and pods that name it.

They are for the API server in memory only. One before 1.36 drops `spec.schedulingGroup` from a pod.
"""

from tests.controllers.waves import Wave, loose_pods, marked, new_owner

API, KIND = "scheduling.k8s.io/v1beta1", "PodGroup"


def owner(name, min_count=None, *, version="v1beta1", topology=None, annotations=None):
    """Return a PodGroup of 1.37, or with `v1alpha2` of 1.36. Without a count, it is no gang."""
    spec = {
        "schedulingPolicy": {"basic": {}} if min_count is None else {"gang": {"minCount": min_count}},
        "disruptionMode": "Pod" if version == "v1alpha2" else {"single": {}},
    }
    if topology:
        spec["schedulingConstraints"] = {"topology": [{"key": topology}]}
    return new_owner(f"scheduling.k8s.io/{version}", KIND, name, spec, annotations)


def waves(group, members):
    """Return one wave, with a pod for each of the templates in `members`."""
    reference = {"podGroupName": group["metadata"]["name"]}
    return [Wave(loose_pods(group, [marked(member, schedulingGroup=reference) for member in members]))]
