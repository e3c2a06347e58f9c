"""Whether workloads would fit, and where: on the cluster as it is, or with nodes taken away or added."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from kubeplace.advisor.advice import advise
from kubeplace.advisor.answers import Fit, WorkloadFit
from kubeplace.advisor.explain import funnel
from kubeplace.advisor.slips import notes
from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError, quote
from kubeplace.policy.presets import PRESETS
from kubeplace.scheduling.snapshot import Snapshot, is_movable, name_of, unbound
from kubeplace.workload.pods import read_pod

MAX_REPLICAS = 10_000
# How many more than were asked for are tried, to say how many would fit.
_HEADROOM = 1000
_COUNTS = {
    "Deployment": "replicas",
    "StatefulSet": "replicas",
    "ReplicaSet": "replicas",
    "Job": "parallelism",
}
_SUPPOSABLE = ("Node", "PlacementPolicy", "Flavor", "ServerGroup", "Aggregate")
WORKLOADS = ("Pod", *_COUNTS, "CronJob")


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


def altered(
    objects: Sequence[Any], without: Sequence[str], copies: Sequence[str]
) -> tuple[list[Any], list[Json]]:
    """Return the objects with nodes removed and empty copies added, and the pods that lose their node."""
    nodes = {item["metadata"]["name"] for item in objects if item["kind"] == "Node"}
    if unknown := [name for name in (*without, *copies) if name not in nodes]:
        raise InputError(f"no node is named {quote(unknown[0])}")
    labels = {names.derived(name, names.MAX_LABEL) for name in without}
    kept, homeless = [], []
    for item in objects:
        name, kind = item["metadata"]["name"], item["kind"]
        machine = kind in ("Node", "DeviceReport")
        node = name if machine else (item.get("spec") or {}).get("nodeName")
        if node not in without and (item["metadata"].get("labels") or {}).get(names.NODE) not in labels:
            kept.append(item)
        elif kind == "Pod" and is_movable(item):
            homeless.append(unbound(item))
        for number, original in enumerate(copies, start=1):
            if machine and name == original:
                copy = deepcopy(item)
                kept.append(copy)
                copy["metadata"]["name"] = f"{name}-new-{number}"
                copy["metadata"].setdefault("labels", {})["kubernetes.io/hostname"] = copy["metadata"]["name"]
                copy.get("spec", {}).pop("unschedulable", None)
            elif kind == "ResourceSlice" and node == original:
                spec = item["spec"] | {"nodeName": f"{node}-new-{number}"}
                kept.append(item | {"metadata": {"name": f"{name}-new-{number}"}, "spec": spec})
    return kept, homeless


def what_if(
    objects: Sequence[Json],
    given: Sequence[Any],
    namespace: str,
    without: Sequence[str],
    copies: Sequence[str],
    policy: str,
) -> Fit:
    """Return where the workloads in `given` would go. Its other objects replace those of the cluster."""
    for number, item in enumerate(given, start=1):
        fields = item if isinstance(item, dict) else {}
        if not (isinstance(fields.get("kind"), str) and isinstance(fields.get("metadata"), dict)):
            raise InputError(f"object {number} has no kind, or no metadata")
        for kind in (*WORKLOADS, *_SUPPOSABLE):
            if item["kind"] != kind and item["kind"].lower() == kind.lower():
                raise InputError(f"object {number} has the kind {quote(item['kind'])}; write {kind}")
    workloads = [(item["kind"], *template_of(item, namespace)) for item in given if item["kind"] in WORKLOADS]
    supposed = [
        item | {"metadata": {"namespace": namespace} | item["metadata"]}
        if item["kind"] == "ServerGroup"
        else item
        for item in given
        if item["kind"] in _SUPPOSABLE
    ]
    if given and not (workloads or without):
        raise InputError(f"the files have no {', '.join(WORKLOADS[:-1])} or {WORKLOADS[-1]}")
    if complaints := Snapshot(supposed, strict=True).problems:
        raise InputError(complaints[0])
    if policy in PRESETS and all(
        _identity(item) != ("PlacementPolicy", None, policy) for item in (*objects, *supposed)
    ):
        supposed.append({"kind": "PlacementPolicy", "metadata": {"name": policy}, "spec": {"preset": policy}})
    kept, homeless = altered(objects, without, copies)
    replaced = set(map(_identity, supposed))
    world = Snapshot([*(item for item in kept if _identity(item) not in replaced), *supposed], any_node=True)
    if policy and policy not in world.mirror.catalogue.policies:
        raise InputError(f"no PlacementPolicy or preset is named {quote(policy)}")
    try:
        return _fit(world, homeless, workloads, policy)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"a workload's tolerations, affinity or ports are malformed: {error!r}") from None


def _identity(item: Json) -> tuple[str, str | None, str | None]:
    return item["kind"], item["metadata"].get("namespace"), item["metadata"].get("name")


def _fit(
    world: Snapshot, homeless: Sequence[Json], workloads: Sequence[tuple[str, Json, int]], policy: str
) -> Fit:
    """Return what fits when the pods that lost their node are placed first, and then each workload."""
    stranded = [name_of(pod) for pod in homeless if not world.place(pod, policy)]
    results = []
    for kind, pod, count in workloads:
        replicas = _replicas(pod, count + (_HEADROOM if len(workloads) == 1 else 0))
        placed = list[Json]()
        result: WorkloadFit = {
            "kind": kind,
            "name": name_of(pod),
            "wanted": count,
            "funnel": [],
            "advice": [],
            "unchecked": world.unchecked(pod, world.trial(pod, policy=policy)),
            "fit": 0,
            "placements": [],
        }
        ignored = notes(world, pod)
        if ignored:
            result["ignored"] = ignored
        for replica in replicas:
            if not (holding := world.place(replica, policy)):
                if len(placed) < count:
                    trial = world.trial(replica, policy=policy)
                    result["funnel"] = list(funnel(world, trial))
                    result["advice"] = [] if placed or policy else advise(world, replica, trial)
                break
            placed.append({"node": holding.node, "cards": holding.describe_cards()})
        result["fit"], result["placements"] = min(len(placed), count), placed[:count]
        if len(workloads) == 1:
            result["roomFor"], result["roomForMore"] = len(placed), len(placed) == count + _HEADROOM
        results.append(result)
    fits = not stranded and all(result["fit"] == result["wanted"] for result in results)
    return {"fits": fits, "displaced": len(homeless), "displacedWithoutRoom": stranded, "workloads": results}


def _replicas(pod: Json, count: int) -> Iterator[Json]:
    for number in range(count):
        yield pod | {"metadata": pod["metadata"] | {"uid": f"{pod['metadata']['name']} {id(pod)} {number}"}}
