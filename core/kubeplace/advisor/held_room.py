"""What held room means for a waiting workload: the room that it has, lacks, or is kept out of."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from kubeplace.advisor.answers import HeldRoom
from kubeplace.advisor.gang_room import gang_key
from kubeplace.api import names
from kubeplace.cluster.clock import stamp
from kubeplace.placement.durations import duration
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import claim_key
from kubeplace.scheduling.backfill import in_the_way, is_ahead, lent_until
from kubeplace.scheduling.expected import with_expected
from kubeplace.scheduling.gang_progress import progress_of, waiting_members
from kubeplace.scheduling.gangs import Means, WorkloadPlacer
from kubeplace.scheduling.held_refusals import cards_are, clock_time
from kubeplace.scheduling.held_room import Holders, patience_of
from kubeplace.scheduling.members import Member
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.queue import PendingWorkload, workloads_of
from kubeplace.scheduling.rooms import fit_in, with_reservations
from kubeplace.scheduling.snapshot import Snapshot, Trial
from kubeplace.state.claims import Room
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod

# So many held rooms are tried for one pod, those with the most idle cards first.
_MAX_TRIED = 4
_SPOT = "a spot pod without a PodDisruptionBudget"
# All members of a gang have the same answer, so it is sought once for each snapshot.
_ANSWERS = WeakKeyDictionary[Snapshot, dict[str, str]]()


def workload_key(mirror: Mirror, pod: LivePod) -> str:
    return gang_key(mirror, pod) or claim_key(pod.namespace, pod.name)


def request_of(world: Snapshot, workload: PendingWorkload) -> tuple[list[Member], int]:
    """Return its members and how many must get room. A partial gang has none. Raises InputError."""
    mirror, gang = world.mirror, workload.gang
    if gang is None:
        return [world.member(world.pods[workload.first.key])], 1
    progress = with_reservations(mirror, progress_of(mirror, workload.name, gang, workload.pods))
    if gang.error or progress.missing or not gang.size:
        return [], 0
    members = [world.member(world.pods[pod.key]) for pod in progress.waiting]
    return with_expected(mirror, progress, members), progress.need


def held_for(world: Snapshot, pod: LivePod) -> HeldRoom | None:
    """Return the room that the queue holds for the pod's workload, if any."""
    rooms = world.mirror.rooms.nominated_for(workload_key(world.mirror, pod))
    if not (rooms and rooms[0].is_held_by_the_queue):
        return None
    keys = (claim.key for claim in in_the_way(world.mirror, rooms))
    promised = rooms[0].held_for.starts_by
    return {
        "nodes": sorted(room.node for room in rooms),
        "waitsFor": world.shown_pods(keys),
        "promised": stamp(datetime.fromtimestamp(promised, UTC)) if promised else None,
    }


def kept_out(world: Snapshot, pod: LivePod, trial: Trial) -> Iterator[str]:
    """Yield some sentences if a refused pod would fit room that is held for another, and else none."""
    mirror, held = world.mirror, world.mirror.rooms.held()
    if not held or trial.placed or trial.case is None or workload_key(mirror, pod) in held:
        return
    offered = {world.names[position] for position in trial.offered.tolist()}
    rooms = [room for rooms in held.values() for room in rooms if room.node in offered]
    rooms.sort(key=lambda room: -mirror.counted(room).size.cards)
    for room in rooms[:_MAX_TRIED]:
        if fit_in(mirror, room, pod.key, trial.case):
            yield from _terms(mirror, pod, room, held[room.owner])
            is_plain = pod.needs.hints.bid is None and not mirror.roster.gang_of(pod)
            if is_plain and room.owner in mirror.rooms.lending() and is_ahead(mirror, pod, held[room.owner]):
                yield "It is ahead of that workload in the queue, so it may too after ten minutes of waiting"
            return


def _terms(mirror: Mirror, pod: LivePod, room: Room, rooms: Sequence[Room]) -> Iterator[str]:
    idle, until = mirror.counted(room).size.cards, lent_until(mirror, rooms)
    what = cards_are(idle, where=f" on {room.node}") if idle else f"Room on {room.node} is"
    them = "it" if what.endswith(" is") else "them"
    if room.owner not in mirror.rooms.lending():
        yield f"{what} held for a waiting workload, which is about to start"
        return
    # A minute less, so that the advice still holds when the pod has been edited.
    seconds = (until - mirror.now()) // 60 * 60 - 60 if until > -math.inf else 0
    yield f"{what} held for a waiting workload" + (f" until {clock_time(until)}" if until > 0 else "")
    if seconds <= 0:
        why = "Little time is left" if until > 0 else "Nobody knows for how long"
        yield f"{why}, so only {_SPOT} may use {them}"
    elif not mirror.run_times.keeps_its_word(pod.namespace):
        yield f"The pods of its namespace overrun their run times, so only {_SPOT} may use {them}"
    else:
        declares = f"declares {names.RUN_TIME} of {duration(seconds)} or less"
        yield f"A pod that {declares}, or {_SPOT}, may use {them}"


def why_none_is_held(world: Snapshot, pod: LivePod) -> str:
    """Return why a blocked pod's workload has no room held, or an empty text."""
    answers, name = _ANSWERS.setdefault(world, {}), workload_key(world.mirror, pod)
    if name not in answers:
        answers[name] = ""
        with suppress(InputError):
            answers[name] = _without_a_hold(world, pod, name)
    return answers[name]


def _without_a_hold(world: Snapshot, pod: LivePod, name: str) -> str:
    mirror = world.mirror
    is_gang = mirror.roster.gang_of(pod) is not None
    workloads = workloads_of(mirror, waiting_members(mirror, name) if is_gang else [pod])
    if not workloads or mirror.rooms.nominated_for(name) or mirror.rooms.held_for(pod):
        return ""
    members, need = request_of(world, workloads[0])
    if not members or mirror.roster.is_queued(pod):
        return ""
    if pod.needs.hints.bid is not None:
        return "No room is held for spot pods"
    if not (is_gang or Holders(mirror).needs_several_ends(pod.needs)):
        return ""
    why = _why_none(world, workloads[0], members, need)
    return why and f"No room is held for it{why}"


def _why_none(world: Snapshot, workload: PendingWorkload, members: list[Member], need: int) -> str:
    mirror, pod, held = world.mirror, workload.first, world.mirror.rooms.held()
    placer = WorkloadPlacer(mirror, world.names, world.rules, Budgets(), mirror.now)
    others = [room for rooms in held.values() for room in rooms]
    if not placer.grant(members, need, Means.HOLD, workload.domain, overtaken=others):
        if placer.pool.over_quota([(member, 1) for member in members[:need]]):
            return " while its quota keeps it out"
        # It would have room if the pods could all be waited for.
        if placer.grant(members, need, Means.WAIT, workload.domain, overtaken=others):
            return ": wherever it fits, a service or another pod that is not expected to end is in its way"
        return ""
    patience = mirror.hosts.quotas.tenant(pod.namespace).patience
    due = pod.created + patience_of(mirror, pod.namespace)
    if patience and due > mirror.now():
        return f" before {clock_time(due)}: its quota has a patienceSeconds of {patience:g}"
    if held:
        nodes = {room.node for room in others}
        whom = "1 other workload" if len(held) == 1 else f"{len(held):,} other workloads"
        return (
            f" yet: room is held on {len(nodes):,} of {len(world.names):,} nodes for {whom}. A later "
            "workload gets some only if it needs other nodes, within the caps for the fleet and its tenant"
        )
    return " yet. The operator does that within seconds, unless the chart's caps on held room are 0"
