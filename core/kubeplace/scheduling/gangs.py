"""Room for one pod or a whole gang: what is free, what evictions would free, or what is worth waiting for."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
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
from kubeplace.scheduling.eviction_rules import gang_at_bind, patient_rooms_of, rank, yielding_rooms
from kubeplace.scheduling.node_filters import NodeFilters
from kubeplace.scheduling.preemption import Budgets, Preemption, fit_on, without
from kubeplace.state.catalogue import Case
from kubeplace.state.claims import Claim, Holding
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod, claim_key

# Where evictions are needed, so many domains that can be cleared are compared.
_MAX_DOMAINS = 8
_SOON_SECONDS = 120


class Means(Enum):
    FREE, EVICT, WAIT = range(3)


class Member(NamedTuple):
    """`allowed` are the nodes that its volumes reach. kube-scheduler's other rules come from the manifest."""

    pod: LivePod
    case: Case
    manifest: Json
    allowed: Mask


@dataclass
class Grant:
    places: dict[str, Holding] = field(default_factory=dict)
    # The pods whose room it gets, each with the ground for its eviction, or none if it is only waited for.
    victims: dict[str, str] = field(default_factory=dict)
    # Lesser pods' nominations, which must make way.
    displaced: list[Claim] = field(default_factory=list)

    @property
    def evicted(self) -> list[str]:
        return [key for key, ground in self.victims.items() if ground]


def _as_requested(one: Member) -> Member:
    """Return the applicant with all that it requests, since kube-scheduler holds it to that."""
    requests = one.case.pod.hints.requests
    return (
        one._replace(case=replace(one.case, shape=requested_shape(one.case.shape, requests)))
        if requests
        else one
    )


