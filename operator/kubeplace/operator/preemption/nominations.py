"""Looks after the rooms that the preemptor has claimed. They are all its state, which a restart keeps."""

import math
from collections.abc import Callable
from enum import Enum
from itertools import starmap

from cachetools import TTLCache

from kubeplace.api.resources import HeldFor
from kubeplace.cluster import claims
from kubeplace.cluster.back_off import BackOff
from kubeplace.cluster.batches import for_each
from kubeplace.cluster.client import Client
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.operator.preemption.expected import ExpectedMembers, HoldLimits
from kubeplace.scheduling.backfill import in_the_way
from kubeplace.scheduling.eviction_rules import nominees_of
from kubeplace.scheduling.expected import expected_in
from kubeplace.scheduling.rooms import is_outgrown
from kubeplace.state.claims import Claim, Room, RoomKind
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod


class _State(Enum):
    """The states of a nomination. Each value is for how many seconds it may stay in that state."""

    # Its evictions were never made, or our watch has yet to show them.
    UNEVICTED = 5.0
    LEAVING = math.inf
    # `Holders` decides for how long.
    DRAINING = 86400.0 * 3650
    # If its pods do not come, kube-scheduler refuses the node for a rule that we cannot see.
    VACANT = 30.0
    # It waits for members that do not exist yet, until the time that its rooms give.
    EXPECTING = 86400.0 * 365
    # It expects members of a gang that has none left, as between a Job that has ended and the next.
    DESERTED = 20.0


_READY = _State.VACANT, _State.EXPECTING
_SHUNNED_SECONDS = 600.0
# kube-scheduler waits this long for a volume to be made, between its choice of a node and its bind.
_PROVISIONING_SECONDS = 600.0
_LATE_SECONDS = 3.0
_NUDGES_A_ROUND = 32


