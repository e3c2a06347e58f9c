"""A workload as a user names it, such as `job/train`, and the pods and the object that the name means."""

from dataclasses import dataclass

from kubeplace.api.names import Json
from kubeplace.placement.keys import claim_key
from kubeplace.scheduling.snapshot import Snapshot, key_of, name_of
from kubeplace.workload.owners.kinds import READERS, kind_of
from kubeplace.workload.pods import Pod, read_pod

GANG = "Gang"

# By kind: its API group, and kubectl's short name for it.
_BUILT_IN = {
    "Job": ("batch", ""),
    "CronJob": ("batch", "cj"),
    "Deployment": ("apps", "deploy"),
    "StatefulSet": ("apps", "sts"),
    "ReplicaSet": ("apps", "rs"),
    "DaemonSet": ("apps", "ds"),
    GANG: ("", ""),
}
_SHORT_NAMES = {"lws": "leaderworkerset", "js": "jobset", "pg": "podgroup"}
# A TrainJob runs a JobSet of its own name.
_TRAIN_JOB, _JOBSET = ("trainjob", "trainjobs"), "jobset"


@dataclass(frozen=True)
class WorkloadName:
    """It is of one of Kubernetes' own kinds or a gang, or else of a kind that one of the `readers` reads."""

    word: str
    name: str
    kind: str = ""
    readers: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.word}/{self.name}"

    def names(self, manifest: Json) -> bool:
        """Return whether this object is the workload, in whichever namespace."""
        owner_kind = kind_of(manifest)
        is_of_kind = owner_kind in self.readers if owner_kind else manifest["kind"] == self.kind
        return is_of_kind and manifest["metadata"].get("name") == self.name

    def pods_in(self, world: Snapshot, namespace: str | None) -> list[Json]:
        """Return its pods that have not finished. With no `namespace`, those of any."""
        jobs = {
            name_of(job)
            for job in (world.of_kind("Job") if self.kind == "CronJob" else ())
            for owner in job["metadata"].get("ownerReferences", ())
            if (owner.get("kind"), owner.get("name")) == (self.kind, self.name)
        }
        found = []
        for manifest in world.pods.values():
            live = world.mirror.pods[key_of(manifest)]
            if namespace not in (None, live.namespace):
                continue
            if self.kind == GANG:
                gang = world.mirror.roster.gang_of(live)
                is_its = gang is not None and gang.name == self.name
            else:
                is_its = claim_key(live.namespace, live.standing.job) in jobs or self._owns(
                    read_pod(manifest)
                )
            if is_its:
                found.append(manifest)
        return found

    def _owns(self, pod: Pod) -> bool:
        labels, controller = pod.metadata.labels, pod.metadata.controller
        for reader in map(READERS.__getitem__, self.readers):
            membership = reader.membership(pod) if not reader.label or labels.get(reader.label) else None
            if membership and membership.owner == self.name:
                return True
        if controller is None:
            return False
        if self.kind == "Deployment":
            replica_set = f"{self.name}-{labels.get('pod-template-hash')}"
            return (controller.kind, controller.name) == ("ReplicaSet", replica_set)
        return (controller.kind, controller.name) == (self.kind, self.name)


def workload_name(text: str) -> WorkloadName | None:
    """Return the workload that KIND/NAME means, or None if that is no kind of workload.

    As with kubectl, the kind may be plural, short or in any letter case, and be followed by its API group.
    """
    given, _, name = text.partition("/")
    word, _, group = given.lower().partition(".")
    word = _SHORT_NAMES.get(word, word)
    if not (word and name):
        return None
    for kind, (its_group, short) in _BUILT_IN.items():
        if word in (kind.lower(), f"{kind.lower()}s", short) and _is_in(group, its_group):
            return WorkloadName(kind.lower(), name, kind)
    if word in _TRAIN_JOB:
        return WorkloadName(_TRAIN_JOB[0], name, readers=(_JOBSET,))
    readers = [
        reader
        for reader in READERS.values()
        if word in (reader.kind.lower(), reader.plural) and _is_in(group, reader.group)
    ]
    if not readers:
        return None
    word = readers[0].name if len(readers) == 1 else readers[0].kind.lower()
    return WorkloadName(word, name, readers=tuple(reader.name for reader in readers))


def kind_words() -> list[str]:
    """Return one spelling of each kind of workload."""
    kinds = *_BUILT_IN, _TRAIN_JOB[0], *(reader.kind for reader in READERS.values())
    return sorted({kind.lower() for kind in kinds})


def _is_in(given: str, group: str) -> bool:
    """Return whether the text after a kind is nothing, or its group, perhaps behind a version."""
    return given in ("", group) or (given.startswith("v") and given.partition(".")[2] == group)
