"""Room for one pod or a whole gang: what is free, what evictions would free, or what is worth waiting for."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from kubeplace.api.names import Json
from kubeplace.placement.names import PGPU
from kubeplace.policy.hosts import Occupant, Stage
from kubeplace.policy.interfaces import Mask
from kubeplace.policy.requested import requested_shape
from kubeplace.policy.server_groups import HOST, group_conflict
from kubeplace.scheduling.cycle import Question, fit_on, schedule
from kubeplace.scheduling.eviction_rules import gang_at_bind, patient_rooms_of, rank, yielding_rooms
from kubeplace.scheduling.minimiser import minimal_victims
from kubeplace.scheduling.node_filters import NodeFilters, required_terms
from kubeplace.scheduling.outcomes import Placed
from kubeplace.scheduling.preemption import Budgets, NodeCheck, Preemption
from kubeplace.state.catalogue import Case
from kubeplace.state.claims import Claim, Holding, Room
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.state.what_if import WhatIf

# Where evictions are needed, so many domains that can be cleared are compared.
_MAX_DOMAINS = 8
# A terminating pod whose grace period ends within this time counts as gone.
_SOON_SECONDS = 120


class Means(Enum):
    """How a workload may get its room: only from what is free, by evictions, or by letting a node drain."""

    FREE, EVICT, WAIT = range(3)


class Member(NamedTuple):
    """One pod of a workload. `allowed` are the nodes to try, and the node filters read its `manifest`."""

    pod: LivePod
    case: Case
    manifest: Json
    allowed: Mask


@dataclass
class Grant:
    """Where a workload's pods can go, and who must make way for them."""

    places: dict[str, Holding] = field(default_factory=dict)
    # The pods whose room it gets, each with the ground for its eviction, or none if it is only waited for.
    victims: dict[str, str] = field(default_factory=dict)
    # Lesser pods' nominations, which must make way.
    displaced: list[Claim] = field(default_factory=list)
    # The nodes on which a victim must leave for a node filter's sake, and not only for its room.
    unblocked: set[str] = field(default_factory=set)
    # The pods that its required pod affinity needs, and that nobody should evict before it is bound.
    anchors: set[str] = field(default_factory=set)

    @property
    def evicted(self) -> list[str]:
        return [key for key, ground in self.victims.items() if ground]


