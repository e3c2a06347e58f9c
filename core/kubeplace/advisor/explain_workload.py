"""Why a workload waits: what each of its gangs needs, and what keeps its other pods from a node."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from kubeplace.advisor.answers import WorkloadAnswer
from kubeplace.advisor.explain import add_queue_terms, gang_of, pending
from kubeplace.advisor.fit import fit_all
from kubeplace.advisor.gang_room import gang_key
from kubeplace.advisor.gangs import GangAnswers
from kubeplace.advisor.kueue_admission import why_suspended
from kubeplace.advisor.pinned_room import pinned_room
from kubeplace.advisor.positions import position_of
from kubeplace.advisor.slips import is_ours, notes, our_scheduler
from kubeplace.advisor.supposed import SupposedWorkload, is_workload
from kubeplace.api.names import Json
from kubeplace.cluster.clock import stamp
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.snapshot import Snapshot, key_of, name_of
from kubeplace.workload.owners.fields import Fields

# So many different waiting pods are explained, and so many running ones are listed.
_EXAMPLES, _MEMBERS = 3, 100


def of_pods(
    world: Snapshot, workload: str, pods: Sequence[Json], starts: Mapping[str, datetime], gangs: GangAnswers
) -> WorkloadAnswer:
    """Return the answer for the workload that has these pods, which are of one namespace."""
    pods = sorted(pods, key=name_of)
    live = [world.mirror.pods[key_of(pod)] for pod in pods]
    waiting = [pod for pod in pods if not pod["spec"].get("nodeName")]
    answers = {answer["name"]: answer for answer in (gang_of(world, pod, gangs) for pod in pods) if answer}
    different: dict[Hashable, Json] = {}
    for pod in waiting:
        one = world.mirror.pods[key_of(pod)]
        role = one.standing.membership.role if one.standing.membership else ""
        different.setdefault((one.equivalence_key, role, one.standing.gated), pod)
    examples = []
    for pod in different.values():
        gang = gang_of(world, pod, gangs)
        # Where a member would fit alone, and no budget is in the way, its gang's reason says all.
        is_unfit = gang is None or (gang["state"] == "Waiting" and not world.trial(pod).placed)
        if is_unfit or pinned_room(world, pod):
            examples.append(pod)
    ignored = [note for pod in different.values() or pods[:1] for note in notes(world, pod)]
    if any(
        gang_key(world.mirror, one) and not is_ours(world, pod) for one, pod in zip(live, pods, strict=True)
    ):
        ignored.append(
            f"The default scheduler starts its pods one by one: set schedulerName: {our_scheduler(world)}"
        )
    start = [starts[one.key] for one in live if one.key in starts]
    found: WorkloadAnswer = {
        "workload": workload,
        "namespace": live[0].namespace,
        "state": "Waiting" if waiting else "Running",
        "running": len(pods) - len(waiting),
        "waiting": len(waiting),
        "expectedStart": stamp(min(start)) if start else None,
        "ignored": list(dict.fromkeys(ignored)),
        "gangs": list(answers.values()),
        "pods": [pending(world, pod, starts, gangs) for pod in examples[:_EXAMPLES]],
    }
    if not waiting:
        found["members"] = [{"pod": name_of(pod), "node": pod["spec"]["nodeName"]} for pod in pods[:_MEMBERS]]
    positions = {one.key: position_of(world, one.key) for one in live}
    in_queue = [(position, key) for key, position in positions.items() if position]
    if in_queue:
        found["queue"], first = min(in_queue, key=lambda one: one[0]["position"])
        gang = gang_of(world, world.pods[first], gangs)
        # A single pod's own answer has the rest.
        if gang:
            add_queue_terms(found, world, world.mirror.pods[first], is_blocked=gang["state"] == "Waiting")
    return found


def without_pods(world: Snapshot, workload: str, manifest: Json) -> WorkloadAnswer:
    """Return what would become of the workload's pods if they were created now. Raises InputError."""
    namespace = manifest["metadata"].get("namespace", "default")
    answer: WorkloadAnswer = {
        "workload": workload,
        "namespace": namespace,
        "state": "NoPods",
        "running": 0,
        "waiting": 0,
        "expectedStart": None,
        "ignored": [],
        "gangs": [],
        "pods": [],
    }
    ended = _ended(manifest)
    if ended or _is_suspended(manifest):
        answer["why"] = ended or why_suspended(world, manifest) or "It is suspended"
    if is_workload(manifest) and not ended:
        supposed = [SupposedWorkload(manifest, namespace)]
        for fit in world.on_a_copy(lambda copy: fit_all(copy, (), supposed))["workloads"]:
            answer["fit"], answer["gangs"] = fit, fit.get("gangs", [])
    return answer


def _ended(manifest: Json) -> str:
    """Return how the workload has ended, or an empty text. Jobs and their likes share these conditions."""
    with suppress(InputError):
        for condition in Fields(manifest).each("status.conditions"):
            if condition.text("status") != "True":
                continue
            if condition.text("type") == "Failed":
                return f"It has failed: {condition.text('message') or condition.text('reason')}"
            if condition.text("type") in ("Complete", "Completed", "Succeeded"):
                return "It has completed"
    return ""


def _is_suspended(manifest: Json) -> bool:
    with suppress(InputError):
        return any(map(Fields(manifest).flag, ("spec.suspend", "spec.runPolicy.suspend")))
    return False
