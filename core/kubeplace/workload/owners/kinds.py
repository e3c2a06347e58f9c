"""The kinds of owner, and the marks by which a pod names one."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError
from kubeplace.workload.mistakes import slips_of_owner
from kubeplace.workload.owners import pod_groups
from kubeplace.workload.owners.declared import Declared
from kubeplace.workload.owners.fields import Fields, number_in
from kubeplace.workload.owners.jobset import COMPLETION_INDEX, JOBSET, completion_index
from kubeplace.workload.owners.leader_worker_set import LEADER_WORKER_SET, SIZE
from kubeplace.workload.owners.model import Membership, Ordinal, Owner, Role, Stage
from kubeplace.workload.owners.mpi_job import MPI_JOB
from kubeplace.workload.owners.pytorch_job import PYTORCH_JOB
from kubeplace.workload.owners.ray_cluster import RAY_CLUSTER
from kubeplace.workload.owners.reader import ExpectedPod
from kubeplace.workload.owners.stages import settled
from kubeplace.workload.pods import Pod
from kubeplace.workload.topology import count_of, topology_of

# The coscheduling plugin's PodGroup. Its pods are a gang even where the cluster does not serve that kind.
COSCHEDULING = pod_groups.COSCHEDULING.name
# The environment variable that holds what `declare` takes.
DECLARED_KINDS = "KUBEPLACE_GANG_KINDS"
# The annotations that are read on pods.
ANNOTATIONS = frozenset((COMPLETION_INDEX, SIZE, *pod_groups.ANNOTATIONS))

_POD_INDEX = "apps.kubernetes.io/pod-index"
_FIRST = pod_groups.COSCHEDULING, JOBSET, LEADER_WORKER_SET, PYTORCH_JOB, MPI_JOB, RAY_CLUSTER
# A workload's controller may write one of these too, but it tells less than the workload itself.
_LAST = pod_groups.KUBERNETES, pod_groups.WORKLOAD, pod_groups.VOLCANO, pod_groups.KAI
# By name. Of those that a pod names, the first counts.
READERS = {reader.name: reader for reader in (*_FIRST, *_LAST)}


def declare(text: str) -> None:
    """Set the further kinds from a JSON list of `Declared`. Call it before any pod is read."""
    readers = {reader.name: reader for reader in _FIRST}
    try:
        for one in msgspec.json.decode(text.encode(errors="replace"), type=list[Declared]):
            if any(
                (one.group, one.kind) == (other.group, other.kind) for other in (*readers.values(), *_LAST)
            ):
                raise InputError(f"{one.kind} of {one.group} is known already")
            name = one.kind.lower()
            if name in readers or name in ("job", "podgroup"):
                name = f"{name}.{one.group}"
            readers[name] = one.reader(name)
    except (msgspec.DecodeError, InputError) as error:
        raise InputError(f"{DECLARED_KINDS}: {error}") from None
    READERS.clear()
    READERS.update(readers | {reader.name: reader for reader in _LAST})


def kind_of(manifest: Json) -> str | None:
    """Return the name of the manifest's kind of owner, or None if it is no owner."""
    group, _, version = str(manifest.get("apiVersion")).partition("/")
    for reader in READERS.values():
        if (reader.group, reader.kind) == (group, manifest.get("kind")) and reader.version in ("", version):
            return reader.name
    return None


def membership_of(pod: Pod) -> Membership | None:
    """Return which owner the pod names, and its role there."""
    labels = pod.metadata.labels
    for reader in READERS.values():
        if not reader.label or labels.get(reader.label):
            membership = reader.membership(pod)
            if membership:
                return membership
    return None


def ordinal_of(pod: Pod) -> Ordinal | None:
    """Return the pod's place in its role, if its controller numbers its pods."""
    labels = pod.metadata.labels
    for reader in READERS.values():
        if reader.ordinal and labels.get(reader.label) and reader.membership(pod):
            return reader.ordinal(pod)
    index = completion_index(pod)
    if index is None:
        index = number_in(labels, _POD_INDEX)
    return None if index is None else (0, index)


def read_owner(kind: str, manifest: Json) -> Owner:
    """Return what the owner says of its pods. Whatever is wrong with it is in `Owner.error`."""
    reader, fields, stated_size = READERS[kind], Fields(manifest), 0
    try:
        annotations = fields.texts("metadata.annotations")
        if names.GANG_SIZE in annotations:
            stated_size = count_of(names.GANG_SIZE, annotations[names.GANG_SIZE])
        owner = reader.read(fields)
        subject = f"{reader.kind} {fields.text('metadata.name')}"
        slips = slips_of_owner(subject, annotations, fields.texts("metadata.labels"))
        return replace(
            owner,
            stages=settled(owner.stages),
            topology=topology_of(annotations).over(owner.topology),
            stated_size=stated_size,
            ignored=(*(f"In its {subject}, {sentence}" for sentence in owner.ignored), *slips),
        )
    except InputError as error:
        # Opting out must work for an owner that is beyond our limits, too.
        return Owner((Stage(1),), stated_size=1) if stated_size == 1 else Owner(error=str(error))


def memberships_of(kind: str, manifest: Json) -> list[Membership]:
    """Return the gangs that an owner would start, without a role. Raises InputError."""
    reader, fields = READERS[kind], Fields(manifest)
    if reader.memberships:
        return reader.memberships(fields)
    return [Membership(kind, fields.text("metadata.name"))]


def expected_pod(membership: Membership, role: Role, ordinal: Ordinal, sibling: Mapping[str, str]) -> Json:
    """Return the pod that the controller will create, with no name. `sibling` are another member's labels.

    Its metadata, labels, annotations and spec are its own. What lies deeper is shared with the template.
    """
    given = role.template.get("metadata", {})
    metadata = {
        "namespace": given.get("namespace", "default"),
        "labels": dict(given.get("labels", {})),
        "annotations": dict(given.get("annotations", {})),
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": dict(role.template.get("spec", {})),
    }
    READERS[membership.kind].mark(pod, ExpectedPod(membership, role, ordinal, sibling))
    return pod
