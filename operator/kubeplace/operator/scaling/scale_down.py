"""Marks an autoscaled node against scale-down while it holds room, or pods that could go nowhere else."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.api.node_templates import TemplateSpec
from kubeplace.cluster.cache import UNFINISHED
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.snapshot import list_all
from kubeplace.operator.lookups import Lookups
from kubeplace.operator.nodes import NodeSync
from kubeplace.placement.errors import InputError
from kubeplace.placement.measure import cards_held
from kubeplace.scheduling.expected import expected_in
from kubeplace.scheduling.gangs import Means, Member, WorkloadPlacer
from kubeplace.scheduling.node_filters import SUCCESSOR
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.rooms import case_without_metrics
from kubeplace.scheduling.snapshot import key_of
from kubeplace.state.mirror import Mirror

log = logging.getLogger(__name__)

_MANAGER = "kubeplace-scale-down"
_MARKS = "cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt", names.KEPT
_PASS_SECONDS = 2.0
_NODE_SECONDS = 0.05
_FILTERED_BY = "nodeSelector", "tolerations", "affinity", "volumes", "hostNetwork"
_OF_A_CONTAINER = "name", "ports", "resources", "restartPolicy"


class ScaleDownGuard:
    def __init__(self, client: Client, mirror: Mirror, nodes: NodeSync) -> None:
        self._client, self._mirror, self._sync = client, mirror, nodes
        # By node and pod: the parts of its manifest that say where it may go, which never change.
        self._specs: dict[str, dict[str, Json]] = {}
        self._lookups = Lookups(client, mirror, nodes)

    async def run(self, templates: Mapping[str, TemplateSpec]) -> None:
        mirror, seen = self._mirror, object()
        while True:
            await asyncio.sleep(_PASS_SECONDS)
            versions = mirror.roster.version, mirror.ledger.relief, self._sync.version
            state = *versions, set(mirror.rooms.by_uid), dict(templates)
            if state == seen:
                continue
            self._lookups.refresh()
            seen, nodes = state, self._lookups.nodes
            self._specs = {name: specs for name, specs in self._specs.items() if name in nodes}
            for name, node in nodes.items():
                labels, marked = (
                    node["metadata"]["labels"],
                    bool(node["metadata"]["annotations"].get(names.KEPT)),
                )
                scaled = any(one.node_selector.items() <= labels.items() for one in templates.values())
                if not (scaled or marked):
                    continue
                try:
                    needed = scaled and await self._is_needed(name, list(nodes))
                    if marked != needed:
                        await self._mark(node, needed=needed)
                except ClusterError as error:
                    log.warning("cannot mark the node %s: %s", name, error)
                    seen = None
                await asyncio.sleep(_NODE_SECONDS)

    async def _is_needed(self, node: str, nodes: list[str]) -> bool:
        mirror, rules = self._mirror, self._lookups.static_rules
        # No autoscaler knows of a member that does not exist yet, whether it will have cards or not.
        if any(room.node == node for room, _ in expected_in(mirror.rooms.nominations())):
            return True

        def holders() -> list[str]:
            keys = (
                key
                for key in mirror.keys_on(node)
                if key in mirror.claims and mirror.claims[key].holding.cards
            )
            return [key for key in keys if key not in mirror.pods or not mirror.pods[key].standing.rooted]

        if not self._specs.get(node, {}).keys() >= set(holders()) & mirror.pods.keys():
            there = {"fieldSelector": f"spec.nodeName={node},{UNFINISHED['fieldSelector']}"}
            self._specs[node] = {
                key_of(pod): _brief(pod) for pod in await list_all(self._client, "Pod", "pods", there)
            }
        keys, specs = holders(), self._specs.get(node, {})
        # A Reservation's room, or a consumer outside Kubernetes, is nothing that an autoscaler could move.
        if not all(key in specs and key in mirror.pods for key in keys):
            return True
        forest = mirror.ledger.forest
        elsewhere, applicants = np.array(nodes, object) != node, []
        for key in sorted(keys, key=lambda key: -cards_held(forest, mirror.claims[key].holding.uses)):
            pod = mirror.pods[key]
            try:
                case = case_without_metrics(mirror, pod)
            except InputError:
                return True
            applicants.append(Member(replace(pod, uid=pod.uid + SUCCESSOR), case, specs[key], elsewhere))
        if not keys:
            return False
        with mirror.what_if(rules) as trial:
            trial.remove(*keys)
            return not WorkloadPlacer(mirror, nodes, rules, Budgets()).grant(
                applicants, len(keys), Means.FREE
            )

    async def _mark(self, node: Json, *, needed: bool) -> None:
        """Set or clear the marks, under a field manager of their own, so that an administrator's stay."""
        metadata = {key: node["metadata"][key] for key in ("name", "uid")}
        metadata |= {"annotations": dict.fromkeys(_MARKS, "true")} if needed else {}
        await self._client.apply(
            path("nodes", metadata["name"]),
            {"apiVersion": "v1", "kind": "Node", "metadata": metadata},
            _MANAGER,
        )


def _brief(pod: Json) -> Json:
    """Return what the node filters read of a pod. Its spread is left out, since the node is to go."""
    spec = {key: value for key, value in pod["spec"].items() if key in _FILTERED_BY}
    for kind in ("containers", "initContainers"):
        containers = pod["spec"].get(kind, ())
        spec[kind] = [{key: one[key] for key in _OF_A_CONTAINER if key in one} for one in containers]
    return {
        "metadata": {key: pod["metadata"].get(key) for key in ("name", "namespace", "labels")},
        "spec": spec,
    }
