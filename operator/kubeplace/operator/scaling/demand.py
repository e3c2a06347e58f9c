"""Asks autoscalers for the nodes that waiting pods need."""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import suppress

import msgspec
from msgspec import Raw

from kubeplace.api.holdings import LivePod, claim_key
from kubeplace.api.mirror import Mirror
from kubeplace.api.names import MAX_LABEL, Json, derived
from kubeplace.api.node_templates import TemplateSpec
from kubeplace.api.schema import read_spec
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.watch import Watch
from kubeplace.operator.conditions import Condition, stamped, write_status
from kubeplace.operator.dossiers import Dossiers
from kubeplace.operator.nodes import NodeSync
from kubeplace.operator.scaling.keeping import Keeping
from kubeplace.operator.scaling.placeholders import Placeholders, PlaceholderSettings
from kubeplace.placement.errors import InputError
from kubeplace.placement.names import CARD_CLASSES, UNDELIVERABLE
from kubeplace.planning.demand import demand
from kubeplace.planning.sharing.grants import Applicant, Granting, Means
from kubeplace.planning.sharing.precedence import nominees_of
from kubeplace.planning.sharing.preemption import Budgets

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1.0
_LOOK_AGAIN_SECONDS = 30.0
_MAX_PODS = 2000
_STEERING = {
    "PlacementPolicy": "placementpolicies",
    "Flavor": "flavors",
    "ServerGroup": "servergroups",
    "Aggregate": "aggregates",
    "NodeRule": "noderules",
    "Namespace": "namespaces",
}


class Scaling:
    def __init__(
        self, client: Client, mirror: Mirror, nodes: NodeSync, scheduler: str, settings: PlaceholderSettings
    ) -> None:
        self._client, self._mirror, self._nodes, self._scheduler = client, mirror, nodes, scheduler
        self._dossiers, self._placeholders = (
            Dossiers(client, mirror, nodes),
            Placeholders(client, settings, self._is_known),
        )
        self._keeping = Keeping(client, mirror, nodes)
        # By the name as a label's value.
        self._manifests: dict[str, Json] = {}
        self._templates: dict[str, TemplateSpec] = {}
        self._edits = 0
        self._watch = Watch(client, "nodetemplates", self._set)

    def _set(self, name: str, raw: Raw | None) -> None:
        label, self._edits = derived(name, MAX_LABEL), self._edits + 1
        self._manifests.pop(label, None)
        self._templates.pop(label, None)
        if raw is not None:
            manifest = msgspec.json.decode(raw, type=Json)
            self._templates[label], self._manifests[label] = (
                read_spec(TemplateSpec, manifest["spec"]),
                manifest,
            )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch.run())
            await self._watch.synced.wait()
            tasks.create_task(self._keeping.run(self._templates))
            mirror, seen, looked = self._mirror, object(), 0.0
            while True:
                began = time.process_time()
                state = mirror.roster.version, mirror.ledger.relief, self._nodes.version, self._edits
                try:
                    if state != seen or time.monotonic() - looked > _LOOK_AGAIN_SECONDS:
                        seen, looked = state, time.monotonic()
                        await self._round()
                except Exception as error:  # the next round starts afresh
                    log.warning("scaling: %s", error, exc_info=not isinstance(error, ClusterError))
                    seen = None
                await asyncio.sleep(
                    max(_ROUND_SECONDS, min(4 * (time.process_time() - began), _LOOK_AGAIN_SECONDS))
                )

    def _is_known(self, node: str) -> bool:
        tree = self._mirror.ledger.tree_of_node(node)
        profiles = tree.state.layout.profiles if tree and node in self._dossiers.nodes else []
        return (
            any(CARD_CLASSES & one.cells.keys() for one in profiles)
            and UNDELIVERABLE not in profiles[0].traits
        )

    async def _round(self) -> None:
        templates = dict(self._templates)
        self._dossiers.refresh()
        units = await self._waiting() if templates else []
        steering = [
            item | {"kind": kind}
            for kind, plural in _STEERING.items()
            if units
            for item in await self._dossiers.listed(plural)
        ]
        present = await self._placeholders.present()
        # Nothing is awaited from here until the placeholders have been sorted, so both see the same ledger.
        found = demand(templates, steering, self._homeless(units), self._mirror.hosts.quotas)
        await self._placeholders.keep(present, templates, found.nodes)
        for name, manifest in list(self._manifests.items()):
            problem = found.problems.get(name, "")
            said = Condition("Ready", not problem, "Invalid" if problem else "Valid", problem)
            conditions = stamped([said], manifest.get("status", {}), manifest["metadata"]["generation"])
            status = {"wanted": found.nodes[name], "conditions": conditions}
            await write_status(
                self._client, path("nodetemplates", manifest["metadata"]["name"]), manifest, status
            )

    async def _waiting(self) -> list[tuple[list[Applicant], str]]:
        """The refused pods that ask for cards: each alone, or a gang that is all there, with its domain."""
        mirror, groups = self._mirror, defaultdict[str, list[LivePod]](list)
        nominated = {pod.key for room in mirror.rooms.by_uid.values() for pod in nominees_of(mirror, room)}
        for pod in [mirror.pods[key] for key in mirror.roster.unbound][:_MAX_PODS]:
            asks = pod.needs.cards.containers or pod.needs.containers or pod.needs.flavor
            idle = (
                pod.standing.gated
                or pod.standing.leaving
                or pod.key in nominated
                or mirror.rooms.held_for(pod)
            )
            if asks and pod.refused and pod.asks_for(self._scheduler) and not idle:
                gang = mirror.roster.gang_of(pod)
                groups[claim_key(pod.namespace, gang.name) if gang else pod.key].append(pod)
        units = []
        for name, pods in groups.items():
            with suppress(InputError):
                gang = mirror.roster.gang_of(pods[0])
                if gang and (
                    gang.error
                    or len(mirror.roster.members(name))
                    < await self._dossiers.size_of(pods[0].namespace, gang)
                ):
                    continue
                applicants = [(await self._dossiers.applicant(pod))[0] for pod in pods]
                units.append((applicants, gang.domain if gang else ""))
        return units

    def _homeless(self, units: list[tuple[list[Applicant], str]]) -> list[list[Json]]:
        """Less those that the present nodes have room for."""
        mirror, nodes = self._mirror, list(self._dossiers.nodes)
        granting = Granting(mirror, nodes, self._dossiers.static_rules, Budgets())
        current = [
            (own, domain)
            for unit, domain in units
            if (
                own := [
                    one
                    for one in unit
                    if one.pod.key in mirror.roster.unbound and one.pod.key not in mirror.claims
                ]
            )
        ]
        loose = [one for unit, domain in current if not domain for one in unit]
        grant = granting.grant(loose, 0, Means.FREE) if loose else None
        placed = set(grant.places if grant else ())
        for unit, domain in current:
            if domain and granting.grant(unit, len(unit), Means.FREE, domain):
                placed.update(one.pod.key for one in unit)
        return [
            rest
            for unit, _ in current
            if (rest := [one.manifest for one in unit if one.pod.key not in placed])
        ]
