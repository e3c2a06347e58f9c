"""Looks after the rooms that the preemptor has claimed. They are all its state, which a restart keeps."""

import math
from collections import defaultdict
from collections.abc import Callable
from enum import Enum
from itertools import starmap

from cachetools import TTLCache

from kubeplace.api.resources import HeldFor
from kubeplace.cluster import claims
from kubeplace.cluster.client import Client
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.scheduling.eviction_rules import nominees_of
from kubeplace.state.claims import Claim, Room, RoomKind
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod


class _State(Enum):
    """The states of a nomination. Each value is for how many seconds it may stay in that state."""

    # Its evictions were never made, or our watch has yet to show them.
    UNEVICTED = 5.0
    LEAVING = math.inf
    DRAINING = 3600.0
    # If its pods do not come, kube-scheduler refuses the node for a rule that we cannot see.
    VACANT = 30.0


_SHUNNED_SECONDS = 600.0
# kube-scheduler waits this long for a volume to be made, between its choice of a node and its bind.
_PROVISIONING_SECONDS = 600.0
_LATE_SECONDS = 3.0
_NUDGES_A_ROUND = 32
# A pod that is still there this long after its grace period is stuck.
_OVERDUE_SECONDS = 120


class Nominations:
    def __init__(
        self,
        client: Client,
        mirror: Mirror,
        clock: Clock = SYSTEM_CLOCK,
        is_provisioning: Callable[[LivePod, str], bool] = lambda pod, node: False,
    ) -> None:
        self._is_provisioning = is_provisioning
        self._client, self._mirror, self._clock = client, mirror, clock
        # By a nomination's name: its state, and since when.
        self._states: dict[str, tuple[_State, float]] = {}
        # By a nomination's name: the keys of the nominees that have been nudged.
        self._nudged: dict[str, set[str]] = {}
        # The nominations for whose pods a volume is being made, or has just been.
        self._provisioned: set[str] = set()
        # By a pod's key: the nodes on which it did not take its room.
        self._shunned = TTLCache[str, set[str]](math.inf, _SHUNNED_SECONDS, clock.monotonic)

    def shunned_by(self, pod: LivePod) -> set[str]:
        return self._shunned.get(pod.key, set())

    def names(self) -> dict[str, list[tuple[Claim, HeldFor]]]:
        """Return each nomination's rooms with their terms, by the name of its pod or gang."""
        return {name: [(room, room.held_for) for room in rooms] for name, rooms in self._by_name().items()}

    def _by_name(self) -> dict[str, list[Room]]:
        found = defaultdict[str, list[Room]](list)
        for room in self._mirror.rooms.nominations():
            found[room.owner].append(room)
        return found

    def clearing(self) -> list[str]:
        """Return the names of the nominations whose victims are terminating."""
        return [name for name, (state, _) in self._states.items() if state is _State.LEAVING]

    async def tend(self) -> None:
        """Open the rooms that have become vacant, and release those that are used, broken or overdue."""
        found = self._by_name()
        self._states = {name: state for name, state in self._states.items() if name in found}
        self._provisioned &= found.keys()
        self._nudged = {name: keys for name, keys in self._nudged.items() if name in found}
        for name, rooms in found.items():
            if self._is_sound(rooms) and self._is_in_time(name, rooms):
                await self._advance(rooms, vacant=self._states[name][0] is _State.VACANT)
                await self._nudge_late_nominees(name, rooms)
            else:
                await self.release(*rooms)

    def _is_sound(self, rooms: list[Room]) -> bool:
        """Return whether all its rooms were granted, and all its nominees are still there."""
        mirror, size = self._mirror, rooms[0].held_for.among
        # Once one of a gang's rooms is open, all were granted, and its members are on their way.
        if size > 1 and not all(room.held_for.closed for room in rooms):
            return True
        for room in rooms:
            if not (room.verified or mirror.rooms.takers(room)):
                mirror.verify(room)
        present = sum(len(nominees_of(mirror, room)) for room in rooms)
        return present >= size and not any(room.conflict for room in rooms)

    def _is_in_time(self, name: str, rooms: list[Room]) -> bool:
        """Note the nomination's state, and return whether it may stay in that state any longer."""
        mirror, now = self._mirror, self._clock.monotonic()
        before = [key for room in rooms for key in room.held_for.after if key in mirror.claims]
        state = _State.LEAVING if before else _State.VACANT
        if any(key in mirror.pods and key not in mirror.roster.leaving for key in before):
            state = _State.DRAINING if rooms[0].kind is RoomKind.DRAIN else _State.UNEVICTED
        if name not in self._states or self._states[name][0] is not state:
            self._states[name] = state, now
        ending = (mirror.pods[key] for key in before if key in mirror.roster.leaving)
        if any(self._clock.wall() - pod.deadline > _OVERDUE_SECONDS for pod in ending):
            return False
        if now - self._states[name][1] < self._patience(name, state, rooms):
            return state is not _State.DRAINING or bool(mirror.hosts.quotas)
        if state is not _State.UNEVICTED:
            for room in rooms:
                for pod in nominees_of(mirror, room):
                    self._shunned[pod.key] = self.shunned_by(pod) | {room.node}
        return False

    def _patience(self, name: str, state: _State, rooms: list[Room]) -> float:
        """Return for how many seconds the nomination may stay in this state."""
        places = ((pod, room.node) for room in rooms for pod in nominees_of(self._mirror, room))
        if state is _State.VACANT and any(starmap(self._is_provisioning, places)):
            self._provisioned.add(name)
        return _PROVISIONING_SECONDS if state is _State.VACANT and name in self._provisioned else state.value

    async def _advance(self, rooms: list[Room], *, vacant: bool) -> None:
        closed = [room for room in rooms if room.held_for.closed]
        # No room goes while another is closed, or a restart could not tell that they had begun to open.
        if not closed:
            await self.release(
                *(room for room in rooms if all(pod.node for pod in nominees_of(self._mirror, room)))
            )
        elif vacant:
            for room in closed:
                await self._client.patch(
                    claims.allocation_path(room.key), {"spec": {"heldFor": {"closed": False}}}
                )

    async def _nudge_late_nominees(self, name: str, rooms: list[Room]) -> None:
        """Have kube-scheduler try again those that have not come for their vacant room.

        The extender nudges only pods that reached it. One that a node filter refused never did, and
        kube-scheduler does not retry it when the pod whose anti-affinity kept it out has gone.
        """
        state, since = self._states[name]
        if state is not _State.VACANT or self._clock.monotonic() - since < _LATE_SECONDS:
            return
        nudged = self._nudged.setdefault(name, set())
        nominees = (
            pod for room in rooms if not room.held_for.closed for pod in nominees_of(self._mirror, room)
        )
        late = [
            pod for pod in nominees if not (pod.node or pod.key in nudged or pod.key in self._mirror.claims)
        ]
        for pod in late[:_NUDGES_A_ROUND]:
            nudged.add(pod.key)
            await claims.nudge(self._client, pod)

    async def release(self, *rooms: Claim) -> None:
        for room in rooms:
            await claims.release(self._client, room.key, room.uid)
