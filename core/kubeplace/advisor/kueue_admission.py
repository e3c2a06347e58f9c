"""What Kueue has decided about a waiting pod, where that is why it waits."""

from collections.abc import Collection, Iterator

from kubeplace.api.names import KUEUE, Json
from kubeplace.placement import words
from kubeplace.placement.amounts import ONE
from kubeplace.placement.names import PGPU
from kubeplace.scheduling.snapshot import Snapshot, Trial
from kubeplace.state.pods import LivePod

ADMISSION_GATE = f"{KUEUE}/admission"
_LONGEST_QUOTE = 300


def awaits_admission(pod: Json) -> bool:
    return any(gate.get("name") == ADMISSION_GATE for gate in pod["spec"].get("schedulingGates") or ())


def kueues_part(world: Snapshot, pod: Json, live: LivePod, trial: Trial) -> str:
    """Return what Kueue has to do with the pod's wait, or an empty text if nothing."""
    if awaits_admission(pod):
        return f"Kueue has not admitted it{_why_not(_workload_of(world, live))}"
    if live.standing.gated or len(trial.passed) or not world.names or not world.mirror.roster.is_queued(live):
        return ""
    hosts = world.mirror.hosts
    free = round(hosts.amounts(PGPU)[0][world.rows[trial.offered]].sum() * ONE)
    said = "Kueue admitted it by a sum, and does not see single cards or nodes"
    pins = _pins(_workload_of(world, live), pod)
    if pins:
        said = f"Kueue pinned it to {pins} by the sum of what is free there, and does not see single cards"
    if live.has_cards:
        said += f". The nodes that it may use have {words.amount_of(PGPU, free)} free in all"
    return f"{said}. It keeps its Kueue quota while it waits, and only spot pods make way for it"


def why_suspended(world: Snapshot, job: Json) -> str:
    """Return Kueue's reason for keeping a Job or the like suspended, or an empty text if it gives none."""
    metadata = job["metadata"]
    workloads = _workloads_of(world, metadata.get("namespace", "default"), [metadata.get("uid", "")])
    why = next(filter(None, map(_why_not, workloads)), "")
    return why and f"It is suspended until Kueue admits it{why}"


def _workload_of(world: Snapshot, pod: LivePod) -> Json:
    """Return the Workload that the pod names or is owned with, or an empty one if the caller sees none."""
    return next(_workloads_of(world, pod.namespace, pod.workload), {})


def _workloads_of(world: Snapshot, namespace: str, ties: Collection[str]) -> Iterator[Json]:
    """Yield the namespace's Workloads whose name, or whose owner's UID, is one of these."""
    for workload in world.of_kind("Workload"):
        metadata = workload["metadata"]
        known_as = {metadata["name"], *(owner.get("uid") for owner in metadata.get("ownerReferences") or ())}
        if metadata.get("namespace", "default") == namespace and not known_as.isdisjoint(ties):
            yield workload


def _why_not(workload: Json) -> str:
    for condition in (workload.get("status") or {}).get("conditions") or ():
        if (condition.get("type"), condition.get("status")) == ("QuotaReserved", "False"):
            return f": {str(condition.get('message', ''))[:_LONGEST_QUOTE].rstrip('.')}"
    return ""


def _pins(workload: Json, pod: Json) -> str:
    """Return the terms of its nodeSelector that topology-aware scheduling wrote."""
    assignments = ((workload.get("status") or {}).get("admission") or {}).get("podSetAssignments") or ()
    levels = {
        level for one in assignments for level in (one.get("topologyAssignment") or {}).get("levels", ())
    }
    selector = pod["spec"].get("nodeSelector") or {}
    return ", ".join(f"{key}={value}" for key, value in sorted(selector.items()) if key in levels)
