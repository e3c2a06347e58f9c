"""What a pending workload asks for, read from its pods' manifests and its controller."""

from typing import NamedTuple

import numpy as np

from kubeplace.cluster.batches import for_each
from kubeplace.operator.evictor import Evictor
from kubeplace.operator.lookups import Lookups
from kubeplace.operator.preemption.changes import Alarm
from kubeplace.operator.preemption.expected import ExpectedMembers
from kubeplace.operator.preemption.nominations import Nominations
from kubeplace.scheduling.expected import with_expected
from kubeplace.scheduling.gang_progress import GangProgress
from kubeplace.scheduling.gangs import Member
from kubeplace.scheduling.queue import PendingWorkload
from kubeplace.scheduling.rooms import take_room
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.workload.gangs import Gang


class Request(NamedTuple):
    members: list[Member]
    need: int
    # Whether all that decides where its members land is known.
    checkable: bool
    progress: GangProgress | None = None


class Requests:
    """It sets `hope` to the time at which an answer may change by itself."""

    def __init__(
        self,
        mirror: Mirror,
        lookups: Lookups,
        nominations: Nominations,
        expected: ExpectedMembers,
        evictor: Evictor,
        hope: Alarm,
    ) -> None:
        self._mirror, self._lookups, self._nominations = mirror, lookups, nominations
        self._expected, self._evictor, self._hope = expected, evictor, hope
        # By a gang's name, what it was last told.
        self._told: dict[str, str] = {}
        mirror.roster.watchers.append(lambda change: self._forget(change.gangs))

    def _forget(self, gangs: set[str]) -> None:
        roster = self._mirror.roster
        for name in gangs & self._told.keys():
            if not roster.has_waiting_members(name):
                del self._told[name]

    async def of(self, workload: PendingWorkload) -> Request | None:
        """Return None for a pod that a room is held for, or a gang that may not have one yet.

        Raises InputError.
        """
        if workload.gang:
            return await self._of_gang(workload, workload.gang)
        member, checkable = await self._member(workload.first)
        return None if take_room(self._mirror, member.pod, member.case) else Request([member], 1, checkable)

    async def _of_gang(self, workload: PendingWorkload, gang: Gang) -> Request | None:
        if self._mirror.roster.gang_of(workload.first) != gang:
            # Its owner has come or changed since the round began. The next round reads it anew.
            return None
        await self._lookups.size_of(workload.first.namespace, gang)
        progress = await self._lookups.progress(workload.name, gang, workload.pods)
        why_not = self._expected.why_not(progress)
        for moment in (self._lookups.doubtful_until, *self._expected.backs_off_until(workload.first)):
            self._hope.set(moment)
        if progress.missing:
            why_not = f"Waiting for {progress.missing} more of its gang {gang.name}"
        if why_not:
            await self.tell(workload, why_not)
            return None
        await self._lookups.prefetch(workload.pods)
        found = await for_each(workload.pods, self._member)
        members = with_expected(self._mirror, progress, [member for member, _ in found])
        unchecked = [member for member in members if self._lookups.static_rules.unchecked(member.manifest)]
        # Where our filters cannot tell, kube-scheduler's own must have passed the pod for some node.
        if not all(member.expected or member.pod.waits_for_gang for member in unchecked):
            return None
        checkable = not unchecked and all(known for _, known in found)
        return Request(members, progress.need, checkable, progress)

    async def _member(self, pod: LivePod) -> tuple[Member, bool]:
        """Return the pod as a member, and whether all that decides where it lands is known."""
        member, known = await self._lookups.applicant(pod)
        shunned = self._nominations.shunned_by(pod)
        if not shunned:
            return member, known
        self._hope.set(self._nominations.shuns_until(pod))
        usable = np.array([node not in shunned for node in self._lookups.nodes], np.bool_)
        return member._replace(allowed=member.allowed & usable), False

    def still_waits(self, pod: LivePod) -> bool:
        return pod.key in self._mirror.roster.unbound and pod.key not in self._mirror.claims

    async def tell(self, workload: PendingWorkload, message: str) -> None:
        """Tell a gang why it waits, unless that is what it was last told."""
        if workload.gang and self._told.get(workload.name) != message:
            self._told[workload.name] = message
            await self._evictor.tell(workload.first, "GangWaits", message)
