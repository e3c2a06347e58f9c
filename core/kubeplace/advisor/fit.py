"""Whether workloads would fit, and where: on the cluster as it is, or with nodes taken away or added."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import chain
from typing import Any

from kubeplace.advisor.advice import advise, for_a_gang
from kubeplace.advisor.answers import Fit, WorkloadFit
from kubeplace.advisor.arrivals import Arrivals
from kubeplace.advisor.boundary import check_objects, check_workloads
from kubeplace.advisor.claim_users import deallocated
from kubeplace.advisor.device_funnel import device_funnel
from kubeplace.advisor.explain import funnel
from kubeplace.advisor.forecast import start_if_created
from kubeplace.advisor.gang_room import gang_key
from kubeplace.advisor.held_room import kept_out
from kubeplace.advisor.node_copies import copy_of_node
from kubeplace.advisor.slips import notes, notes_before_creation
from kubeplace.advisor.supposed import MAX_REPLICAS as MAX_REPLICAS
from kubeplace.advisor.supposed import WORKLOADS as WORKLOADS
from kubeplace.advisor.supposed import SupposedWorkload, is_workload, set_apart
from kubeplace.advisor.supposed import template_of as template_of
from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError, quote
from kubeplace.policy.presets import PRESETS
from kubeplace.scheduling.snapshot import Snapshot, is_movable, key_of, name_of, unbound
from kubeplace.state.pods import LivePod
from kubeplace.workload.pods import read_pod

# How many more than were asked for are tried, to say how many would fit.
_HEADROOM = 1000
_NAMESPACED = ("ServerGroup", "ResourceClaim", "ResourceClaimTemplate")
_SUPPOSABLE = ("Node", "ResourceSlice", "DeviceClass", "PlacementPolicy", "Flavor", "Aggregate", *_NAMESPACED)


def altered(
    objects: Sequence[Any], without: Sequence[str], copies: Sequence[str]
) -> tuple[list[Any], list[Json]]:
    """Return the objects with nodes removed and empty copies added, and the pods that lose their node."""
    nodes = {item["metadata"]["name"] for item in objects if item["kind"] == "Node"}
    if unknown := [name for name in (*without, *copies) if name not in nodes]:
        raise InputError(f"no node is named {quote(unknown[0])}")
    labels = {names.derived(name, names.MAX_LABEL) for name in without}
    kept, homeless = [], []
    pods = (item for item in objects if item["kind"] == "Pod")
    leaving = {key_of(pod) for pod in pods if (pod.get("spec") or {}).get("nodeName") in without}
    for item in deallocated(objects, leaving):
        name, kind = item["metadata"]["name"], item["kind"]
        machine = kind in ("Node", "DeviceReport")
        node = name if machine else (item.get("spec") or {}).get("nodeName")
        if node not in without and (item["metadata"].get("labels") or {}).get(names.NODE) not in labels:
            kept.append(item)
        elif kind == "Pod" and is_movable(item):
            homeless.append(unbound(item))
    for number, original in enumerate(copies, start=1):
        kept += copy_of_node(objects, original, f"-new-{number}")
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
    workloads, supposed = _read(given, namespace, needs_workloads=bool(given) and not without)
    if policy in PRESETS and all(
        _identity(item) != ("PlacementPolicy", None, policy) for item in (*objects, *supposed)
    ):
        supposed.append({"kind": "PlacementPolicy", "metadata": {"name": policy}, "spec": {"preset": policy}})
    kept, homeless = altered(objects, without, copies)
    world = Snapshot(_replaced(kept, supposed), any_node=True)
    if policy and policy not in world.mirror.catalogue.policies:
        raise InputError(f"no PlacementPolicy or preset is named {quote(policy)}")
    found = fit_all(world, homeless, workloads, policy)
    # The queue is played on the snapshot's own objects, which know nothing of those two.
    return found if without or policy else _with_starts(world, workloads, found)


def fit_on(world: Snapshot, given: Sequence[Any], namespace: str) -> Fit:
    """Do as `what_if` does, on a snapshot that is loaded already."""
    workloads, supposed = _read(given, namespace, needs_workloads=True)
    check_objects(world, supposed, _NAMESPACED)
    if supposed:
        world = world.anew(_replaced(world.objects, supposed))
    return _with_starts(world, workloads, world.on_a_copy(lambda copy: _fit_anywhere(copy, workloads)))


def _fit_anywhere(world: Snapshot, workloads: Sequence[SupposedWorkload]) -> Fit:
    world.count_every_node()
    return fit_all(world, (), workloads)


def _read(
    given: Sequence[Any], namespace: str, *, needs_workloads: bool
) -> tuple[list[SupposedWorkload], list[Json]]:
    """Return the workloads among these manifests, and the other objects that can be supposed."""
    for number, item in enumerate(given, start=1):
        fields = item if isinstance(item, dict) else {}
        if not (isinstance(fields.get("kind"), str) and isinstance(fields.get("metadata"), dict)):
            raise InputError(f"object {number} has no kind, or no metadata")
        for kind in (*WORKLOADS, *_SUPPOSABLE):
            if item["kind"] != kind and item["kind"].lower() == kind.lower():
                raise InputError(f"object {number} has the kind {quote(item['kind'])}; write {kind}")
    workloads = [SupposedWorkload(item, namespace) for item in given if is_workload(item)]
    supposed = [
        item | {"metadata": {"namespace": namespace} | item["metadata"]}
        if item["kind"] in _NAMESPACED
        else item
        for item in given
        if item["kind"] in _SUPPOSABLE
    ]
    if needs_workloads and not any(workload.example for workload in workloads):
        kinds = f"{', '.join(WORKLOADS[:-1])} or {WORKLOADS[-1]}"
        raise InputError(f"the files have no {kinds}, and no owner with pod templates, such as a JobSet")
    if complaints := Snapshot(supposed, strict=True).problems:
        raise InputError(complaints[0])
    return workloads, supposed


def _replaced(objects: Sequence[Json], supposed: Sequence[Json]) -> list[Json]:
    """Return the objects with the supposed ones in their place. A ResourceClaim that exists cannot change."""
    existing = {_identity(item) for item in objects if item["kind"] == "ResourceClaim"}
    supposed = [item for item in supposed if _identity(item) not in existing]
    replaced = set(map(_identity, supposed))
    return [*(item for item in objects if _identity(item) not in replaced), *supposed]


def _with_starts(world: Snapshot, workloads: Sequence[SupposedWorkload], found: Fit) -> Fit:
    if not found["fits"]:
        starts = start_if_created(world, [one for one in workloads if one.example], datetime.now(UTC))
        for result, start in zip(found["workloads"], starts, strict=True):
            if start and result["fit"] < result["wanted"]:
                result["startsBy"] = start
    return found


def _identity(item: Json) -> tuple[str, str | None, str | None]:
    return item["kind"], item["metadata"].get("namespace"), item["metadata"].get("name")


def fit_all(
    world: Snapshot, homeless: Sequence[Json], workloads: Sequence[SupposedWorkload], policy: str = ""
) -> Fit:
    """Return what fits when the pods that lost their node are placed first, and then each workload."""
    try:
        check_workloads(world, workloads)
        returning = Arrivals(world, homeless, policy)
        stranded = [name_of(pod) for pod in homeless if not returning.place(pod)]
        for workload in workloads:
            workload.suppose(world.mirror)
        results = _fit_each(world, [workload for workload in workloads if workload.example], policy)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"a workload's tolerations, affinity or ports are malformed: {error!r}") from None
    fits = not stranded and all(result["fit"] == result["wanted"] for result in results)
    return {"fits": fits, "displaced": len(homeless), "displacedWithoutRoom": stranded, "workloads": results}


def _fit_each(world: Snapshot, workloads: Sequence[SupposedWorkload], policy: str) -> list[WorkloadFit]:
    arrivals = Arrivals(world, (pod for workload in workloads for pod in workload.pods), policy)
    # A bare pod joins the gang that it names. A controller's pods start beside those of its older version.
    for workload in workloads:
        for key in arrivals.gangs_of(workload.pods) if workload.kind != "Pod" else ():
            set_apart(world.mirror, key)
    results = [_fit_one(world, workload, arrivals, policy) for workload in workloads]
    if len(workloads) == 1:
        (result,), most = results, results[0]["wanted"] + _HEADROOM
        room = result["fit"]
        if room == result["wanted"]:
            room += _room_for_more(world, workloads[0], policy)
        result["roomFor"], result["roomForMore"] = min(room, most), room >= most
    return results


def _fit_one(world: Snapshot, workload: SupposedWorkload, arrivals: Arrivals, policy: str) -> WorkloadFit:
    assert workload.example
    unchecked = world.unchecked(workload.example, world.trial(workload.example, policy=policy))
    # Once its pods are placed, their scheduler seems to exist.
    doubts = list(dict.fromkeys(notes_before_creation(world, workload.example)))
    placed, refused = arrivals.place_batches(workload.batches)
    result: WorkloadFit = {
        "kind": workload.kind,
        "name": workload.name,
        "wanted": len(workload.pods),
        "funnel": [],
        "advice": [],
        "unchecked": unchecked,
        "fit": len(placed),
        "placements": [{"node": holding.node, "cards": holding.describe_cards()} for holding in placed],
    }
    ignored = notes(world, workload.example) + doubts
    if ignored:
        result["ignored"] = ignored
    gangs = [arrivals.answers[key] for key in arrivals.gangs_of(workload.pods) if key in arrivals.answers]
    if gangs:
        result["gangs"] = gangs
    for pod in refused:
        trial = world.trial(pod, policy=policy)
        # A gang's member may well fit alone.
        if not trial.placed:
            result["funnel"] = list(funnel(world, trial))
            requests = device_funnel(world, pod, trial)
            if requests:
                result["deviceRequests"] = requests
            result["advice"] = [] if placed or policy else advise(world, pod, trial)
            if result.get("gangs"):
                result["advice"] = for_a_gang(result["advice"])
            elif trial.case:
                held = list(kept_out(world, world.live(pod), trial))
                if held:
                    result["keptOut"] = held
            break
    return result


def _room_for_more(world: Snapshot, workload: SupposedWorkload, policy: str) -> int:
    """Return how many pods of further such workloads fit. Their gangs count only if they can start."""
    more = 0
    for batches in workload.copies(world.mirror):
        first = batches[0][0]
        is_in_gang = gang_key(world.mirror, LivePod.of(read_pod(first)))
        tried = batches if is_in_gang else [batch[: _HEADROOM - more] for batch in batches]
        placed, refused = Arrivals(world, chain.from_iterable(tried), policy).place_batches(tried)
        more += len(placed)
        if refused or more >= _HEADROOM:
            break
    return more
