"""Why a pod waits, or why it is where it is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import numpy as np

from kubeplace.advisor import edits
from kubeplace.advisor.advice import advise, checked, for_a_gang
from kubeplace.advisor.answers import (
    Advice,
    BoundPod,
    EvictedPod,
    FinishedPod,
    GangAnswer,
    PendingPod,
    Step,
    WorkloadAnswer,
)
from kubeplace.advisor.device_funnel import device_funnel
from kubeplace.advisor.gang_room import gang_key
from kubeplace.advisor.gangs import GangAnswers
from kubeplace.advisor.held_room import held_for, kept_out, why_none_is_held
from kubeplace.advisor.kueue_admission import kueues_part
from kubeplace.advisor.pinned_room import pinned_room
from kubeplace.advisor.positions import position_of, tenants_ahead
from kubeplace.advisor.run_times import answer_for, run_time_of
from kubeplace.advisor.slips import Blocker, blocker, has_no_known_scheduler, is_ours, notes
from kubeplace.advisor.wording import once_ended, some
from kubeplace.api import names
from kubeplace.api.names import ANOTHER_TENANT, Json
from kubeplace.api.resources import SPOT, AllocationSpec, IdleMark
from kubeplace.api.schema import read_spec
from kubeplace.cluster.clock import stamp
from kubeplace.placement.device_rejections import SelectorFails, TooFewDevices
from kubeplace.placement.errors import InputError, as_input_error
from kubeplace.placement.index import Indexes
from kubeplace.placement.rejections import NoInventory, Rejection
from kubeplace.policy.interfaces import Precedence
from kubeplace.policy.terms import ITS_TURN, OutOfTurn
from kubeplace.scheduling.gang_progress import waiting_members
from kubeplace.scheduling.idleness import has_displaced
from kubeplace.scheduling.snapshot import Snapshot, Trial, key_of, name_of
from kubeplace.scheduling.verdicts import Verdict
from kubeplace.state.budgets import spent_for
from kubeplace.state.claims import Holding
from kubeplace.state.pods import LivePod
from kubeplace.state.resource_claims import ResourceClaim
from kubeplace.state.rooms import matches
from kubeplace.workload.pods import read_pod

_MISSES = 3
# Of the reasons in kube-scheduler's message, those that a snapshot cannot give.
_BEYOND = re.compile(
    r"[:,] (\d+) ((?:node\(s\) [^,.]*(?:[vV]olume|topology spread|zone)|cannot allocate|Plugin |Metric "
    r"|Host has no fresh|Insufficient (?:hugepages|[a-z0-9.-]+/)).*?)"
    r"(?=, \d+ |\. (?:preemption|no new claims)|\.?$)"
)


def scheduler_says(pod: Json) -> str:
    refusal = read_pod(pod).refusal
    return refusal.message if refusal else ""


def finished(pod: Json) -> FinishedPod:
    """Return how and where the pod ended. The verdict was deleted with its Allocation."""
    return {"pod": name_of(pod), "state": pod["status"]["phase"], "node": pod["spec"].get("nodeName", "")}


def bound(pod: Json, allocation: Json | None, claims: Sequence[Json] = ()) -> BoundPod:
    """Return what a bound pod has, and why. `claims` are those of its ResourceClaims that could be read."""
    annotations = allocation["metadata"].get("annotations", {}) if allocation else {}
    try:
        verdict = msgspec.to_builtins(msgspec.json.decode(annotations[names.VERDICT], type=Verdict))
    except (KeyError, msgspec.DecodeError):
        verdict = None
    found: BoundPod = {
        "pod": name_of(pod),
        "state": "Bound",
        "node": pod["spec"]["nodeName"],
        "cards": annotations.get(names.CARDS, ""),
        "scheduler": pod["spec"].get("schedulerName"),
        "verdict": verdict,
    }
    if allocation and names.UNCONFIRMED in allocation["metadata"].get("labels", ()):
        found["unconfirmed"] = True
    stored = allocation.get("spec", {}).get("idle") if allocation else None
    if stored:
        mark = read_spec(IdleMark, stored)
        since, spot_at = (stamp(datetime.fromtimestamp(time, UTC)) for time in (mark.since, mark.spot_at))
        found["idle"] = {"since": since, "spotAt": spot_at, "spot": mark.spot}
    devices: dict[str, list[str]] = {}
    with suppress(InputError):
        holding = Holding.stored(read_spec(AllocationSpec, (allocation or {}).get("spec")))
        _add_terms(found, holding)
        devices = {held.name: list(held.devices) for held in holding.resource_claims}
    for manifest in claims:
        with suppress(InputError), as_input_error():
            claim = ResourceClaim.read(manifest)
            devices[claim.name] = list(map(str, claim.results or ()))
    if any(devices.values()):
        found["resourceClaims"] = [{"name": name, "devices": own} for name, own in devices.items() if own]
    return found


def _add_terms(found: BoundPod, holding: Holding) -> None:
    if holding.at_bind and holding.at_bind.run_time:
        found["runTime"] = answer_for(holding.at_bind.run_time)
    if holding.backfills:
        found["lodges"] = "declared"
    elif holding.lodges:
        found["lodges"] = "spot" if holding.supply == SPOT else "queue"


def preempted(name: str, events: list[Json]) -> EvictedPod | None:
    """Return why the pod was evicted, or None if none of its Events says so. They outlive it by an hour."""
    told = [event for event in events if event.get("reason") in ("Preempted", "Moved")]
    latest = max(told, key=lambda event: event["metadata"]["creationTimestamp"], default=None)
    return {"pod": name, "state": "Evicted", "why": latest["message"]} if latest else None


def gang_of(world: Snapshot, pod: Json, gangs: GangAnswers | None = None) -> GangAnswer | None:
    """Return the answer for the pod's gang, or None if it is in none or the default scheduler places it."""
    live = world.mirror.pods.get(key_of(pod))
    key = gang_key(world.mirror, live) if live and is_ours(world, pod) else ""
    return (gangs or GangAnswers(world)).about(key) if key else None


