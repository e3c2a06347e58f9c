"""The models of an Audit, and of the ActionPlan that it yields."""

import re
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StringConstraints

from kubeplace.api.policy_kinds import MetricEntry, Text, Url, Word
from kubeplace.api.reservations import Place
from kubeplace.api.resources import READY, Expected
from kubeplace.api.schema import MAX_ENTRIES, Label, Model, Name, Resource, Selector, Status, keyed, rules
from kubeplace.placement.errors import InputError, quote

MAX_MOVES = 500
MAX_FINDINGS = 200

_OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")

_Long = Annotated[str, StringConstraints(max_length=4096)]
_Names = Annotated[list[Name], Field(max_length=MAX_ENTRIES)]
_Timeout = Annotated[int, Field(ge=1, le=86400)]


def is_object_name(text: str) -> bool:
    """Return whether the text can stand for a pod, a node or a provider in an address of the API."""
    return _OBJECT_NAME.fullmatch(text) is not None


class Scope(Model):
    node_selector: Selector = Selector()
    """Pods are moved only from these nodes, and only to them."""
    namespaces: _Names = []
    """Only their pods are moved, or given room. Default: all."""
    pod_selector: Selector = Selector()


class CelRule(Model):
    name: Word
    expression: _Long
    """CEL that is true of a placement that complies. It sees pod, node, cards and neighbours."""
    message: Text = ""


class LoadMetric(MetricEntry):
    name: Word = "load"
    max: float
    """A node above this is hot, and no move takes a node above it."""
    follows: Name | None = None
    """What a pod's part of its node's load goes by: its cpu, memory or gpu request, or one of podMetrics.
    Default: the resource, or gpu."""


class AuditSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("self.goal != 'balance' || has(self.load)", "balance needs load"),
            ("self.goal != 'maintenance' || has(self.providers)", "maintenance needs providers"),
            ("self.goal != 'drain' || has(self.providers)", "drain needs providers"),
        )
    )

    goal: Word
    """defragment, consolidate, balance, quality-of-service, drain, maintenance, evacuate, compliance, or
    the name of an entry point in the group kubeplace.strategies."""
    schedule: Label = ""
    """As in cron, in UTC. Default: once, and again after each edit."""
    automatic: bool = False
    """Apply its plans without approval."""
    report_only: bool = False
    """Write findings, and never a plan."""
    scope: Scope = Scope()
    max_moves: Annotated[int, Field(ge=1, le=MAX_MOVES)] = 10
    """The most pods that one plan evicts. Default: 10."""
    move_timeout_seconds: _Timeout = 600
    """For an eviction to be allowed, and again for the replacement to be ready. Default: 600."""
    rules: Annotated[list[CelRule], Field(max_length=32, json_schema_extra=keyed("name"))] = []
    """What compliance checks. With any goal, no move breaks one."""
    providers: _Names = []
    """For maintenance and evacuate: nodes, or cards such as NODE.gpu-0. For drain: nodes."""
    load: LoadMetric | None = None
    """For balance."""
    prometheus: Url | None = None
    """Where pods' metrics come from."""
    pod_metrics: Annotated[dict[str, _Long], Field(max_length=32)] = {}
    """By a metric's name, a query with one series for each value of the labels namespace and pod."""
    characters: Annotated[list[_Long], Field(max_length=32)] = []
    """For quality-of-service: characters that every pod is held against, besides its own."""
    stop_seconds: _Timeout | None = None
    """For quality-of-service: stop a noisy pod for this long if it fits nowhere else. Default: never."""
    cooldown_seconds: Annotated[int, Field(ge=0, le=86400)] = 300
    """Metrics trail a move, so those of a node that a plan touched count only after this. Default: 300."""
    args: Annotated[dict[str, Text], Field(max_length=64)] = {}
    """For a strategy of your own."""


class Finding(Model):
    subject: str
    kind: str
    message: str


class Indicator(Model):
    name: str
    before: float
    after: float


