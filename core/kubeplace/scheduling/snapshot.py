"""A snapshot on which pods can be tried, placed and taken away."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from kubeplace.api.names import ANOTHER_TENANT, SCHEDULER_NAME, Json
from kubeplace.placement.errors import InputError
from kubeplace.placement.index import Indexes
from kubeplace.placement.keys import claim_key, namespace_of
from kubeplace.placement.rejections import NoProvider, Rejection
from kubeplace.policy.interfaces import Mask
from kubeplace.policy.placer import Decision
from kubeplace.scheduling.cycle import Question, schedule
from kubeplace.scheduling.disruption_budgets import Budgets
from kubeplace.scheduling.members import Member
from kubeplace.scheduling.node_filters import SUCCESSOR, NodeFilters, Rule
from kubeplace.scheduling.outcomes import Placed, Unreadable
from kubeplace.scheduling.queue import PendingWorkload, in_order
from kubeplace.state.budgets import under_budgets
from kubeplace.state.catalogue import Case
from kubeplace.state.claims import Claim, Holding, Room
from kubeplace.state.manifests import BUDGET, load
from kubeplace.state.pods import LivePod
from kubeplace.state.policies import plugins_of
from kubeplace.state.what_if import WhatIf
from kubeplace.workload.needs import needs_of
from kubeplace.workload.pods import read_pod

UNKNOWN_NODE = Rule("NoProvider", str(NoProvider()))

_Result = TypeVar("_Result")


def key_of(pod: Json) -> str:
    metadata = pod["metadata"]
    return claim_key(metadata.get("namespace", "default"), metadata.get("uid") or metadata["name"])


def name_of(pod: Json) -> str:
    return claim_key(pod["metadata"].get("namespace", "default"), pod["metadata"]["name"])


def is_movable(pod: Json) -> bool:
    return not any(
        owner["kind"] in ("DaemonSet", "Node") for owner in pod["metadata"].get("ownerReferences", ())
    )


def is_named(item: object) -> bool:
    metadata = item.get("metadata") if isinstance(item, dict) and "kind" in item else None
    return isinstance(metadata, dict) and isinstance(metadata.get("name"), str)


@dataclass(frozen=True)
class Trial:
    """What became of one pod on a snapshot. Positions are those of the snapshot's nodes."""

    # Each node filter or barrier, with the nodes that it was the first to refuse.
    removed: list[tuple[Rule, Indexes]]
    # The nodes that the decision is about.
    offered: Indexes
    case: Case | None = None
    decision: Decision | None = None
    placed: Placed | None = None

    @property
    def passed(self) -> Indexes:
        return self.offered[self.decision.passed if self.decision else []]

    def rejections(self) -> list[tuple[Rejection, Indexes]]:
        return [(why, self.offered[at]) for why, at in self.decision.rejections()] if self.decision else []