class WorkloadPlacer:
    """Finds room for workloads, and changes nothing.

    Masks are in the order of `nodes`. `anchors` are those of earlier grants, and are no victims.
    """

    def __init__(
        self,
        mirror: Mirror,
        nodes: Sequence[str],
        rules: NodeFilters,
        budgets: Budgets,
        now: Callable[[], float] = time.time,
        anchors: Collection[str] = (),
    ) -> None:
        self._anchors = anchors
        self._mirror, self._filters, self._budgets, self._now = mirror, rules, budgets, now
        self._nodes = np.array(nodes, object)
        self._rows = mirror.ledger.index.rows(nodes)

    def grant(self, applicants: Sequence[Member], need: int, means: Means, domain: str = "") -> Grant | None:
        """Return room for at least `need` of the pods, and for as many more as fit freely; or else None."""
        members, found = list(map(_as_requested, applicants)), []
        with self._mirror.what_if() as trial:
            trial.count_requests()
            for among in self._domains(members[0].pod, domain):
                grant = self._within(members, need, means, among)
                if grant:
                    found.append(grant)
                    if not grant.victims or len(found) >= _MAX_DOMAINS:
                        break
        return min(found, key=lambda grant: (len(grant.evicted), len(grant.victims)), default=None)

    def _domains(self, pod: LivePod, label: str) -> Iterator[Mask]:
        """Yield the domain in which its gang runs already, or else each one, the fullest first."""
        mirror, hosts = self._mirror, self._mirror.hosts
        if not label:
            yield np.ones(len(self._nodes), np.bool_)
            return

        def domain_of(node: str) -> str | None:
            return node if label == HOST else hosts.label(node, label)

        domains = np.array(list(map(domain_of, self._nodes)), object)
        members = (mirror.pods[key] for key in mirror.roster.gang_members(pod))
        homes = Counter(domain_of(one.node) for one in members if one.node and not one.standing.leaving)
        if homes:
            yield domains == homes.most_common(1)[0][0]
            return
        free = Counter[str]()
        for name, cards in zip(domains, hosts.amounts(PGPU)[0][self._rows].tolist(), strict=True):
            if name:
                free[name] += cards
        for name in sorted(free, key=lambda name: (free[name], name)):
            yield domains == name

    def _within(self, members: Sequence[Member], need: int, means: Means, among: Mask) -> Grant | None:
        """Place the members one after the other on these nodes, and then spare the victims that can stay."""
        mirror, first, grant = self._mirror, members[0].pod, Grant()
        own = patient_rooms_of(mirror, {member.pod.key for member in members})
        yielding = own + (yielding_rooms(mirror, first) if means is Means.EVICT else [])
        barred = self._barred(first, yielding)
        # The gang evicts with the rights of its weakest member, whom any other victim could evict in turn.
        weakest = max((member.pod for member in members), key=lambda pod: rank(mirror, pod)[:2])
        if means is not Means.FREE:
            grant.victims = dict.fromkeys(sorted((mirror.roster.leaving & mirror.claims.keys()) - barred), "")
        with mirror.what_if(self._filters) as trial:
            trial.remove(*(room.key for room in yielding), *grant.victims)
            for number, member in enumerate(members):
                lacking = need - len(grant.places)
                if lacking > len(members) - number:
                    return None
                passing, blocked = self._open_to(member, among)
                holding = self._free(member, passing)
                # No node drains for a filter's sake, since any new pod could block it again.
                blocked &= means is Means.EVICT
                if holding is None and lacking > 0 and means is not Means.FREE:
                    eviction = Preemption(
                        mirror,
                        weakest,
                        member.case,
                        budgets=self._budgets,
                        gone=grant.victims,
                        evicted=grant.evicted,
                        barred=barred,
                        patient=means is Means.WAIT,
                        copies=len(members) - len(grant.places),
                        check=NodeCheck(self._filters, member.manifest, set(self._nodes[blocked])),
                    ).cheapest(self._nodes[passing | blocked].tolist())
                    if eviction:
                        holding = eviction.holding
                        grant.victims |= eviction.victims
                        grant.unblocked.update(self._nodes[blocked & (self._nodes == holding.node)])
                        trial.remove(*eviction.victims)
                if holding:
                    grant.places[member.pod.key] = holding
                    trial.place(member.pod.key, holding, member.case.pod, member.manifest)
            if len(grant.places) < need or not self._spare(trial, grant, members):
                return None
            grant.anchors = {key for member in members for key in self._anchors_of(member, grant)}
        used = {holding.node for holding in grant.places.values()}
        grant.displaced = [room for room in yielding if room.node in used or room in own]
        return grant

    def _barred(self, pod: LivePod, yielding: list[Room]) -> set[str]:
        """Return the pods whose room this one cannot have: its own gang, and those promised to others."""
        mirror, leaving = self._mirror, self._mirror.roster.leaving
        barred = {*mirror.roster.gang_members(pod), *self._anchors} - leaving
        for room in mirror.rooms.by_uid.values():
            if room not in yielding:
                inside = *mirror.rooms.takers(room), *mirror.rooms.lodgers(room)
                barred.update(room.held_for.after, (claim.key for claim in inside))
        # A pod that takes long to end, or is stuck, is neither free room nor worth evicting.
        return barred | {
            key for key in leaving if abs(mirror.pods[key].deadline - self._now()) > _SOON_SECONDS
        }

    def _open_to(self, member: Member, among: Mask) -> tuple[Mask, Mask]:
        """Return the nodes that pass the node filters, and those that might if some of their pods left."""
        nodes = among & member.allowed & (self._rows > 0)
        blocked = np.zeros(len(nodes), np.bool_)
        for rule, refused in self._filters.refusals(member.manifest):
            if rule.curable:
                blocked |= refused
            else:
                nodes &= ~refused
        case, positions = member.case, np.flatnonzero(nodes)
        for why, refused in case.placer.refusals(case.shape, self._rows[positions], case.pod):
            nodes[positions[refused]] &= why.curable
        return nodes & ~blocked, nodes & blocked

    def _free(self, member: Member, nodes: Mask) -> Holding | None:
        outcome = schedule(
            self._mirror, member.pod, self._rows[nodes], member.case, question=Question.FREE_ROOM
        )
        return outcome.holding if isinstance(outcome, Placed) else None

    def _spare(self, trial: WhatIf, grant: Grant, members: Sequence[Member]) -> bool:
        """Take the victims out of the grant that can stay after all. Return whether all its places hold."""
        mirror = self._mirror
        placed = [
            (member, grant.places[member.pod.key]) for member in members if member.pod.key in grant.places
        ]

        def pass_filters() -> bool:
            return all(self._passes_filters(*place) for place in placed)

        def nearby_fit(returned: Sequence[str]) -> bool:
            providers = {provider for key in returned for provider, _ in mirror.claims[key].holding.uses}
            nodes = {mirror.pods[key].node for key in returned}
            return not returned or all(
                self._still_fits(member, holding)
                for member, holding in placed
                if holding.node in nodes
                or any(provider in providers for provider, _ in holding.uses)
                or mirror.hosts.quotas.limits(member.pod.namespace)
            )

        if not grant.victims:
            return True
        units = self._units(grant.victims)
        needed = minimal_victims(trial, units, nearby_fit)
        # An affinity can reach across nodes. That is rare, and dear to check for each victim.
        if not pass_filters():
            needed = minimal_victims(trial, units, lambda unit: nearby_fit(unit) and pass_filters())
        grant.victims = {key: grant.victims[key] for key in needed or ()}
        return needed is not None

    def _anchors_of(self, member: Member, grant: Grant) -> Iterator[str]:
        """Yield the pods on the member's node without any one of which it could not land there."""
        holding = grant.places.get(member.pod.key)
        if holding is None or not required_terms(member.manifest, "podAffinity"):
            return
        for key in self._mirror.keys_on(holding.node or ""):
            if not self._passes_filters(member, holding, key):
                yield key

    def _units(self, victims: dict[str, str]) -> list[list[str]]:
        """Return the victims by gang: first those to evict, the highest priority first, and then the rest."""
        mirror, units = self._mirror, defaultdict[object, list[str]](list)
        gang_of: dict[str, str] = {}
        for key in sorted(victims, key=lambda key: (not victims[key], -mirror.pods[key].standing.priority)):
            if victims[key] and key not in gang_of:
                members = gang_at_bind(mirror, key)
                gang_of |= dict.fromkeys(members, members[0])
            units[(gang_of[key], "evicted") if victims[key] else key].append(key)
        return list(units.values())

    def _still_fits(self, member: Member, holding: Holding) -> bool:
        mirror, key, node = self._mirror, member.pod.key, holding.node or ""
        if mirror.ledger.conflict(holding.uses) or mirror.hosts.quotas.conflict(key):
            return False
        occupant = Occupant(node, Stage.RUNNING, member.case.pod.group, tuple(holding.cards))
        if group_conflict(mirror.hosts, key, occupant) or not self._passes_filters(member, holding):
            return False
        with mirror.without(key):
            return fit_on(mirror, member.case, node) is not None

    def _passes_filters(self, member: Member, holding: Holding, *gone: str) -> bool:
        with self._mirror.what_if(self._filters) as trial:
            trial.remove(member.pod.key, *gone)
            return self._filters.allows(member.manifest, holding.node or "")


def _as_requested(member: Member) -> Member:
    """Return the member with all that it requests, since kube-scheduler holds it to that."""
    requests = member.case.pod.hints.requests
    if not requests:
        return member
    return member._replace(case=replace(member.case, shape=requested_shape(member.case.shape, requests)))
