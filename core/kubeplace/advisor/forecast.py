"""When waiting pods should start, if pods end when they are expected to, and no others come.

It plays the queue on a copy of the snapshot, with its order, its holds and its backfill. A pod whose run time
is a mere guess never ends here, so nobody gets a time that depends on one.
"""

import heapq
import math
import time
from collections import deque
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from kubeplace.advisor.claim_users import end_pod, place
from kubeplace.advisor.gang_room import GangRoom
from kubeplace.advisor.held_room import request_of
from kubeplace.advisor.positions import in_turn
from kubeplace.advisor.slips import blocker, is_ours
from kubeplace.advisor.supposed import SupposedWorkload
from kubeplace.api.names import Json
from kubeplace.cluster.clock import stamp
from kubeplace.placement.errors import InputError
from kubeplace.policy.budgets import BudgetSpent
from kubeplace.policy.stays import Source, Stay
from kubeplace.scheduling.backfill import backfill_rooms, in_the_way, stands_idle, to_turn_out
from kubeplace.scheduling.expected import expected_in
from kubeplace.scheduling.gang_progress import progress_of, waiting_members
from kubeplace.scheduling.gangs import EFFORT, WorkloadPlacer
from kubeplace.scheduling.held_room import Holders
from kubeplace.scheduling.nominations import nominations_for
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.queue import PendingWorkload
from kubeplace.scheduling.snapshot import Snapshot, key_of
from kubeplace.scheduling.volumes import claims_of
from kubeplace.state.claims import AtBind, Holding
from kubeplace.state.consumers import Consumer
from kubeplace.state.pods import LivePod

# Tries of a pod in all, and seconds of CPU. Those that would start later get a time only by their held room.
_MAX_TRIES, _MAX_SECONDS = 10_000, 10
# So many workloads from the head of the queue compete at one moment. To look at ten costs as much as a try.
_WINDOW, _LOOKS_A_TRY = 200, 10
# A search for room to hold costs so many tries for each pod.
_TRIES_A_HOLD = 20


def forecast(world: Snapshot, now: datetime) -> dict[str, datetime]:
    """Return when each waiting pod should start, by its key."""
    if not (world.mirror.roster.unbound and _will_change(world, now.timestamp())):
        return {}
    return _played(world, now.timestamp())


def start_if_created(world: Snapshot, workloads: Sequence[SupposedWorkload], now: datetime) -> list[str]:
    """Return when each workload should start whole if all joined the queue now, or an empty text."""
    if not _will_change(world, now.timestamp()):
        return [""] * len(workloads)
    starts, found = _played(world, now.timestamp(), workloads), []
    for workload in workloads:
        own = [starts.get(key_of(pod)) for pod in workload.batches[0]]
        found.append(stamp(max(filter(None, own))) if own and all(own) else "")
    return found


def _played(world: Snapshot, now: float, newcomers: Sequence[SupposedWorkload] = ()) -> dict[str, datetime]:
    return world.on_a_copy(lambda copy: _Play(copy, now, newcomers).run(), now)


def _will_change(world: Snapshot, now: float) -> bool:
    running = (key for key, pod in world.mirror.pods.items() if pod.node)
    has_ends = any(end_of(world, key, now) is not None for key in running)
    return has_ends or bool(world.mirror.hosts.quotas.past.spent)


def stay_of(world: Snapshot, key: str, now: float) -> Stay:
    """Return since when a bound pod has run, and for how long it should."""
    pod, claim = world.mirror.pods[key], world.mirror.claims.get(key)
    stay = world.mirror.stay_of(claim) if claim else None
    if claim and stay and claim.created and not claim.adopted:
        return stay._replace(leaves_by=None)
    started = (world.pods.get(key, {}).get("status") or {}).get("startTime")
    began = datetime.fromisoformat(str(started)).timestamp() if started else now
    return Stay(began, stay.run_time if stay else world.mirror.run_times.of(pod), Holding(None, {}, {}).size)


def end_of(world: Snapshot, key: str, now: float) -> float | None:
    """Return when a bound pod should end, or None if that is not known."""
    if world.mirror.pods[key].standing.leaving:
        return now
    stay = stay_of(world, key, now)
    is_just_over = stay.run_time.source is Source.DECLARED and stay.end(now) <= now
    return now if is_just_over else stay.trusted_end(now)