class Snapshot:
    """A cluster's objects at one moment.

    With `any_node`, a node without providers counts as if the operator had made them. Run times are
    read by the `clock`, which is the system's by default. `viewer` is the one namespace whose names the
    answers may give, or "" for all. It may be changed between questions.
    """

    def __init__(
        self,
        objects: Sequence[Any],
        *,
        strict: bool = False,
        any_node: bool = False,
        clock: Callable[[], float] | None = None,
        viewer: str = "",
    ) -> None:
        self.viewer = viewer
        # The scheduler's name that any viewer may know. A server sets it to that of its installation.
        self.scheduler = SCHEDULER_NAME
        self.mirror, self.problems = load(objects, strict=strict, clock=clock)
        self.objects = list(filter(is_named, objects))
        self._by_kind = defaultdict[str, list[Json]](list)
        for item in self.objects:
            self._by_kind[str(item["kind"])].append(item)
        self.nodes = {item["metadata"]["name"]: item for item in self.of_kind("Node")}
        self.names = list(self.nodes)
        live_pods = (pod for pod in self.of_kind("Pod") if key_of(pod) in self.mirror.pods)
        self.pods = {key_of(pod): pod if "spec" in pod else pod | {"spec": {}} for pod in live_pods}
        # The pods that took their room from idle ones.
        self.displacers = [
            key for key, claim in self.mirror.claims.items() if claim.holding.displaced and key in self.pods
        ]
        stored = {
            (provider.get("spec") or {}).get("nodeName") for provider in self.of_kind("ResourceProvider")
        }
        self.installed = bool(stored - {None})
        self._unknown = np.array(
            [self.installed and not any_node and name not in stored for name in self.names], np.bool_
        )
        self.rules = NodeFilters(self.nodes, self.objects)
        # What has been placed on the snapshot so far. Its marks let a caller take that back.
        self.changes = self.what_if()
        self._measured = False
        self.rows = self.mirror.ledger.index.rows(self.names)
        for key, pod in self.pods.items():
            live = self.mirror.pods[key]
            self.rules.put(key, pod, live.node)
            shape = self.mirror.shape_of(live)
            if shape:
                self.mirror.catalogue.observe(shape)

    def anew(self, objects: Sequence[Any], clock: Callable[[], float] | None = None) -> "Snapshot":
        """Return a snapshot of these objects for the same viewer."""
        other = Snapshot(objects, viewer=self.viewer, clock=clock)
        other.scheduler = self.scheduler
        return other

    def on_a_copy(self, job: Callable[["Snapshot"], _Result], now: float | None = None) -> _Result:
        """Return what the job makes of a copy, which it may change at will. `now` stops the copy's clock."""
        return job(self.anew(list(map(_with_uid, self.objects)), None if now is None else lambda: now))

    def count_every_node(self) -> None:
        """Do from now on as with `any_node`."""
        self._unknown[:] = False

    def sees(self, name: str) -> bool:
        """Return whether the viewer may see this namespace, or this `namespace/name`."""
        return self.viewer in ("", namespace_of(name))

    def shown(self, name: str) -> str:
        """Return a `namespace/name` as it is, or "another tenant" if the viewer may not see it."""
        return name if self.sees(name) else ANOTHER_TENANT

    def shown_pods(self, keys: Iterable[str]) -> list[str]:
        """Return the sorted names of those that are pods. Hidden ones come last, so order tells nothing."""
        names = [name_of(self.pods[key]) for key in keys if key in self.pods]
        seen = sorted(filter(self.sees, names))
        return seen + [ANOTHER_TENANT] * (len(names) - len(seen))

    def of_kind(self, kind: str) -> list[Json]:
        return list(self._by_kind.get(kind, ()))

    @cached_property
    def jobs(self) -> dict[str, Json]:
        """By namespace and name."""
        return {name_of(job): job for job in self.of_kind("Job")}

    @cached_property
    def listed_resources(self) -> set[str]:
        """The names of the resources of which some Node has any to give."""
        amounts = ((node.get("status") or {}).get("allocatable") or {} for node in self.nodes.values())
        return {name for one in amounts for name, amount in one.items() if str(amount) != "0"}

    @cached_property
    def budgets(self) -> Budgets:
        """The PodDisruptionBudgets of the bound pods."""
        bound = {key: pod for key, pod in self.pods.items() if pod["spec"].get("nodeName")}
        return Budgets.read(self.of_kind(BUDGET), bound)

    @cached_property
    def our_schedulers(self) -> set[str]:
        """The names of the schedulers that have bound a pod through the extender."""
        return set(self.namespaces_served)

    @cached_property
    def namespaces_served(self) -> dict[str, set[str]]:
        """By the name of each of `our_schedulers`: the namespaces of the pods that it has bound."""
        served, pods = dict[str, set[str]](), self.mirror.pods
        for key, claim in self.mirror.claims.items():
            if not claim.adopted and key in pods:
                served.setdefault(pods[key].scheduler, set()).add(claim.namespace)
        return served

    def workloads(self) -> list[PendingWorkload]:
        """Return what waits for room, in the order of the queue. A gated pod is not waiting for room."""
        pods = (self.mirror.pods[key] for key in self.mirror.roster.unbound if key in self.pods)
        return in_order(
            self.mirror, (pod for pod in pods if not (pod.standing.gated or pod.standing.leaving))
        )

    def waiting(self) -> list[Json]:
        """Return the pods of those workloads."""
        return [self.pods[pod.key] for workload in self.workloads() for pod in workload.pods]

    def trial(
        self,
        pod: Json,
        *,
        policy: str = "",
        only: int | Mask | None = None,
        waive: Collection[Rule] = (),
        question: Question = Question.ALONE,
    ) -> Trial:
        """Run the node filters and then the decision. `only` is one node's position, or a mask of nodes."""
        left, removed = np.full(len(self.names), only is None), []
        if only is not None:
            left[only] = True
        for rule, refused in (*self.rules.refusals(pod), (UNKNOWN_NODE, self._unknown)):
            anew = np.flatnonzero(refused & left)
            if anew.size and rule not in waive:
                removed.append((rule, anew))
                left[anew] = False
        offered = np.flatnonzero(left)
        try:
            live = self.live(pod)
            case = self._case_of(live, policy)
        except InputError as error:
            return Trial([*removed, (Rule(Unreadable.__name__, str(error)), offered)], offered)
        outcome = schedule(self.mirror, live, self.rows[offered], case, question=question)
        if isinstance(outcome, Placed):
            return Trial(removed, offered[outcome.positions], case, outcome.decision, outcome)
        if outcome.barrier:
            return Trial(
                [*removed, (Rule(type(outcome.barrier).__name__, str(outcome.barrier)), offered)], offered
            )
        return Trial(removed, offered, case, outcome.decision)

    def live(self, pod: Json) -> LivePod:
        """Return the pod as the extender would read it from this manifest. Raises InputError."""
        read, stored = read_pod(pod), self.mirror.pods.get(key_of(pod))
        needs = needs_of(read)
        if stored and stored.workload and needs.hints.queued:
            needs = needs.standing_as(replace(needs.hints, queued=stored.needs.hints.queued))
        is_moved = read.metadata.uid.endswith(SUCCESSOR)
        live = self.mirror.with_claims(LivePod.of(read, needs), key_of(pod).removesuffix(SUCCESSOR))
        return under_budgets(self.mirror, live, is_moved=is_moved)

    def case(self, pod: Json, policy: str = "") -> Case:
        return self._case_of(self.live(pod), policy)

    def member(self, pod: Json, policy: str = "") -> Member:
        """Return the pod as `WorkloadPlacer` takes it. Raises InputError."""
        live = self.live(pod)
        return Member(live, self._case_of(live, policy), pod, ~self._unknown)

    def _case_of(self, pod: LivePod, policy: str) -> Case:
        case = self.mirror.catalogue.case(pod.namespace, pod.name, pod.needs, policy)
        return case if self._measured else self.mirror.catalogue.without_metrics(case)

    def measure(self, readings: Mapping[str, Mapping[str, float]]) -> None:
        """Take in live metrics, by source. Until then, the filters that need them are left out."""
        self._measured = True
        for source, values in readings.items():
            self.mirror.hosts.set_readings(source, values)

    def unchecked(self, pod: Json, trial: Trial) -> list[str]:
        spec = self.mirror.catalogue.policies[trial.case.policy] if trial.case else None
        live = {
            "live metrics": spec and spec.metrics and not self._measured,
            "plugins": spec and plugins_of(spec),
        }
        return self.rules.unchecked(pod) + [name for name, has in live.items() if has]

    def place(
        self, pod: Json, policy: str = "", only: int | Mask | None = None, question: Question = Question.ALONE
    ) -> Holding | None:
        """Count the pod as running where it fits best. Return what it holds, or None if it fits nowhere."""
        placed = self.trial(pod, policy=policy, only=only, question=question).placed
        if placed is None:
            return None
        self.changes.place(placed.key, placed.holding, placed.case.pod, pod)
        return placed.holding

    def remove(self, key: str) -> None:
        """Let a pod end for good, with its claim."""
        self.mirror.set_pod(key, None)
        self.mirror.set_allocation(key, None)
        self.rules.put(key, {}, None)

    def release(self, rooms: Iterable[Claim]) -> None:
        """Give these rooms back. Unlike a what-if, this also frees the pods that they wait for."""
        for room in rooms:
            self.mirror.set_allocation(room.key, None)

    def restore(self, room: Room, manifest: Json | None = None) -> None:
        """Undo the release of a room. Give its manifest if it is not one of the snapshot's objects."""
        self.mirror.set_allocation(room.key, manifest or self._allocations[room.key], verify=False)

    @cached_property
    def _allocations(self) -> dict[str, Json]:
        return {name_of(allocation): allocation for allocation in self.of_kind("Allocation")}

    def what_if(self) -> WhatIf:
        return self.mirror.what_if(self.rules)

    @contextmanager
    def without(self, key: str, *others: str) -> Iterator[None]:
        """Count these pods as gone, for the length of a `with` block."""
        with self.what_if() as trial:
            trial.remove(key, *others)
            yield


def unbound(pod: Json) -> Json:
    """Return the pod as it was before it got a node."""
    return pod | {
        "spec": {key: value for key, value in pod["spec"].items() if key != "nodeName"},
        "status": {},
    }


def _with_uid(item: Json) -> Json:
    """Return the object with a UID. A pod in a file may have none, and room is held for a pod by it."""
    metadata = item["metadata"]
    if item["kind"] != "Pod" or metadata.get("uid"):
        return item
    return item | {"metadata": metadata | {"uid": metadata["name"]}}