class WorkloadPlacer:
    """It tries things on the mirror, and leaves it as it was. Masks are in the order of `nodes`."""

    def __init__(self, mirror: Mirror, nodes: Sequence[str], rules: NodeFilters, budgets: Budgets) -> None:
        self._mirror, self._nodes, self._rules, self._budgets = (
            mirror,
            np.array(nodes, object),
            rules,
            budgets,
        )
        self._rows = mirror.ledger.index.rows(nodes)

    def grant(self, applicants: Sequence[Member], need: int, means: Means, domain: str = "") -> Grant | None:
        """For at least `need` of them, and for as many more as fit freely."""
        mirror = self._mirror
        reliefs = mirror.ledger.relief, mirror.hosts.relief
        found: list[Grant] = []
        applicants = list(map(_as_requested, applicants))
        with mirror.counting_requests():
            for among in self._domains(applicants[0].pod, domain):
                if one := self._within(applicants, need, means, among):
                    found.append(one)
                    if not one.victims or len(found) >= _MAX_DOMAINS:
                        break
        mirror.ledger.relief, mirror.hosts.relief = reliefs
        return min(found, key=lambda one: (len(one.evicted), len(one.victims)), default=None)

    def _domains(self, pod: LivePod, key: str) -> Iterator[Mask]:
        """Where its gang runs already; or else each, the one with the fewest free cards first."""
        mirror, hosts = self._mirror, self._mirror.hosts
        if not key:
            yield np.ones(len(self._nodes), np.bool_)
            return

        def value(node: str) -> str | None:
            return node if key == HOST else hosts.label(node, key)

        gang = mirror.roster.gang_of(pod)
        members = mirror.roster.members(claim_key(pod.namespace, gang.name)) if gang else ()
        homes = Counter(
            value(one.node) for k in members if (one := mirror.pods[k]).node and not one.standing.leaving
        )
        values, free = np.array(list(map(value, self._nodes)), object), Counter[str]()
        for name, cards in zip(values, hosts.amounts(PGPU)[0][self._rows].tolist(), strict=True):
            free.update({name: cards} if name else {})
        for name in (
            [homes.most_common(1)[0][0]] if homes else sorted(free, key=lambda name: (free[name], name))
        ):
            yield values == name

    def _within(self, applicants: Sequence[Member], need: int, means: Means, among: Mask) -> Grant | None:
        mirror, grant = self._mirror, Grant()
        own = patient_rooms_of(mirror, {one.pod.key for one in applicants})
        yielding = own + (yielding_rooms(mirror, applicants[0].pod) if means is Means.EVICT else [])
        barred = self._barred(applicants[0].pod, yielding)
        # Whom that member could not evict could evict it in turn.
        weakest = max((one.pod for one in applicants), key=lambda pod: rank(mirror, pod)[:2])
        # A pod that takes long to end, or is stuck, is neither free room nor worth evicting.
        slow = {
            key
            for key in mirror.roster.leaving
            if abs(mirror.pods[key].deadline - time.time()) > _SOON_SECONDS
        }
        barred |= slow
        leaving = (
            (mirror.roster.leaving & mirror.claims.keys()) - barred if means is not Means.FREE else set()
        )
        with ExitStack() as undo:
            away: dict[str, ExitStack] = {}

            def remove(victims: dict[str, str]) -> None:
                grant.victims |= victims
                for key in victims:
                    away[key] = undo.enter_context(ExitStack())
                    away[key].enter_context(mirror.without(key))

            undo.enter_context(without(mirror, (room.key for room in yielding)))
            remove(dict.fromkeys(sorted(leaving), ""))
            for number, one in enumerate(applicants):
                lacking = need - len(grant.places)
                if lacking > len(applicants) - number:
                    return None
                nodes = self._open_to(one, among)
                holding = self._free(one.case, nodes)
                if holding is None and lacking > 0 and means is not Means.FREE:
                    search = Preemption(
                        mirror,
                        weakest,
                        one.case,
                        budgets=self._budgets,
                        gone=grant.victims,
                        evicted=grant.evicted,
                        barred=barred,
                        patient=means is Means.WAIT,
                        copies=len(applicants) - len(grant.places),
                    )
                    if eviction := search.cheapest(self._nodes[nodes].tolist()):
                        holding = eviction.holding
                        remove(eviction.victims)
                if holding:
                    grant.places[one.pod.key] = holding
                    self._suppose(one, holding, undo)
            if len(grant.places) < need:
                return None
            self._spare(grant, away, applicants)
        used = {holding.node for holding in grant.places.values()}
        grant.displaced = [room for room in yielding if room.holding.node in used or room in own]
        return grant

    def _barred(self, pod: LivePod, yielding: list[Claim]) -> set[str]:
        """The pods whose room is promised to others, and its own gang."""
        mirror = self._mirror
        gang = mirror.roster.gang_of(pod)
        barred = (
            mirror.roster.members(claim_key(pod.namespace, gang.name)) - mirror.roster.leaving
            if gang
            else set()
        )
        for room in mirror.rooms.by_uid.values():
            if room.held_for and room not in yielding:
                barred.update(room.held_for.after)
                barred.update(
                    claim.key for claim in (*mirror.rooms.takers(room), *mirror.rooms.lodgers(room))
                )
        return barred

    def _open_to(self, one: Member, among: Mask) -> Mask:
        nodes = among & one.allowed & (self._rows > 0)
        for _, refused in self._rules.refusals(one.manifest):
            nodes &= ~refused
        positions = np.flatnonzero(nodes)
        for why, refused in one.case.placer.refusals(one.case.shape, self._rows[positions], one.case.pod):
            nodes[positions[refused]] &= why.curable
        return nodes

    def _free(self, case: Case, nodes: Mask) -> Holding | None:
        best = case.placer.decide(case.shape, self._rows[nodes], case.pod).best
        return None if best is None else fit_on(self._mirror, case, self._nodes[nodes][best])

    def _suppose(self, one: Member, holding: Holding, undo: ExitStack) -> None:
        self._mirror.suppose(one.pod.key, holding, one.case.pod)
        self._rules.put(one.pod.key, one.manifest, holding.node)
        undo.callback(self._mirror.suppose, one.pod.key, None)
        undo.callback(self._rules.put, one.pod.key, {}, None)

    def _spare(self, grant: Grant, away: dict[str, ExitStack], applicants: Sequence[Member]) -> None:
        """Gives back each victim, or each gang of them, that the places leave room for after all."""
        mirror, units = self._mirror, defaultdict[object, list[str]](list)
        first_of: dict[str, str] = {}
        for key in sorted(
            grant.victims, key=lambda key: (not grant.victims[key], -mirror.pods[key].standing.priority)
        ):
            if grant.victims[key] and key not in first_of:
                members = gang_at_bind(mirror, key)
                first_of |= dict.fromkeys(members, members[0])
            units[(first_of[key], "evicted") if grant.victims[key] else key].append(key)
        cases = {one.pod.key: one.case for one in applicants}

        def collides(key: str, holding: Holding) -> bool:
            occupant = Occupant(holding.node or "", Stage.RUNNING, cases[key].pod.group, tuple(holding.cards))
            if mirror.ledger.conflict(holding.uses) or mirror.hosts.quotas.conflict(key):
                return True
            with mirror.without(key):
                crowded = fit_on(mirror, cases[key], holding.node or "") is None
            return crowded or bool(group_conflict(mirror.hosts, key, occupant))

        for unit in units.values():
            for key in unit:
                away[key].close()
            touched = {provider for key in unit for provider, _ in mirror.claims[key].holding.uses}
            near = (
                (key, holding)
                for key, holding in grant.places.items()
                if any(provider in touched for provider, _ in holding.uses)
                or holding.node in {mirror.pods[member].node for member in unit}
                or mirror.hosts.quotas.limits(mirror.pods[key].namespace)
            )
            if any(collides(*place) for place in near):
                for key in unit:
                    away[key].enter_context(mirror.without(key))
            else:
                for key in unit:
                    del grant.victims[key]
