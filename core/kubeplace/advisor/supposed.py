"""A workload that is only supposed, such as one in a file, and the pods that it would have."""

from collections.abc import Iterator
from copy import deepcopy
from itertools import chain

from kubeplace.advisor.gang_room import gang_key, without_gang
from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.keys import claim_key
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.workload.owners.expansion import pods_of_owner
from kubeplace.workload.owners.kinds import kind_of, read_owner
from kubeplace.workload.pods import read_pod

MAX_REPLICAS = 10_000
_COUNTS = {
    "Deployment": "replicas",
    "StatefulSet": "replicas",
    "ReplicaSet": "replicas",
    "Job": "parallelism",
}
WORKLOADS = ("Pod", *_COUNTS, "CronJob")
_JOBS = "Job", "CronJob"


def is_workload(manifest: Json) -> bool:
    return bool(kind_of(manifest)) or manifest["kind"] in WORKLOADS


def template_of(workload: Json, namespace: str) -> tuple[Json, int]:
    """Return one of the workload's pods, and how many of them it runs at once."""
    kind, metadata = workload["kind"], workload.get("metadata") or {}
    try:
        spec = workload["spec"]["jobTemplate"]["spec"] if kind == "CronJob" else workload["spec"]
        template = workload if kind == "Pod" else spec["template"]
        count = 1 if kind == "Pod" else spec.get(_COUNTS.get(kind, "parallelism"), 1)
        count = min(count, spec.get("completions") or count)
        own = {
            "name": metadata.get("name") or metadata["generateName"],
            "namespace": metadata.get("namespace", namespace),
        }
        given = {key: (template.get("metadata") or {}).get(key) or {} for key in ("labels", "annotations")}
        pod = {"kind": "Pod", "metadata": own | given, "spec": deepcopy(template["spec"])}
        if not read_pod(pod).spec.containers:
            raise KeyError("containers")
        for claim in spec.get("volumeClaimTemplates") or ():
            name = claim["metadata"]["name"]
            volume = {"name": name, "persistentVolumeClaim": {"claimName": name}}
            pod["spec"].setdefault("volumes", []).append(volume)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{kind} {metadata.get('name', '')}: a field is missing or wrong: {error}") from None
    if type(count) is not int or not 0 <= count <= MAX_REPLICAS:
        raise InputError(f"{kind} {own['name']}: its count must be a whole number up to {MAX_REPLICAS}")
    if node := pod["spec"].pop("nodeName", None):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        pod["spec"]["affinity"] = (pod["spec"].get("affinity") or {}) | {"nodeAffinity": required}
    return pod, count


class SupposedWorkload:
    """`batches` are its pods: each gang's of an owner, or else all in one. Raises InputError.

    `example` is one of them, or None for a PodGroup, which has no pods of its own.
    """

    def __init__(self, manifest: Json, namespace: str) -> None:
        given = manifest["metadata"]
        name = given.get("name") or given.get("generateName", "")
        metadata = given | {"name": name, "namespace": given.get("namespace", namespace)}
        self.kind, self.name = manifest["kind"], claim_key(metadata["namespace"], name)
        # It starts anew, whatever an older version has done.
        self._manifest: Json = manifest | {"metadata": metadata, "status": {}}
        self._owner_kind = kind_of(manifest)
        self.example: Json | None
        if self._owner_kind:
            self.batches = self._pods_of_owner(self._owner_kind, self._manifest)
            self.example = next(chain.from_iterable(self.batches), None)
        else:
            template, count = template_of(manifest, namespace)
            self.example = self._with_controller(template)
            self.batches = [self._replicas(self.example, range(count))]

    @property
    def pods(self) -> list[Json]:
        return list(chain.from_iterable(self.batches))

    def suppose(self, mirror: Mirror) -> None:
        """Let the mirror know what the workload says of its pods' gangs."""
        if self._owner_kind:
            mirror.set_owner(self._owner_kind, self.name, read_owner(self._owner_kind, self._manifest))
        elif self.kind in _JOBS:
            job = self._manifest["spec"]["jobTemplate"] if self.kind == "CronJob" else self._manifest
            metadata = job.get("metadata") or {}
            for key, value in (metadata.get("annotations") or {}).items():
                if not isinstance(value, str):
                    raise InputError(
                        f"{self.kind} {self.name}: the annotation {quote(key)} must be in quotes"
                    )
            mirror.set_job(self.name, {"metadata": metadata})

    def enqueue(self, world: Snapshot, created: str) -> None:
        """Let its first batch of pods wait in the snapshot, beside those of any older version."""
        self.suppose(world.mirror)
        pods = []
        for number, pod in enumerate(self.batches[0]):
            # The queue tells pods by their names, and replicas have none of their own yet.
            name = pod["metadata"]["name"] + ("" if self._owner_kind else f" {number}")
            metadata = pod["metadata"] | {"name": name, "creationTimestamp": created}
            pods.append(pod | {"metadata": metadata, "spec": pod["spec"] | {"schedulingGates": []}})
        live = [LivePod.of(read_pod(pod)) for pod in pods]
        for gang in {gang_key(world.mirror, one) for one in live} - {""} if self.kind != "Pod" else ():
            set_apart(world.mirror, gang)
        for pod, one in zip(pods, live, strict=True):
            world.pods[one.key] = pod
            world.mirror.set_pod(one.key, one)

    def copies(self, mirror: Mirror) -> Iterator[list[list[Json]]]:
        """Yield without end the batches of one more such workload, of which the mirror then knows."""
        assert self.example
        number, size = 0, max(len(self.pods), 1)
        while True:
            number += 1
            if self._owner_kind:
                metadata = self._manifest["metadata"] | {
                    "name": f"{self._manifest['metadata']['name']}-{number}"
                }
                copy = SupposedWorkload(self._manifest | {"metadata": metadata}, metadata["namespace"])
                copy.suppose(mirror)
                yield copy.batches
            else:
                yield [self._replicas(self.example, range(number * size, (number + 1) * size))]

    def _pods_of_owner(self, kind: str, manifest: Json) -> list[list[Json]]:
        try:
            return pods_of_owner(kind, manifest)
        except InputError as error:
            raise InputError(f"{self.kind} {self.name}: {error}") from None

    def _with_controller(self, pod: Json) -> Json:
        """Return the pod with the marks of its controller, after which a gang is named."""
        if self.kind == "Pod":
            return pod
        metadata, kind = pod["metadata"], "Job" if self.kind in _JOBS else self.kind
        controller = {"kind": kind, "name": metadata["name"], "uid": "supposed", "controller": True}
        marks = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), metadata["name"])
        labels = metadata["labels"] | (marks if kind == "Job" else {})
        return pod | {"metadata": metadata | {"labels": labels, "ownerReferences": [controller]}}

    def _replicas(self, pod: Json, numbers: range) -> list[Json]:
        metadata = pod["metadata"]
        uids = (f"{metadata['name']} {id(self)} {number}" for number in numbers)
        return [pod | {"metadata": metadata | {"uid": uid}} for uid in uids]


def set_apart(mirror: Mirror, gang: str) -> None:
    """Take the pods that exist out of the gang with this key, so that a supposed one starts beside them."""
    for key in mirror.roster.members(gang):
        mirror.set_pod(key, without_gang(mirror.pods[key]))
