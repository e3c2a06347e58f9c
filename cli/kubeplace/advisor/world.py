"""A snapshot on which pods can be tried, placed and taken away."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kubeplace.advisor.stock_rules import Rule, StockRules, unchecked
from kubeplace.api.catalogue import Case
from kubeplace.api.holdings import Holding, claim_key
from kubeplace.api.manifests import load
from kubeplace.api.names import Json
from kubeplace.api.needs import needs_of
from kubeplace.api.pods import read_pod
from kubeplace.api.policies import plugins_of
from kubeplace.placement.errors import InputError
from kubeplace.placement.index import Indexes
from kubeplace.placement.plan import Candidate
from kubeplace.placement.rejections import NoProvider, Rejection
from kubeplace.policy.json_filter import JsonFilter, metrics_in
from kubeplace.policy.metrics import MetricsFilter
from kubeplace.policy.placer import Decision, Placer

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


class World:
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
        self._rules = StockRules(self.nodes)
        self._placers: dict[str, Placer] = {}
        self._rows = self.mirror.ledger.index.rows(self.names)
        for key, pod in self.pods.items():
            live = self.mirror.pods[key]
            self._rules.put(key, pod, live.node)
            if live.needs.shape:
                self.mirror.catalogue.observe(live.needs.shape)

    def of_kind(self, kind: str) -> list[Json]:
        return [item for item in self.objects if item["kind"] == kind]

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
        self, pod: Json, *, policy: str = "", only: int | None = None, waive: Collection[Rule] = ()
    ) -> Trial:
        """`only` is the position of the one node to try."""
        left, removed = np.full(len(self.names), only is None), []
        left[[] if only is None else only] = True
        for rule, refused in (*self._rules.refusals(pod), (UNKNOWN_NODE, self._unknown)):
            if rule not in waive and (anew := np.flatnonzero(refused & left)).size:
                removed.append((rule, anew))
                left[anew] = False
        offered = np.flatnonzero(left)
        try:
            case = self._case(pod, policy)
        except InputError as error:
            return Trial([*removed, (Rule("Unreadable", str(error)), offered)], offered)
        with self.mirror.without(key_of(pod)):
            return Trial(
                removed, offered, case, case.placer.decide(case.shape, self._rows[offered], case.pod)
            )

    def _case(self, pod: Json, policy: str) -> Case:
        """Live metrics are the extender's alone, so the filters that need them are left out."""
        read = read_pod(pod)
        case = self.mirror.catalogue.case(read.metadata.namespace, read.metadata.name, needs_of(read), policy)
        whole = case.placer.policy
        rules = tuple(
            rule
            for rule in whole.host_filters
            if not (
                isinstance(rule, MetricsFilter) or (isinstance(rule, JsonFilter) and metrics_in(rule.query))
            )
        )
        if rules != whole.host_filters:
            placer = Placer(self.mirror.hosts, replace(whole, host_filters=rules))
            case = replace(case, placer=self._placers.setdefault(case.policy, placer))
        named = {metric.name for metric in self.mirror.catalogue.policies[case.policy].metrics}
        if (wanted := metrics_in(case.pod.hints.query)) and wanted <= named:
            case = replace(case, pod=replace(case.pod, hints=replace(case.pod.hints, query=())))
        return case

    def unchecked(self, pod: Json, trial: Trial) -> list[str]:
        spec = self.mirror.catalogue.policies[trial.case.policy] if trial.case else None
        live = {"live metrics": spec and spec.metrics, "plugins": spec and plugins_of(spec)}
        return unchecked(pod) + [name for name, has in live.items() if has]

    def place(self, pod: Json, policy: str = "") -> Holding | None:
        trial = self.trial(pod, policy=policy)
        if not (trial.case and trial.decision) or trial.decision.best is None:
            return None
        case, key, node = trial.case, key_of(pod), self.names[trial.offered[trial.decision.best]]
        with self.mirror.without(key):
            candidate = case.placer.choose(case.shape, node, case.pod)
        assert isinstance(candidate, Candidate)
        holding = Holding.of(case.needs.containers, node, candidate)
        self.mirror.suppose(key, holding, case.pod.group)
        self._rules.put(key, pod, node)
        return holding

    @contextmanager
    def without(self, key: str) -> Iterator[None]:
        pod, live = self.pods.get(key), self.mirror.pods.get(key)
        with self.mirror.without(key):
            self._rules.put(key, pod or {}, None)
            try:
                yield
            finally:
                self._rules.put(key, pod or {}, live.node if pod and live else None)
