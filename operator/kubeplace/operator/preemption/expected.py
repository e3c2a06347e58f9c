"""Gives a gang's late members the room that was held for them, and limits how much is held and how long."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from kubeplace.api.resources import Nominee
from kubeplace.cluster import claims
from kubeplace.cluster.batches import for_each
from kubeplace.cluster.client import Client
from kubeplace.cluster.clock import Clock
from kubeplace.operator.preemption.back_off import BackOff
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.eviction_rules import nominees_of
from kubeplace.scheduling.expected import arrivals, expected_in, held_share
from kubeplace.scheduling.gang_progress import GangProgress, progress_of, waiting_members
from kubeplace.scheduling.rooms import case_without_metrics, fit_in
from kubeplace.state.claims import Room
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod

# After its room has expired, a gang waits for this part of the time that it was held, and at most this many.
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 6


@dataclass(frozen=True)
class HoldLimits:
    """For how long room is held for members that do not exist yet, and what share of it one tenant gets."""

    seconds: float = 600.0
    share: float = 0.5


class ExpectedMembers:
    def __init__(self, client: Client, mirror: Mirror, clock: Clock, limits: HoldLimits) -> None:
        self._client, self._mirror, self._clock, self._limits = client, mirror, clock, limits
        self._expired = BackOff(clock, _LONGEST_WAIT * limits.seconds)

    def until(self) -> int:
        return round(self._clock.wall() + self._limits.seconds)

    def why_not(self, progress: GangProgress) -> str:
        """Return why no room may be held for the gang's expected members now, or an empty text."""
        if not progress.expected:
            return ""
        first, name = progress.waiting[0], progress.gang.name
        if not progress.running and self._expired.waits(_lineage(first)):
            return (
                f"Its gang {name} backs off: room was held for {self._limits.seconds:g} s, "
                "and its controller did not create the other members"
            )
        if held_share(self._mirror, first.namespace) >= self._limits.share:
            return (
                f"Its gang {name} waits for others to start: its tenant holds {self._limits.share:.0%} "
                "of the cluster for members that do not exist yet"
            )
        return ""

    async def tend(self, name: str, rooms: list[Room]) -> bool:
        """Name the members that have come in their rooms. Return whether the rooms are still of use."""
        mirror = self._mirror
        members = [mirror.pods[key] for key in mirror.roster.members(name)]
        gang = mirror.roster.gang_of(members[0]) if members else None
        nominees = {pod.key: pod for room in rooms for pod in nominees_of(mirror, room)}
        waiting = waiting_members(mirror, name)
        unnamed = [pod for pod in waiting if pod.key not in nominees]
        come = arrivals(mirror, rooms, unnamed)
        if come:
            return await self._name(come)
        if self._clock.wall() >= (rooms[0].held_for.until or 0):
            if members:
                self._expired.fail(_lineage(members[0]), _FIRST_WAIT * self._limits.seconds)
            return False
        if gang is None:
            return True
        progress = progress_of(mirror, name, gang, waiting)
        if unnamed:
            # A member that has been replaced needs a place too, and then the whole gang is placed anew.
            return progress.need <= len(waiting) - len(unnamed) + len(expected_in(rooms))
        return bool(waiting) or len(progress.running) + progress.finished < progress.gang.size

    async def _name(self, come: list[tuple[LivePod, Room, Nominee]]) -> bool:
        """Return False if one of the pods does not fit its place, as when a webhook has made it larger."""
        mirror, uids = self._mirror, defaultdict[str, dict[str, str]](dict)
        for pod, room, nominee in come:
            try:
                if fit_in(mirror, room, pod.key, case_without_metrics(mirror, pod)) is None:
                    return False
            except InputError:
                return False
            uids[room.uid][nominee.uid] = pod.uid
        renamed = [(mirror.rooms.by_uid[uid], own) for uid, own in uids.items()]
        await for_each(renamed, lambda one: claims.name_nominees(self._client, *one))
        return True


def _lineage(pod: LivePod) -> Hashable:
    """Return a value that is the same for a gang and for those that its owner starts in its place."""
    named = pod.standing.membership
    return (pod.namespace, named.kind, named.owner, named.group) if named else pod.key
