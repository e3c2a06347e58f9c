"""The waiting pods that the present nodes have no room for."""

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
from kubeplace.scheduling.queue import PendingWorkload, in_order
from kubeplace.state.claims import RoomKind
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod

_MAX_PODS = 2000
# With so many empty nodes of a template that refuse a pod, it gets no more. A single one may just be faulty.
_IN_VAIN = 2


class Party(NamedTuple):
    """A pending workload with its pods' manifests, and the templates that its volumes rule out."""

    applicants: list[Member]
    domain: str
    barred: set[str]


class UnschedulablePods:
    """Finds the pods for which new nodes are wanted. `own_namespace` is that of the placeholder pods."""

    def __init__(self, mirror: Mirror, dossiers: Lookups, scheduler: str, own_namespace: str) -> None:
        self._mirror, self._lookups, self._scheduler = mirror, dossiers, scheduler
        self._system = "kube-system", own_namespace

    def is_known(self, node: str) -> bool:
        tree = self._mirror.ledger.tree_of_node(node)
        profiles = tree.state.layout.profiles if tree and node in self._lookups.nodes else []
        return (
            any(CARD_CLASSES & one.cells.keys() for one in profiles)
            and UNDELIVERABLE not in profiles[0].traits
        )

    async def waiting(self, templates: Mapping[str, TemplateSpec]) -> list[Party]:
        """Return the pods and the complete gangs that want room, in the order of the queue."""
        mirror, parties = self._mirror, []
        pods = islice(
            filter(self._needs_room, map(mirror.pods.__getitem__, mirror.roster.unbound)), _MAX_PODS
        )
        models = {name: template.node("new") for name, template in templates.items()}
        for workload in in_order(mirror, pods):
            with suppress(InputError):
                if await self._is_complete(workload):
                    members = [(await self._lookups.applicant(pod))[0] for pod in workload.pods]
                    barred = set[str]()
                    for member in members:
                        reached, _ = await self._lookups.within_reach(member.manifest, models)
                        barred.update(compress(models, ~reached))
                    parties.append(Party(members, workload.domain, barred))
        return parties

    async def _is_complete(self, workload: PendingWorkload) -> bool:
        gang = workload.gang
        if gang is None or gang.error:
            return gang is None
        size = await self._lookups.size_of(workload.first.namespace, gang)
        return len(self._mirror.roster.members(workload.name)) >= size

    def _needs_room(self, pod: LivePod) -> bool:
        """Return whether it wants cards and has no room. A drain may take longer than a new node."""
        if not (pod.refused and pod.asks_for(self._scheduler)) or pod.standing.gated or pod.standing.leaving:
            return False
        needs = pod.needs.whole()
        if not (needs.cards.containers or needs.containers or needs.flavor):
            return False
        rooms = self._mirror.rooms
        nominations = (
            room for room in rooms.in_namespace(pod.namespace) if pod in nominees_of(self._mirror, room)
        )
        return all(room.kind is RoomKind.DRAIN for room in (*nominations, *rooms.held_for(pod)))

    def units(
        self, waiting: list[Party], templates: Mapping[str, TemplateSpec], rules: NodeFilters
    ) -> list[Unit]:
        mirror, units = self._mirror, []
        placer = WorkloadPlacer(mirror, list(self._lookups.nodes), rules, Budgets())
        empty = {name: self._empty(template) for name, template in templates.items()}

        def unplaced(applicants: list[Member], among: Mask) -> list[Member]:
            narrowed = [one._replace(allowed=one.allowed & among) for one in applicants]
            grant = placer.grant(narrowed, 0, Means.FREE) if narrowed else None
            return [one for one in applicants if not (grant and one.pod.key in grant.places)]

        def current(party: Party) -> list[Member]:
            unbound = mirror.roster.unbound
            return [
                one for one in party.applicants if one.pod.key in unbound and one.pod.key not in mirror.claims
            ]

        free = [one for party in waiting if not party.domain for one in current(party)]
        loose = {one.pod.key for one in unplaced(free, np.ones(len(self._lookups.nodes), np.bool_))}
        for party in waiting:
            rest = current(party)
            if not party.domain:
                rest = [one for one in rest if one.pod.key in loose]
            elif rest and placer.grant(rest, len(rest), Means.FREE, party.domain):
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
        """Return its nodes that are in service and hold nothing but what every node has."""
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
                for name, node in self._lookups.nodes.items()
            ],
            np.bool_,
        )
