"""Looks after the rooms that the arbiter has claimed. They hold all its state, so a restart loses nothing."""

import math
from collections import defaultdict

from kubeplace.api.resources import HeldFor
from kubeplace.cluster import claims
from kubeplace.cluster.client import Client
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.scheduling.eviction_rules import nominees_of
from kubeplace.state.claims import Claim
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod, claim_key

# How long a nomination may stay in each state.
_SECONDS = {
    # Its evictions were never made, or our watch has yet to show them.
    "unevicted": 5.0,
    "leaving": math.inf,
    "patient": 3600.0,
    # kube-scheduler refuses the node, for a rule that we cannot see.
    "vacant": 30.0,
}
_SHUNNED_SECONDS = 600.0
# A pod that is still there this long after its grace period is stuck.
_OVERDUE_SECONDS = 120


class Nominations:
    def __init__(self, client: Client, mirror: Mirror, clock: Clock = SYSTEM_CLOCK) -> None:
        self._client, self._mirror, self._clock = client, mirror, clock
        # By a nomination's name: its state, and since when.
        self._states: dict[str, tuple[str, float]] = {}
        # By a pod's key: the nodes on which it did not take its room, and until when that counts.
        self._shunned: dict[str, tuple[set[str], float]] = {}

    def shunned_by(self, pod: LivePod) -> set[str]:
        return self._shunned.get(pod.key, (set(), 0))[0]

    def names(self) -> dict[str, list[tuple[Claim, HeldFor]]]:
        found = defaultdict[str, list[tuple[Claim, HeldFor]]](list)
        for room in self._mirror.rooms.by_uid.values():
            if room.held_for and room.held_for.nominees:
                found[claim_key(room.key.partition("/")[0], room.consumer)].append((room, room.held_for))
        return found

    def clearing(self) -> list[str]:
        return [name for name, (state, _) in self._states.items() if state == "leaving"]

    async def tend(self) -> None:
        found, now = self.names(), self._clock.monotonic()
        self._states = {name: state for name, state in self._states.items() if name in found}
        self._shunned = {key: entry for key, entry in self._shunned.items() if entry[1] > now}
        for name, rooms in found.items():
            if self._is_sound(rooms) and self._is_in_time(name, rooms):
                await self._advance(rooms, vacant=self._states[name][0] == "vacant")
            else:
                await self.release(*(room for room, _ in rooms))

    def _is_sound(self, rooms: list[tuple[Claim, HeldFor]]) -> bool:
        """Once one of a gang's rooms is open, all were granted, and its members are on their way."""
        mirror = self._mirror
        if rooms[0][1].among > 1 and self._has_begun(rooms):
            return True
        for room, _ in rooms:
            if not (room.verified or mirror.rooms.takers(room)):
                mirror.verify(room)
        present = sum(len(nominees_of(mirror, room)) for room, _ in rooms)
        return present >= rooms[0][1].among and not any(room.conflict for room, _ in rooms)

    def _has_begun(self, rooms: list[tuple[Claim, HeldFor]]) -> bool:
        return not all(terms.closed for _, terms in rooms)

    def _is_in_time(self, name: str, rooms: list[tuple[Claim, HeldFor]]) -> bool:
        mirror, now = self._mirror, self._clock.monotonic()
        before = [key for _, terms in rooms for key in terms.after if key in mirror.claims]
        staying = any(key in mirror.pods and key not in mirror.roster.leaving for key in before)
        state = (
            ("patient" if rooms[0][1].patient else "unevicted")
            if staying
            else "leaving"
            if before
            else "vacant"
        )
        if self._states.get(name, ("", 0))[0] != state:
            self._states[name] = state, now
        ending = (mirror.pods[key] for key in before if key in mirror.roster.leaving)
        if any(self._clock.wall() - pod.deadline > _OVERDUE_SECONDS for pod in ending):
            return False
        if now - self._states[name][1] < _SECONDS[state]:
            return state != "patient" or bool(mirror.hosts.quotas)
        for room, _ in rooms if state != "unevicted" else ():
            for pod in nominees_of(mirror, room):
                self._shunned[pod.key] = (
                    self.shunned_by(pod) | {room.holding.node or ""},
                    now + _SHUNNED_SECONDS,
                )
        return False

    async def _advance(self, rooms: list[tuple[Claim, HeldFor]], *, vacant: bool) -> None:
        """No room goes while another is closed, or a restart could not tell that they had begun to open."""
        closed = [room for room, terms in rooms if terms.closed]
        for room in closed if vacant else ():
            await self._client.patch(
                claims.allocation_path(room.key), {"spec": {"heldFor": {"closed": False}}}
            )
        if not closed:
            await self.release(
                *(room for room, _ in rooms if all(pod.node for pod in nominees_of(self._mirror, room)))
            )

    async def release(self, *rooms: Claim) -> None:
        for room in rooms:
            await claims.release(self._client, room.key, room.uid)
