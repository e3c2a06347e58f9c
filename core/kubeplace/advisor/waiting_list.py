"""The queue as people see it: each workload's position, tenant, size, reason and expected start."""

from collections.abc import Hashable, Mapping
from datetime import datetime

from kubeplace.advisor.answers import QueuedWorkload
from kubeplace.advisor.explain import in_brief
from kubeplace.advisor.gangs import GangAnswers, progress_in
from kubeplace.advisor.held_room import held_for
from kubeplace.advisor.positions import queued, tenant_of
from kubeplace.advisor.run_times import run_time_of
from kubeplace.cluster.clock import stamp
from kubeplace.placement.amounts import ONE, Amount, Exact
from kubeplace.placement.errors import InputError
from kubeplace.placement.measure import CARD_KINDS
from kubeplace.placement.names import GPU_MEMORY, PGPU
from kubeplace.policy.interfaces import Shape
from kubeplace.scheduling.expected import with_expected
from kubeplace.scheduling.members import Member, NodePool
from kubeplace.scheduling.queue import PendingWorkload
from kubeplace.scheduling.snapshot import Snapshot


class WaitingList:
    """`starts` is the result of `forecast`."""

    def __init__(self, world: Snapshot, starts: Mapping[str, datetime]) -> None:
        self._world, self._starts, self._gangs = world, starts, GangAnswers(world)
        self._pool = NodePool(world.mirror, world.names, world.rules)
        self._cards: dict[Shape, Exact] = {}
        self._reasons: dict[Hashable, str] = {}

    def rows(self, namespace: str | None = None, window: slice = slice(None)) -> list[QueuedWorkload]:
        """Return the workloads of one namespace, or all that the viewer sees.

        Positions are those in the whole queue. `window` chooses the only rows that are worked out.
        """
        listed = [
            (position, workload)
            for position, workload in enumerate(queued(self._world), start=1)
            if namespace in (None, workload.first.namespace) and self._world.sees(workload.first.namespace)
        ]
        return [self._row(position, workload) for position, workload in listed[window]]

    def _row(self, position: int, workload: PendingWorkload) -> QueuedWorkload:
        starts = [self._starts[pod.key] for pod in workload.pods if pod.key in self._starts]
        row: QueuedWorkload = {
            "position": position,
            "namespace": workload.first.namespace,
            "name": workload.gang.name if workload.gang else workload.first.name,
            "tenant": tenant_of(self._world, workload),
            "pods": len(workload.pods),
            "cards": self._size(workload),
            "reason": self._reason(workload),
            "startsBy": stamp(min(starts)) if starts else None,
            "runTime": run_time_of(self._world.mirror, workload.pods),
        }
        held = held_for(self._world, workload.first)
        if held:
            row["heldRoom"] = held
        return row

    def _reason(self, workload: PendingWorkload) -> str:
        pod = workload.first
        alike = pod.key if self._world.mirror.rooms.held_for(pod) else workload.equivalence_key
        question = self._world.viewer, alike
        if question not in self._reasons:
            self._reasons[question] = in_brief(self._world, self._world.pods[pod.key], self._gangs)["why"]
        return self._reasons[question]

    def _size(self, workload: PendingWorkload) -> float | None:
        """Return its cards, with those of the members to come; or None if its request cannot be read."""
        world = self._world
        try:
            members = [world.member(world.pods[pod.key]) for pod in workload.pods]
            if workload.gang:
                members = with_expected(world.mirror, progress_in(world.mirror, workload.name), members)
        except InputError:
            return None
        return round(float(sum(map(self._cards_of, members)) / ONE), 3)

    def _cards_of(self, member: Member) -> Exact:
        """Count as quotas do, so that a slice or an amount of memory is its part of a card."""
        shape = member.case.shape
        if shape not in self._cards:
            charge = self._pool.least_charge(member)
            self._cards[shape] = sum(charge[kind, ""] for kind in CARD_KINDS) or _stated_cards(member)
        return self._cards[shape]


def _stated_cards(member: Member) -> Amount:
    """Return the cards of a pod that fits no node. Memory that no card has counts as a whole card."""
    classes = (
        {ask.resource_class for ask in group.asks if ask} for group in member.case.shape.request.groups
    )
    return member.cards + ONE * sum(GPU_MEMORY in own and PGPU not in own for own in classes)
