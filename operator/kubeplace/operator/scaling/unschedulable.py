"""The waiting pods that the present nodes have no room for."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from kubeplace.api.node_templates import TemplateSpec
from kubeplace.operator.lookups import Lookups
from kubeplace.placement.errors import InputError
from kubeplace.placement.names import CARD_CLASSES, UNDELIVERABLE
from kubeplace.planning.demand import ONE_HOST, Unit
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.eviction_rules import nominees_of
from kubeplace.scheduling.gangs import Means, Member, WorkloadPlacer
from kubeplace.scheduling.node_filters import NodeFilters, barriers, labels_of
from kubeplace.scheduling.preemption import Budgets
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod, claim_key

_MAX_PODS = 2000
# With so many empty nodes of a template that refuse a pod, it gets no more. A single one may just be faulty.
_IN_VAIN = 2


class Party(NamedTuple):
    """A pod alone, or a gang that is all there. `barred` is as a Unit's."""

    applicants: list[Member]
    domain: str
    barred: set[str]


class UnschedulablePods:
    """`own_namespace` is the placeholders'."""

    def __init__(self, mirror: Mirror, dossiers: Lookups, scheduler: str, own_namespace: str) -> None:
        self._mirror, self._dossiers, self._scheduler = mirror, dossiers, scheduler
        self._system = "kube-system", own_namespace

    def is_known(self, node: str) -> bool:
        tree = self._mirror.ledger.tree_of_node(node)
        profiles = tree.state.layout.profiles if tree and node in self._dossiers.nodes else []
        return (
            any(CARD_CLASSES & one.cells.keys() for one in profiles)
            and UNDELIVERABLE not in profiles[0].traits
        )

    async def waiting(self, templates: Mapping[str, TemplateSpec]) -> list[Party]:
        mirror, groups = self._mirror, defaultdict[str, list[LivePod]](list)
        for pod in islice(
            filter(self._needs_room, map(mirror.pods.__getitem__, mirror.roster.unbound)), _MAX_PODS
        ):
            gang = mirror.roster.gang_of(pod)
            groups[claim_key(pod.namespace, gang.name) if gang else pod.key].append(pod)
        parties, models = [], {name: template.node("new") for name, template in templates.items()}
        for name, pods in groups.items():
            with suppress(InputError):
                gang = mirror.roster.gang_of(pods[0])
                if gang and (
                    gang.error
                    or len(mirror.roster.members(name))
                    < await self._dossiers.size_of(pods[0].namespace, gang)
                ):
                    continue
                party = Party(
                    [(await self._dossiers.applicant(pod))[0] for pod in pods],
                    gang.domain if gang else "",
                    set(),
                )
                for one in party.applicants:
                    reached, _ = await self._dossiers.within_reach(one.manifest, models)
                    party.barred.update(compress(models, ~reached))
                parties.append(party)
        return parties

    def _needs_room(self, pod: LivePod) -> bool:
        """A node that drains for it may take longer than a new one."""
        if not (pod.refused and pod.asks_for(self._scheduler)) or pod.standing.gated or pod.standing.leaving:
            return False
        needs = pod.needs.whole()
        if not (needs.cards.containers or needs.containers or needs.flavor):
            return False
        rooms = self._mirror.rooms
        nominations = (
            room for room in rooms.in_namespace(pod.namespace) if pod in nominees_of(self._mirror, room)
        )
        return all(room.held_for and room.held_for.patient for room in (*nominations, *rooms.held_for(pod)))

    def units(
        self, waiting: list[Party], templates: Mapping[str, TemplateSpec], rules: NodeFilters
    ) -> list[Unit]:
        mirror, units = self._mirror, []
        granting = WorkloadPlacer(mirror, list(self._dossiers.nodes), rules, Budgets())
        empty = {name: self._empty(template) for name, template in templates.items()}

        def unplaced(applicants: list[Member], among: Mask) -> list[Member]:
            narrowed = [one._replace(allowed=one.allowed & among) for one in applicants]
            grant = granting.grant(narrowed, 0, Means.FREE) if narrowed else None
            return [one for one in applicants if not (grant and one.pod.key in grant.places)]

        def current(party: Party) -> list[Member]:
            unbound = mirror.roster.unbound
            return [
                one for one in party.applicants if one.pod.key in unbound and one.pod.key not in mirror.claims
            ]

        free = [one for party in waiting if not party.domain for one in current(party)]
        loose = {one.pod.key for one in unplaced(free, np.ones(len(self._dossiers.nodes), np.bool_))}
        for party in waiting:
            rest = current(party)
            if not party.domain:
                rest = [one for one in rest if one.pod.key in loose]
            elif rest and granting.grant(rest, len(rest), Means.FREE, party.domain):
                continue
            elif party.domain not in ONE_HOST:
                # The nodes that have come for it so far count.
                rest = unplaced(rest, np.any(list(empty.values()), axis=0))
            if rest:
                in_vain = {
                    name
                    for name, nodes in empty.items()
                    if nodes.sum() >= _IN_VAIN
                    and (party.domain in ONE_HOST or any(unplaced([one], nodes) for one in rest))
                }
                queued = mirror.roster.is_queued(rest[0].pod)
                units.append(
                    Unit([one.manifest for one in rest], party.domain, queued, party.barred, in_vain)
                )
        return units

    def _empty(self, template: TemplateSpec) -> Mask:
        """Its nodes that are in service and hold nothing but what every node has."""
        mirror, taints = self._mirror, {taint.key for taint in template.taints}

        def is_fixture(key: str) -> bool:
            pod = mirror.pods.get(key)
            return pod is not None and (pod.standing.rooted or pod.namespace in self._system)

        return np.array(
            [
                template.node_selector.items() <= labels_of(node).items()
                and not (node.get("spec") or {}).get("unschedulable")
                and all(taint["key"] in taints for taint in barriers(node))
                and self.is_known(name)
                and all(map(is_fixture, mirror.keys_on(name)))
                for name, node in self._dossiers.nodes.items()
            ],
            np.bool_,
        )