class _Play:
    def __init__(self, world: Snapshot, now: float, newcomers: Sequence[SupposedWorkload]) -> None:
        self._world, self._now, self._tries = world, now, 0
        self._deadline = time.process_time() + _MAX_SECONDS
        world.mirror.hosts.stays.now = lambda: self._now
        self._mirror, self._holders = world.mirror, Holders(world.mirror)
        for workload in newcomers:
            workload.enqueue(world, stamp(datetime.fromtimestamp(now, UTC)))
        self._starts: dict[str, datetime] = {}
        ends = ((end_of(world, key, now), key) for key, pod in world.mirror.pods.items() if pod.node)
        self._ends = sorted((end, key) for end, key in ends if end is not None)
        # The manifests of the rooms that have been held since the snapshot.
        self._stored: dict[str, Json] = {}
        # By a pod's key: what decides where it fits.
        self._shapes: dict[str, Hashable] = {}
        self._release_nominations()
        unblocked = [
            one
            for one in world.workloads()
            if not any(blocker(world, world.pods[pod.key]) for pod in one.pods)
        ]
        held = world.mirror.rooms.held()
        self._window = [one for one in unblocked if one.name in held]
        self._behind = deque(one for one in unblocked if one.name not in held)

    def run(self) -> dict[str, datetime]:
        while not self._is_spent():
            self._serve()
            renewals = self._renewals()
            next_end = self._ends[0][0] if self._ends else math.inf
            moment = min([next_end, *(spent.renews or math.inf for spent in renewals)])
            if moment == math.inf or not self._window:
                break
            self._now = max(self._now, min(moment, self._holders.look_again_at))
            while self._ends and self._ends[0][0] <= self._now:
                end_pod(self._world, heapq.heappop(self._ends)[1])
            for spent in renewals:
                if (spent.renews or math.inf) <= self._now:
                    self._renew(spent)
        return self._starts | (self._starts_in_held_room() if self._is_spent() else {})

    def _starts_in_held_room(self) -> dict[str, datetime]:
        """Return when those that still wait would start at the latest: when their room has drained."""
        ends, held, starts = (
            {key: end for end, key in self._ends},
            self._mirror.rooms.held(),
            dict[str, datetime](),
        )
        for workload in (one for one in self._window if one.name in held):
            claims = in_the_way(self._mirror, held[workload.name])
            drained = max([self._now, *(ends.get(claim.key, math.inf) for claim in claims)])
            if drained < math.inf:
                starts |= {pod.key: datetime.fromtimestamp(drained, UTC) for pod in workload.pods}
        return starts

    def _is_spent(self) -> bool:
        return self._tries >= _MAX_TRIES or time.process_time() > self._deadline

    def _release_nominations(self) -> None:
        """Give back the room of the pods that wait, but for the queue's holds.

        That of members still to come ends with those that run.
        """
        mirror, ends = self._mirror, {key: end for end, key in self._ends}
        for name, rooms in mirror.rooms.by_nomination().items():
            members = mirror.roster.members(name)
            if bool(members and expected_in(rooms)) and not waiting_members(mirror, name):
                for room in rooms if members <= ends.keys() else ():
                    heapq.heappush(self._ends, (max(ends[key] for key in members), room.key))
            elif not rooms[0].is_held_by_the_queue:
                self._world.release(rooms)

    def _renewals(self) -> list[BudgetSpent]:
        past = self._mirror.hosts.quotas.past
        namespaces = {workload.first.namespace for workload in self._window} if past.spent else ()
        spent = {one for namespace in namespaces for one in past.spent_by(namespace)}
        return [one for one in spent if one.renews and one.budget.hours]

    def _renew(self, spent: BudgetSpent) -> None:
        reading, tab = self._mirror.hosts.quotas.past.readings[spent.quota], spent.budget
        spending = {key: one for key, one in reading.spending.items() if key != (tab.item, tab.period)}
        self._mirror.set_reading(spent.quota, replace(reading, spending=spending))

    def _serve(self) -> None:
        """Start all that can start now, and hold room for the first that cannot."""
        for rooms in self._mirror.rooms.held().values():
            for pod in to_turn_out(self._mirror, rooms):
                end_pod(self._world, pod.key)
        is_more_to_do = True
        while is_more_to_do and not self._is_spent():
            while self._behind and len(self._window) < _WINDOW:
                self._window.append(self._behind.popleft())
            self._start_in_order()
            has_room_for_more = bool(self._behind) and len(self._window) < _WINDOW
            is_more_to_do = has_room_for_more or self._hold_room()

    def _start_in_order(self) -> None:
        refused, left = set[Hashable](), []
        self._tries += 1 + len(self._window) // _LOOKS_A_TRY
        for workload in in_turn(self._mirror, self._window):
            alike = self._likeness(workload)
            if alike in refused or self._is_spent() or not self._start(workload):
                refused.add(alike)
                left.append(workload)
        self._window = left

    def _likeness(self, workload: PendingWorkload) -> Hashable:
        """Return a value that is equal for workloads that find the same room now."""
        mirror, pod = self._mirror, workload.first
        manifest = self._world.pods[pod.key]
        if workload.gang or mirror.rooms.held_for(pod) or any(claims_of(manifest)):
            return workload.name, bool(workload.gang)
        if pod.key not in self._shapes:
            self._shapes[pod.key] = pod.equivalence_key, self._world.rules.equivalence_key(manifest)
        rooms = backfill_rooms(mirror, pod, partial(stands_idle, mirror))
        return self._shapes[pod.key], frozenset(room.key for room, _ in rooms)

    def _start(self, workload: PendingWorkload) -> bool:
        """Start the workload if it has room, and return whether it has. Its own hold is as good as free."""
        world, own = self._world, self._mirror.rooms.nominated_for(workload.name)
        world.release(own)
        places = self._place(workload)
        for pod, holding in places:
            self._bind(pod, holding)
        for room in () if places else own:
            world.restore(room, self._stored.get(room.key))
        return bool(places)

    def _place(self, workload: PendingWorkload) -> list[tuple[LivePod, Holding]]:
        world = self._world
        if workload.gang is None:
            self._tries += 1
            holding = place(world, world.pods[workload.first.key])
            return [(workload.first, holding)] if holding else []
        progress = progress_of(world.mirror, workload.name, workload.gang, workload.pods)
        room = GangRoom(world, progress)
        room.take()
        self._tries += len(progress.waiting) + len(progress.expected) + EFFORT * room.gave_up
        return [(member.pod, holding) for member, holding in room.places]

    def _bind(self, pod: LivePod, holding: Holding) -> None:
        """Give a placed pod a claim, so that room can be held after it."""
        mirror = self._mirror
        pod = mirror.pods.get(pod.key, pod)
        run_time = mirror.run_times.of(pod)
        self._starts[pod.key] = datetime.fromtimestamp(self._now, UTC)
        end = Stay(self._now, run_time, holding.size).trusted_end(self._now)
        if end is not None:
            heapq.heappush(self._ends, (end, pod.key))
        if pod.key in mirror.pods:
            with suppress(InputError):
                self._store(Consumer.pod(pod, AtBind.of(pod, mirror.roster.gang_of(pod), run_time)), holding)
                mirror.set_pod(pod.key, replace(pod, node=holding.node or "", running=True, cards=""))

    def _store(self, consumer: Consumer, holding: Holding) -> Json:
        manifest, created = consumer.allocation(holding), datetime.fromtimestamp(self._now, UTC)
        uid = f"forecast-{self._tries}-{len(self._starts)}-{len(self._mirror.claims)}"
        manifest["metadata"] |= {"uid": uid, "creationTimestamp": created.isoformat()}
        self._mirror.set_allocation(consumer.key, manifest, verify=False)
        return manifest

    def _hold_room(self) -> bool:
        """Make one round of holds, and return whether any has changed."""
        world, has_changed = self._world, False
        for workload in self._holders.candidates(self._window):
            try:
                has_changed |= self._hold_for(workload)
            except InputError:
                self._holders.pass_over(workload)
        superseded = self._holders.superseded()
        world.release(superseded)
        return has_changed or bool(superseded)

    def _hold_for(self, workload: PendingWorkload) -> bool:
        world, mirror = self._world, self._mirror
        members, need = request_of(world, workload)
        self._tries += _TRIES_A_HOLD * len(members)
        if not (members and is_ours(world, members[0].manifest)):
            self._holders.pass_over(workload)
            return False
        placer = WorkloadPlacer(mirror, world.names, world.rules, Budgets(), mirror.now)
        grant = self._holders.plan(placer, workload, members, need)
        if grant is None:
            return False
        rooms = list(nominations_for(mirror, workload, grant, patient=True, members=members))
        world.release(grant.displaced)
        for consumer, holding in rooms:
            self._stored[consumer.key] = self._store(consumer, holding)
        return True
