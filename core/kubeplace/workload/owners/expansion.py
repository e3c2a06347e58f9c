"""The pods that an owner's controller would create, for questions about an owner that is only in a file."""

from collections.abc import Iterator
from dataclasses import replace

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError
from kubeplace.workload.owners.kinds import expected_pod, memberships_of, read_owner
from kubeplace.workload.owners.model import Membership, Stage

MAX_PODS = 10_000


def pods_of_owner(kind: str, manifest: Json) -> list[list[Json]]:
    """Return the pods of each gang: for each of the owner's groups, those of each stage. Raises InputError.

    Loaded beside the owner, they form those gangs. A PodGroup has no templates, and so gives none.
    """
    owner = read_owner(kind, manifest)
    if owner.error:
        raise InputError(owner.error)
    memberships = memberships_of(kind, manifest)
    count = len(memberships) * sum(role.replicas for stage in owner.stages for role in stage.roles)
    if count > MAX_PODS:
        raise InputError(f"it has {count} pods, which is above the limit of {MAX_PODS}")
    gangs = (list(_pods(membership, stage)) for membership in memberships for stage in owner.stages)
    return [pods for pods in gangs if pods]


def _pods(membership: Membership, stage: Stage) -> Iterator[Json]:
    group = membership.group.removeprefix("group ")
    for role in stage.roles:
        for index in range(role.replicas if role.template else 0):
            pod = expected_pod(replace(membership, role=role.name), role, role.ordinal_of(index), {})
            name = "-".join(filter(None, (membership.owner, group, role.name, str(index))))
            pod["metadata"] |= {"name": name, "uid": f"{membership.kind} {name}"}
            yield pod