class AuditStatus(Status):
    runs: int = 0
    last_run: str | None = None
    next_run: str | None = None
    plan: str | None = None
    """The last run's ActionPlan, if there was anything to do."""
    findings: list[Finding] = []
    indicators: list[Indicator] = []


class Audit(Resource):
    """Looks for a better placement towards one goal, once or on a schedule."""

    plural, short_name = "audits", "aud"
    columns = (
        ("Goal", ".spec.goal", False),
        ("Schedule", ".spec.schedule", False),
        ("Ready", READY, False),
        ("Plan", ".status.plan", False),
        ("Result", ".status.conditions[0].message", False),
        ("Next", ".status.nextRun", True),
    )

    spec: AuditSpec
    status: AuditStatus | None = None


class Reference(Model):
    name: Name
    uid: Name


class Controller(Reference):
    kind: Name


class Destination(Place):
    cards: Annotated[str, StringConstraints(max_length=16384)] = ""


class Move(Model):
    action: Literal["Move", "Admit", "Stop"]
    """Move: evict the pod, and place its replacement. Admit: place a pod that waits. Stop: evict the pod,
    and hold its replacement back for a while."""
    batch: int
    """The moves of a batch serve one end, and all their rooms are held before the first begins."""
    namespace: Name
    pod: Reference
    controller: Controller | None = None
    reason: Text
    from_node: Name | None = None
    from_cards: Annotated[str, StringConstraints(max_length=16384)] = ""
    to: Destination
    gang: Name | None = None
    """For Admit: the pod's gang. A batch's members of it get their room together, or not at all."""
    expected: Expected | None = None
    """Set for a gang's member that its controller has yet to create, whose name and UID are made up."""


class PlanSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "self.decision in [oldSelf.decision, 'Cancelled'] || oldSelf.decision == 'Pending'",
                "an approved plan can only be cancelled, and a cancelled one stays so",
            )
        )
    )

    decision: Annotated[
        Literal["Pending", "Approved", "Cancelled"], Field(json_schema_extra={"default": "Pending"})
    ] = "Pending"
    """Nothing happens until it is Approved."""
    audit: Name | None = None
    goal: Word
    move_timeout_seconds: _Timeout = 600
    stop_seconds: _Timeout | None = None
    disable: _Names = []
    """Providers that take no new claims from the plan's start until it is cancelled. A node is
    cordoned too."""
    moves: Annotated[list[Move], Field(max_length=3 * MAX_MOVES)] = []
    indicators: list[Indicator] = []

    def check(self) -> None:
        """Raise InputError for a name that no object can have."""
        named = {f"disable.{number}": name for number, name in enumerate(self.disable)}
        for number, move in enumerate(self.moves):
            named[f"moves.{number}.namespace"] = move.namespace
            named[f"moves.{number}.pod.name"] = move.pod.name
            named[f"moves.{number}.to.nodeName"] = move.to.node_name
            if move.from_node:
                named[f"moves.{number}.fromNode"] = move.from_node
        for field, name in named.items():
            if not is_object_name(name):
                raise InputError(f"spec.{field}: {quote(name)} is not the name of a Kubernetes object")


class MoveState(Model):
    state: Literal["Planned", "Started", "Done"]
    since: str | None = None
    replacement: str | None = None


class PlanStatus(Status):
    phase: (
        Literal["Recommended", "Running", "Succeeded", "Stale", "Failed", "Cancelled", "Superseded"] | None
    ) = None
    message: str = ""
    progress: str = ""
    finished: str | None = None
    disabled: bool = False
    """Whether the providers under disable are out of service by this plan."""
    moves: list[MoveState] = []


class ActionPlan(Resource):
    """Ordered moves, each with its reason and its destination. `kubectl place plan show` prints one."""

    plural, short_name = "actionplans", "ap"
    columns = (
        ("Goal", ".spec.goal", False),
        ("Decision", ".spec.decision", False),
        ("Phase", ".status.phase", False),
        ("Done", ".status.progress", False),
        ("Message", ".status.message", True),
    )

    spec: PlanSpec
    status: PlanStatus | None = None