def standing(
    world: Snapshot, pod: Json, gangs: GangAnswers | None = None, trial: Trial | None = None
) -> list[str]:
    """Return what the pod waits for other than free room: its gang, a room that is held for it, its turn.

    With its `trial`, that includes room that is held for another.
    """
    mirror, live = world.mirror, world.mirror.pods.get(key_of(pod))
    if live is None:
        return []
    gang, answer = mirror.roster.gang_of(live), gang_of(world, pod, gangs)
    found = [live.standing.error, gang.error if gang else ""]
    if answer and not any(found):
        found.append(answer["reason"])
    for room in mirror.rooms.in_namespace(live.namespace):
        # A gang's hold is told of as a whole.
        if (terms := room.held_for) and matches(terms, live) and not (gang and room.is_held_by_the_queue):
            before = [*terms.after, *(claim.key for claim in mirror.rooms.lodgers(room))]
            ending = world.shown_pods(before)
            who = (
                "Room is held for it" if terms.nominees else f"Reservation {room.consumer} holds room for it"
            )
            paused = ", and is paused" if terms.paused else ""
            found.append(f"{who} on {room.holding.node}{paused}{once_ended(ending)}")
    if trial:
        found.append(kueues_part(world, pod, live, trial))
    if trial and not gang:
        found.append(". ".join(kept_out(world, live, trial)))
    found += map(str, spent_for(mirror, live))
    for key in world.displacers:
        if has_displaced(mirror, key, live):
            taker = some(world.shown_pods([key]))
            found.append(f"It may not preempt {taker}, to which its workload lost its room while it was idle")
    found += _out_of_turn(world, live, scheduler_says(pod))
    return list(dict.fromkeys(filter(None, found)))[: _MISSES + 1]


def _out_of_turn(world: Snapshot, pod: LivePod, said: str) -> list[str]:
    """Return the rejections for another pod's turn that kube-scheduler's last message repeats.

    The queue is in the extender's memory, so that message is the only record of them in the cluster.
    It does not name another tenant, so a viewer who sees all is told which tenants are ahead now.
    """
    if ITS_TURN not in said:
        return []
    quotas = world.mirror.hosts.quotas
    namespaces = {one.namespace for one in world.mirror.pods.values()}
    tenants = sorted({quotas.tenant(namespace).name for namespace in namespaces})
    possible = (
        OutOfTurn(name, precedence) for name in (*tenants, ANOTHER_TENANT) for precedence in Precedence
    )
    told = [why for why in possible if str(why) in said]
    if world.viewer:
        # An earlier release named any tenant.
        return [str(replace(why, tenant=quotas.shown_to(world.viewer, why.tenant))) for why in told]
    found = list(map(str, told))
    ahead = tenants_ahead(world, pod.key) if any(why.tenant == ANOTHER_TENANT for why in told) else []
    if ahead:
        found.append(f"The other tenants ahead of it in the queue are now: {some(ahead)}")
    return found


