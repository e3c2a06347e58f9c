"""The KAI scheduler's PodGroup as a user writes it, and pods that name it."""

from tests.controllers.waves import Wave, loose_pods, marked, new_owner

API, KIND = "scheduling.run.ai/v2alpha2", "PodGroup"


def owner(name, min_member=None, *, annotations=None, **spec):
    """Return a PodGroup. `spec` takes further fields, such as `subGroups` and `minSubGroup`."""
    size = {} if min_member is None else {"minMember": min_member}
    return new_owner(API, KIND, name, size | {"queue": "default-queue"} | spec, annotations)


def in_subgroup(subgroup, pod_template):
    """Return the template of a pod that belongs to this subgroup."""
    return marked(pod_template, {"kai.scheduler/subgroup-name": subgroup})


def waves(group, members):
    """Return one wave, with a pod for each of the templates in `members`."""
    annotations = {"pod-group-name": group["metadata"]["name"]}
    return [Wave(loose_pods(group, [marked(member, annotations=annotations) for member in members]))]