class Nominations:
    def __init__(
        self,
        client: Client,
        mirror: Mirror,
        clock: Clock = SYSTEM_CLOCK,
        is_provisioning: Callable[[LivePod, str], bool] = lambda pod, node: False,
        expected: ExpectedMembers | None = None,
    ) -> None:
        self._expected = expected or ExpectedMembers(client, mirror, clock, HoldLimits())
        self._is_provisioning = is_provisioning
        self._client, self._mirror, self._clock = client, mirror, clock
        # By a nomination's name: its state and since when, and how many of its pods were then unbound.
        self._states: dict[str, tuple[_State, float]] = {}
        self._unbound: dict[str, int] = {}
        # By a nomination's name: the keys of the nominees that have been nudged.
        self._nudged: dict[str, set[str]] = {}
        # The nominations for whose pods a volume is being made, or has just been.
        self._provisioned: set[str] = set()
        # By a pod's key: the nodes on which it did not take its room, and until when it shuns them.
        self._shunned = TTLCache[str, tuple[set[str], float]](math.inf, _SHUNNED_SECONDS, clock.monotonic)
        # By a pod's key: the members of gangs that did not take their rooms.
        self.untaken = BackOff(clock, _SHUNNED_SECONDS)

    def shunned_by(self, pod: LivePod) -> set[str]:
        return self._shunned.get(pod.key, (set(), 0))[0]

    def shuns_until(self, pod: LivePod) -> float:
        return self._shunned.get(pod.key, (set(), -math.inf))[1]

    def names(self) -> dict[str, list[tuple[Claim, HeldFor]]]:
        """Return each nomination's rooms with their terms, by the name of its pod or gang."""
        found = self._mirror.rooms.by_nomination()
        return {name: [(room, room.held_for) for room in rooms] for name, rooms in found.items()}

    def clearing(self) -> list[str]:
        """Return the names of the nominations whose pods can count on their room soon."""
        doubtful = _State.DRAINING, _State.UNEVICTED
        return [name for name, (state, _) in self._states.items() if state not in doubtful]

    @property
    def are_at_rest(self) -> bool:
        """Whether all of them wait for pods to end or to be created, which takes long."""
        return all(state in (_State.DRAINING, _State.EXPECTING) for state, _ in self._states.values())

    async def tend(self) -> None:
        """Open the rooms that have become vacant, and release those that are used, broken or overdue."""
        self._expected.begin_round()
        found = self._mirror.rooms.by_nomination()
        self._states = {name: state for name, state in self._states.items() if name in found}
        self._unbound = {name: count for name, count in self._unbound.items() if name in found}
        self._provisioned &= found.keys()
        self._nudged = {name: keys for name, keys in self._nudged.items() if name in found}
        for name in found:
            rooms = self._mirror.rooms.nominated_for(name)
            if not rooms:
                continue
            if any(room.held_for.exact for room in rooms):
                # A plan is clearing its place, and hands it over with its last eviction.
                if self._clock.wall() >= (rooms[0].held_for.until or 0):
                    await self.release(*rooms)
                continue
            is_wanted = self._is_sound(rooms) and self._is_in_time(name, rooms)
            if is_wanted and expected_in(rooms) and self._states[name][0] is not _State.DRAINING:
                is_wanted = await self._expected.tend(name, rooms)
            if is_wanted:
                await self._advance(rooms, vacant=self._states[name][0] in _READY)
                await self._nudge_late_nominees(name, rooms)
            else:
                await self.release(*rooms)

    def _is_sound(self, rooms: list[Room]) -> bool:
        """Return whether all its rooms were granted, and all its nominees are there and may take them."""
        mirror, size = self._mirror, rooms[0].held_for.among
        places = ((room, pod) for room in rooms for pod in nominees_of(mirror, room))
        if any(is_outgrown(room, pod, mirror.roster.gang_of(pod)) for room, pod in places):
            return False
        # Once one of a gang's rooms is open, all were granted, and its members are on their way.
        if size > 1 and not all(room.held_for.closed for room in rooms):
            return True
        for room in rooms:
            if not (room.verified or mirror.rooms.takers(room)):
                mirror.verify(room)
        present = sum(len(nominees_of(mirror, room)) for room in rooms) + len(expected_in(rooms))
        return present >= size and not any(room.conflict for room in rooms)

    def _is_in_time(self, name: str, rooms: list[Room]) -> bool:
        """Note the nomination's state, and return whether it may stay in that state any longer."""
        mirror, now = self._mirror, self._clock.monotonic()
        before = [claim.key for claim in in_the_way(mirror, rooms)]
        unbound = sum(not pod.node for room in rooms for pod in nominees_of(mirror, room))
        state = self._state_of(name, rooms, before, unbound)
        # A large gang takes long to bind, so each pod that comes or is bound starts the time anew.
        has_moved = self._unbound.get(name) != unbound and state is _State.VACANT
        if name not in self._states or self._states[name][0] is not state or has_moved:
            self._states[name], self._unbound[name] = (state, now), unbound
        ending = (mirror.pods[key] for key in before if key in mirror.roster.leaving)
        if any(pod.is_stuck(self._clock.wall()) for pod in ending):
            return False
        if now - self._states[name][1] < self._patience(name, state, rooms):
            return True
        if state is not _State.UNEVICTED:
            for room in rooms:
                for pod in nominees_of(mirror, room):
                    self._shunned[pod.key] = self.shunned_by(pod) | {room.node}, now + _SHUNNED_SECONDS
                    if state is _State.VACANT and mirror.roster.gang_of(pod):
                        self.untaken.fail(pod.key, state.value)
        return False

    def _state_of(self, name: str, rooms: list[Room], before: list[str], unbound: int) -> _State:
        mirror = self._mirror
        if any(key in mirror.pods and key not in mirror.roster.leaving for key in before):
            return _State.DRAINING if rooms[0].kind is RoomKind.DRAIN else _State.UNEVICTED
        if before:
            return _State.LEAVING
        if unbound or not expected_in(rooms):
            return _State.VACANT
        has_members = not mirror.roster.members(name) <= mirror.roster.leaving
        return _State.EXPECTING if has_members else _State.DESERTED

    def _patience(self, name: str, state: _State, rooms: list[Room]) -> float:
        """Return for how many seconds the nomination may stay in this state."""
        places = ((pod, room.node) for room in rooms for pod in nominees_of(self._mirror, room))
        if state is _State.VACANT and any(starmap(self._is_provisioning, places)):
            self._provisioned.add(name)
        return _PROVISIONING_SECONDS if state is _State.VACANT and name in self._provisioned else state.value

    async def _advance(self, rooms: list[Room], *, vacant: bool) -> None:
        if all(room.held_for.closed for room in rooms):
            if vacant:
                last = max(rooms, key=lambda room: bool(expected_in([room])))
                opening = {"spec": {"heldFor": {"closed": False}}}
                await self._client.patch(claims.allocation_path(last.key), opening)
            return
        # Deleting rooms would slow the binds that are still under way.
        if not all(pod.node for room in rooms for pod in nominees_of(self._mirror, room)):
            return
        used = [room for room in rooms if not expected_in([room])]
        # The open room goes last, since the others are open only while it is there.
        await self.release(*(room for room in used if room.held_for.closed or len(used) == len(rooms)))

    async def _nudge_late_nominees(self, name: str, rooms: list[Room]) -> None:
        """Have kube-scheduler try again those that have not come for their vacant room.

        The extender nudges only pods that reached it. One that a node filter refused never did, and
        kube-scheduler does not retry it when the pod whose anti-affinity kept it out has gone.
        """
        state, since = self._states[name]
        if state is not _State.VACANT or self._clock.monotonic() - since < _LATE_SECONDS:
            return
        nudged = self._nudged.setdefault(name, set())
        is_open = not all(room.held_for.closed for room in rooms)
        nominees = (pod for room in rooms if is_open for pod in nominees_of(self._mirror, room))
        late = [
            pod for pod in nominees if not (pod.node or pod.key in nudged or pod.key in self._mirror.claims)
        ]
        for pod in late[:_NUDGES_A_ROUND]:
            nudged.add(pod.key)
            await claims.nudge(self._client, pod)

    async def release(self, *rooms: Claim) -> None:
        await for_each(rooms, lambda room: claims.release(self._client, room.key, room.uid))