def pending(
    world: Snapshot, pod: Json, starts: Mapping[str, datetime] | None = None, gangs: GangAnswers | None = None
) -> PendingPod:
    """Return why the pod waits, and what would let it fit. `starts` is the result of `forecast`."""
    gangs = gangs or GangAnswers(world)
    start = (starts or {}).get(key_of(pod))
    if start and has_no_known_scheduler(world, pod):
        start = None
    blocked, said = blocker(world, pod), scheduler_says(pod)
    trial = _trial(world, pod, blocked)
    fitting = [world.names[position] for position in trial.passed]
    steps = list(funnel(world, trial))
    beyond = [
        {"rule": "Live", "reason": text, "removed": int(count)} for count, text in _BEYOND.findall(said)
    ]
    if blocked:
        beyond, advice = [], _past_the_blocker(world, blocked)
    elif fitting:
        advice = _past_live_filters(world, pod, trial, beyond)
    else:
        advice = advise(world, pod, trial)
    found: PendingPod = {
        "pod": name_of(pod),
        "state": "Gated" if pod["spec"].get("schedulingGates") else "Pending",
        "scheduler": pod["spec"].get("schedulerName", "default-scheduler"),
        "schedulerSays": said,
        "standing": standing(world, pod, gangs, trial) + ([] if blocked else pinned_room(world, pod)),
        "ignored": [] if blocked else notes(world, pod),
        "expectedStart": stamp(start) if start else None,
        "nodes": len(world.names),
        "funnel": steps,
        "beyondTheSnapshot": beyond,
        "unchecked": [] if blocked else world.unchecked(pod, trial),
        "fitsOn": len(fitting),
        "nearestMisses": [] if fitting else _misses(world, trial),
        "advice": advice,
    }
    stored = world.mirror.pods.get(key_of(pod))
    problems = [one.problem for one in stored.needs.claims if one.problem] if stored else []
    if problems:
        found["claimProblems"] = problems
    requests = device_funnel(world, pod, trial)
    if requests:
        found["deviceRequests"] = requests
    gang = gang_of(world, pod, gangs)
    if gang:
        found["gang"] = gang
        if gang["size"] - gang["running"] > 1:
            found["advice"] = for_a_gang(advice)
    position = position_of(world, key_of(pod))
    if position:
        found["queue"] = position
        is_blocked = gang["state"] == "Waiting" if gang else not (fitting or blocked)
        add_queue_terms(found, world, world.mirror.pods[key_of(pod)], is_blocked=is_blocked)
    return found


def add_queue_terms(
    found: PendingPod | WorkloadAnswer, world: Snapshot, pod: LivePod, *, is_blocked: bool
) -> None:
    """Add a queued pod's run time, and the room that is held for its workload or why there is none."""
    gang = gang_key(world.mirror, pod)
    found["runTime"] = run_time_of(world.mirror, (gang and waiting_members(world.mirror, gang)) or [pod])
    held = held_for(world, pod)
    if held:
        found["heldRoom"] = held
    elif is_blocked:
        why = why_none_is_held(world, pod)
        if why:
            found["noHeldRoom"] = why


def _trial(world: Snapshot, pod: Json, blocked: Blocker | None) -> Trial:
    if blocked:
        everywhere = np.arange(len(world.names))
        return Trial([(blocked.rule, everywhere)], everywhere[:0])
    return world.trial(pod)


def _past_the_blocker(world: Snapshot, blocked: Blocker) -> list[Advice]:
    """Return its cure, if the pod would then fit."""
    if not blocked.cure or blocker(world, blocked.cure[1]):
        return []
    return list(checked(world, [blocked.cure]))


def in_brief(world: Snapshot, pod: Json, gangs: GangAnswers | None = None) -> Json:
    """Return the pod's row in the report: its name, and the main reason why it waits."""
    trial = _trial(world, pod, blocker(world, pod))
    why = "There are no nodes"
    for step in funnel(world, trial):
        why = f"{step['reason']} (on {step['removed']:,} of {len(world.names):,} nodes)"
    why = next(iter(standing(world, pod, gangs, trial)), "It would fit now" if len(trial.passed) else why)
    return {"pod": name_of(pod), "why": why}


def _telling(why: Rejection) -> int:
    """Rank what is wrong with the pod's own terms after the nodes that merely lack its class."""
    if isinstance(why, NoInventory):
        return -1
    if isinstance(why, TooFewDevices):
        return int(why.condition not in why.ask.conditions[: len(why.ask.class_tests)])
    return 2 * isinstance(why, SelectorFails)


def funnel(world: Snapshot, trial: Trial) -> Iterator[Step]:
    steps: list[tuple[str, str, Indexes]] = [(rule.name, rule.text, at) for rule, at in trial.removed]
    # What no departure could cure goes first, so the last step is the one that is worth waiting on.
    for why, at in sorted(
        trial.rejections(), key=lambda step: (step[0].curable, _telling(step[0]), -len(step[1]))
    ):
        steps.append((type(why).__name__, str(why), at))
    left = len(world.names)
    for rule, reason, positions in steps:
        left -= len(positions)
        examples = [world.names[position] for position in positions[:_MISSES]]
        yield {"rule": rule, "reason": reason, "removed": len(positions), "left": left, "examples": examples}


def _misses(world: Snapshot, trial: Trial) -> list[dict[str, str]]:
    nearest = trial.decision.nearest(_MISSES) if trial.decision else []
    return [{"node": world.names[trial.offered[position]], "reason": str(why)} for why, position in nearest]


def _past_live_filters(world: Snapshot, pod: Json, trial: Trial, beyond: list[Json]) -> list[Advice]:
    """Return a policy without plugins and metrics, for a pod that only those keep out."""
    if not (beyond and {"plugins", "live metrics"} & set(world.unchecked(pod, trial))):
        return []
    free = (
        (text, changed)
        for text, changed in edits.policies(pod, world)
        if not {"plugins", "live metrics"} & set(world.unchecked(changed, world.trial(changed)))
    )
    return list(checked(world, free))[:1]
