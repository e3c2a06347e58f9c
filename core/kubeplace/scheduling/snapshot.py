"""A snapshot on which pods can be tried, placed and taken away."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError
from kubeplace.placement.index import Indexes
from kubeplace.placement.plan import Candidate
from kubeplace.placement.rejections import NoProvider, Rejection
from kubeplace.policy.interfaces import Mask
from kubeplace.policy.placer import Decision
from kubeplace.scheduling.node_filters import NodeFilters, Rule, unchecked
from kubeplace.state.catalogue import Case
from kubeplace.state.claims import Holding
from kubeplace.state.manifests import load
from kubeplace.state.pods import claim_key
from kubeplace.state.policies import plugins_of
from kubeplace.workload.needs import needs_of
from kubeplace.workload.pods import read_pod

UNKNOWN_NODE = Rule("NoProvider", str(NoProvider()))


def key_of(pod: Json) -> str:
    metadata = pod["metadata"]
    return claim_key(metadata.get("namespace", "default"), metadata.get("uid") or metadata["name"])


def name_of(pod: Json) -> str:
    return claim_key(pod["metadata"].get("namespace", "default"), pod["metadata"]["name"])


def is_movable(pod: Json) -> bool:
    return not any(
        owner["kind"] in ("DaemonSet", "Node") for owner in pod["metadata"].get("ownerReferences", ())
    )


def _is_named(item: object) -> bool:
    metadata = item.get("metadata") if isinstance(item, dict) and "kind" in item else None
    return isinstance(metadata, dict) and isinstance(metadata.get("name"), str)


@dataclass(frozen=True)
class Trial:
    """`removed` pairs each rule with the positions of the nodes that it was the first to refuse."""

    removed: list[tuple[Rule, Indexes]]
    offered: Indexes
    case: Case | None = None
    decision: Decision | None = None

    @property
    def passed(self) -> Indexes:
        return self.offered[self.decision.passed if self.decision else []]

    def rejections(self) -> list[tuple[Rejection, Indexes]]:
        return [(why, self.offered[at]) for why, at in self.decision.rejections()] if self.decision else []


class Snapshot:
    """With `any_node`, a node without providers counts as if the operator had made them."""

    def __init__(self, objects: Sequence[Any], *, strict: bool = False, any_node: bool = False) -> None:
        self.mirror, self.problems = load(objects, strict=strict)
        self.objects = list(filter(_is_named, objects))
        self.nodes = {item["metadata"]["name"]: item for item in self.of_kind("Node")}
        self.names = list(self.nodes)
        live_pods = (pod for pod in self.of_kind("Pod") if key_of(pod) in self.mirror.pods)
        self.pods = {key_of(pod): pod if "spec" in pod else pod | {"spec": {}} for pod in live_pods}
        stored = {
            (provider.get("spec") or {}).get("nodeName") for provider in self.of_kind("ResourceProvider")
        }
        self.installed = bool(stored - {None})
        self._unknown = np.array(
            [self.installed and not any_node and name not in stored for name in self.names], np.bool_
        )
        self.rules = NodeFilters(self.nodes, self.objects)
        self._measured = False
        self.rows = self.mirror.ledger.index.rows(self.names)
        for key, pod in self.pods.items():
            live = self.mirror.pods[key]
            self.rules.put(key, pod, live.node)
            if live.needs.shape:
                self.mirror.catalogue.observe(live.needs.shape)

    def of_kind(self, kind: str) -> list[Json]:
        return [item for item in self.objects if item["kind"] == kind]

    @cached_property
    def listed_resources(self) -> set[str]:
        """The resources of which some Node has any to give."""
        amounts = ((node.get("status") or {}).get("allocatable") or {} for node in self.nodes.values())
        return {name for one in amounts for name, amount in one.items() if str(amount) != "0"}

    @cached_property
    def our_schedulers(self) -> set[str]:
        """The names of the schedulers that have bound a pod through the extender."""
        placed = (key for key, claim in self.mirror.claims.items() if not claim.adopted)
        return {self.mirror.pods[key].scheduler for key in placed if key in self.mirror.pods}

    def waiting(self) -> list[Json]:
        """In the order of kube-scheduler's queue. A gated pod is not waiting for room."""
        pods = (pod for key, pod in self.pods.items() if not self.mirror.pods[key].node)
        ready = [
            p for p in pods if not (p["spec"].get("schedulingGates") or "deletionTimestamp" in p["metadata"])
        ]
        return sorted(
            ready, key=lambda p: (-p["spec"].get("priority", 0), str(p["metadata"].get("creationTimestamp")))
        )

    def trial(
        self, pod: Json, *, policy: str = "", only: int | Mask | None = None, waive: Collection[Rule] = ()
    ) -> Trial:
        """`only` is the position of the one node to try, or a mask of those to try."""
        left, removed = np.full(len(self.names), only is None), []
        left[[] if only is None else only] = True
        for rule, refused in (*self.rules.refusals(pod), (UNKNOWN_NODE, self._unknown)):
            if rule not in waive and (anew := np.flatnonzero(refused & left)).size:
                removed.append((rule, anew))
                left[anew] = False
        offered = np.flatnonzero(left)
        try:
            case = self.case(pod, policy)
        except InputError as error:
            return Trial([*removed, (Rule("Unreadable", str(error)), offered)], offered)
        with self.mirror.without(key_of(pod)):
            return Trial(removed, offered, case, case.placer.decide(case.shape, self.rows[offered], case.pod))

    def case(self, pod: Json, policy: str = "") -> Case:
        read, catalogue = read_pod(pod), self.mirror.catalogue
        needs, live = needs_of(read), self.mirror.pods.get(key_of(pod))
        if live and live.workload and needs.hints.queued:
            needs = needs.standing_as(replace(needs.hints, queued=live.needs.hints.queued))
        case = catalogue.case(read.metadata.namespace, read.metadata.name, needs, policy)
        return case if self._measured else catalogue.without_metrics(case)

    def measure(self, readings: Mapping[str, Mapping[str, float]]) -> None:
        """The policies' live metrics, by source. Without them, the filters that need them are left out."""
        self._measured = True
        for source, values in readings.items():
            self.mirror.hosts.set_readings(source, values)

    def unchecked(self, pod: Json, trial: Trial) -> list[str]:
        spec = self.mirror.catalogue.policies[trial.case.policy] if trial.case else None
        live = {
            "live metrics": spec and spec.metrics and not self._measured,
            "plugins": spec and plugins_of(spec),
        }
        return unchecked(pod) + [name for name, has in live.items() if has]

    def place(self, pod: Json, policy: str = "", only: int | Mask | None = None) -> Holding | None:
        trial = self.trial(pod, policy=policy, only=only)
        if not (trial.case and trial.decision) or trial.decision.best is None:
            return None
        case, key, node = trial.case, key_of(pod), self.names[trial.offered[trial.decision.best]]
        with self.mirror.without(key):
            candidate = case.placer.choose(case.shape, node, case.pod)
        assert isinstance(candidate, Candidate)
        holding = Holding.of(case.needs.containers, node, candidate)
        self.mirror.suppose(key, holding, case.pod)
        self.rules.put(key, pod, node)
        return holding

    def remove(self, key: str) -> None:
        self.mirror.set_pod(key, None)
        self.mirror.set_allocation(key, None)
        self.rules.put(key, {}, None)

    @contextmanager
    def without(self, key: str) -> Iterator[None]:
        with self.mirror.without(key), self.rules.without(key):
            yield


def unbound(pod: Json) -> Json:
    return pod | {
        "spec": {key: value for key, value in pod["spec"].items() if key != "nodeName"},
        "status": {},
    }
