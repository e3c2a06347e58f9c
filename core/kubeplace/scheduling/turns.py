"""Dominant resource fairness: a pod leaves alone the room that a waiting pod of a better rank could use now.

kube-scheduler tries pods in an order of its own, so ours can only be kept by making the others wait.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from kubeplace.placement.errors import InputError
from kubeplace.placement.index import Indexes
from kubeplace.placement.keys import namespace_of
from kubeplace.placement.plan import Candidate
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.allowances import Allowances
from kubeplace.scheduling.eviction_rules import Rank, rank_of
from kubeplace.state.catalogue import Case
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import equivalence_key
from kubeplace.workload.needs import Needs

# A pod that fits, and that kube-scheduler has not tried for this long, holds nobody up.
_TURN_SECONDS = 10.0


@dataclass
class _EquivalenceClass:
    """Waiting pods that ask for the same, have the same rank, and were offered the same nodes."""

    namespace: str
    needs: Needs
    priority: int
    # The rows that kube-scheduler offered them, for as long as the index has this roster.
    offered: Indexes
    roster: int
    keys: set[str] = field(default_factory=set)
    # The state of the mirror in which they were last found to fit nowhere.
    unfit_at: object = None
    fitting_since: float | None = None
    looked: float = 0


class Turns:
    """The pods that were refused, whose turn others must respect. It is empty unless there are quotas."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self.allowances = mirror, Allowances()
        self._groups: dict[Hashable, _EquivalenceClass] = {}
        self._group_of: dict[str, Hashable] = {}

    def join(self, key: str, needs: Needs, priority: int, offered: Indexes) -> None:
        self.leave(key)
        if self._applies(needs):
            namespace, roster = namespace_of(key), self._mirror.ledger.index.roster
            name = equivalence_key(namespace, needs, priority), roster, hash(np.sort(offered).tobytes())
            self._group_of[key] = name
            group = self._groups.setdefault(
                name, _EquivalenceClass(namespace, needs, priority, offered, roster)
            )
            group.keys.add(key)

    def leave(self, key: str) -> None:
        if (name := self._group_of.pop(key, None)) is not None:
            group = self._groups[name]
            group.keys.remove(key)
            group.fitting_since = None
            if not group.keys:
                del self._groups[name]

    def in_turn(self, case: Case, priority: int, now: float) -> Case:
        """Return the case with the nodes that it must leave to those ahead, until they have drawn level."""
        if not (self._groups and self._applies(case.needs)):
            return case
        quotas, index = self._mirror.hosts.quotas, self._mirror.ledger.index
        taken, first = np.zeros(len(index.slot_of_row), np.bool_), ""
        own, stamp = rank_of(quotas, case.pod.namespace, priority, case.pod.hints.bid), self._stamp()
        for group in self._groups.values():
            if group.unfit_at == stamp or group.roster != index.roster:
                continue
            theirs = rank_of(quotas, group.namespace, group.priority, group.needs.hints.bid)
            if theirs >= own or (group.needs.elaborate and self.allowances.is_spent(group.namespace)):
                continue
            with self.allowances.charging(group.namespace, group.needs):
                rows = self._wanted_by(group, taken, theirs, own, case.pod.namespace, now)
            if len(rows):
                taken[rows], first = True, first or quotas.tenant(group.namespace).name
        yields = frozenset(np.flatnonzero(taken).tolist()), first
        return replace(case, pod=replace(case.pod, yields=yields)) if first else case

    def _applies(self, needs: Needs) -> bool:
        hosts = self._mirror.hosts
        return bool(hosts.quotas) and not (hosts.kueue and needs.hints.queued)

    def _stamp(self) -> object:
        return self._mirror.ledger.relief, self._mirror.hosts.relief, self._mirror.catalogue.version

    def _wanted_by(
        self, group: _EquivalenceClass, taken: Mask, theirs: Rank, own: Rank, namespace: str, now: float
    ) -> Indexes:
        """Return the rows that these pods would use now, apart from those that are `taken` already.

        `own` is the rank of the pod that would yield to them, and `namespace` is that pod's.
        """
        mirror, quotas, none = self._mirror, self._mirror.hosts.quotas, group.offered[:0]
        try:
            case = mirror.catalogue.case(group.namespace, "", group.needs)
        except InputError:
            return none
        decision = case.placer.decide(case.shape, group.offered, case.pod)
        if decision.best is None:
            group.unfit_at, group.fitting_since = self._stamp(), None
            return none
        # Nothing is known of the time in which nobody asked.
        if group.fitting_since is None or now - group.looked > _TURN_SECONDS / 2:
            group.fitting_since = now
        group.looked = now
        if now - group.fitting_since > _TURN_SECONDS:
            return none
        rows, count = group.offered[decision.passed[np.argsort(-decision.weights)]], len(group.keys)
        chosen = case.placer.choose(case.shape, mirror.hosts.names()[rows[0]], case.pod)
        if theirs.precedence == own.precedence and isinstance(chosen, Candidate):
            steps = quotas.steps_behind(group.namespace, namespace, quotas.charge(chosen.uses))
            count = int(min(count, steps))
        wanted: Indexes = rows[~taken[rows]][:count]
        return wanted
