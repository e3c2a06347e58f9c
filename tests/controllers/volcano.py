"""Volcano's PodGroup, and pods that name it."""

from tests.controllers.waves import Wave, loose_pods, marked, new_owner

API, KIND = "scheduling.volcano.sh/v1beta1", "PodGroup"
GROUP_NAME, OWN_GROUP_NAME = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"
TASK = "volcano.sh/task-spec"


def owner(name, min_member, *, annotations=None, **spec):
    """Return a PodGroup. `spec` takes further fields, such as `minTaskMember`."""
    return new_owner(API, KIND, name, {"minMember": min_member, "queue": "default"} | spec, annotations)


def in_task(task, pod_template):
    """Return the template of a pod that `minTaskMember` counts under this name."""
    return marked(pod_template, {TASK: task}, {TASK: task})


def waves(group, members, key=GROUP_NAME):
    """Return one wave, with a pod for each of the templates in `members`."""
    annotations = {key: group["metadata"]["name"]}
    return [Wave(loose_pods(group, [marked(member, annotations=annotations) for member in members]))]
