"""Validates policies, flavors, NodeRules and quotas into their status, and keeps the NodeRules in force."""

import asyncio
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec import Raw

from kubeplace.api.names import Json
from kubeplace.api.policy_kinds import FlavorSpec, PolicySpec, RuleSpec
from kubeplace.api.schema import read_spec, reading
from kubeplace.cluster.client import Client
from kubeplace.cluster.queue import WorkQueue
from kubeplace.cluster.watch import Watch, Watches
from kubeplace.discovery.node_rules import check_rule
from kubeplace.operator.conditions import attempt, replace_status, validity
from kubeplace.operator.quota_conditions import QuotaConditions
from kubeplace.placement.forest import Fault
from kubeplace.policy.json_filter import parse_query
from kubeplace.state.policies import build
from kubeplace.workload.extra_specs import read_extra_specs


def _check_policy(spec: Json) -> None:
    policy = read_spec(PolicySpec, spec)
    for number, entry in enumerate(policy.filters):
        with reading(f"spec.filters.{number}.query", entry.query):
            parse_query("" if entry.plugin else entry.query or "")
    with reading("spec"):
        build(policy)


def _check_flavor(spec: Json) -> None:
    flavor = read_spec(FlavorSpec, spec)
    with reading("spec.extraSpecs"):
        read_extra_specs(flavor.extra_specs).stated.read()


# The schemas of ServerGroups, Aggregates and CustomNames admit nothing that we cannot read.
_CHECKS: dict[str, Callable[[Json], object]] = {
    "placementpolicies": _check_policy,
    "flavors": _check_flavor,
    "noderules": lambda spec: check_rule(read_spec(RuleSpec, spec)),
}
_WITH_LAST_GOOD = "placementpolicies", "noderules"


class Steering:
    def __init__(self, client: Client, rules_changed: Callable[[], None]) -> None:
        self._client, self._rules_changed = client, rules_changed
        self.rules: dict[str, RuleSpec] = {}
        # By "plural name": the object, and the status that it needs.
        self._outdated: dict[str, tuple[Json, Json]] = {}
        self._queue = WorkQueue("status of", self._report, 1)
        self._quotas = QuotaConditions(client)
        watches = (Watch(client, plural, partial(self._set, plural)) for plural in _CHECKS)
        self.watches = Watches(*watches, Watch(client, "placementquotas", self._quotas.set))

    async def run(self) -> None:
        await asyncio.gather(self._queue.run(), self.watches.run(), self._judge_quotas())

    async def _judge_quotas(self) -> None:
        await self.watches.wait_synced()
        await self._quotas.queue.run()

    def _set(self, plural: str, name: str, raw: Raw | None) -> None:
        item = f"{plural} {name}"
        good = None
        self._outdated.pop(item, None)
        if raw is not None:
            manifest = msgspec.json.decode(raw, type=Json)
            status = _status(plural, manifest)
            good = status.get("lastGood")
            if status != manifest.get("status"):
                self._outdated[item] = manifest, status
                self._queue.add(item)
        if plural == "noderules":
            former = self.rules.pop(name, None)
            if good is not None:
                self.rules[name] = read_spec(RuleSpec, good)
            if former != self.rules.get(name):
                self._rules_changed()

    async def _report(self, item: str) -> None:
        if item in self._outdated:
            await replace_status(self._client, item.split()[0], *self._outdated[item])


def _status(plural: str, manifest: Json) -> Json:
    check = _CHECKS[plural]
    outcome = attempt(check, manifest["spec"])
    status = dict(manifest.get("status", {}))
    last_good = status.pop("lastGood", None)
    if not isinstance(outcome, Fault):
        if plural in _WITH_LAST_GOOD:
            status["lastGood"] = manifest["spec"]
    elif last_good is not None and not isinstance(attempt(check, last_good), Fault):
        status["lastGood"] = last_good
        outcome = Fault(outcome.reason, f"{outcome.message}; its last good spec stays in force")
    return status | {"conditions": validity(outcome, manifest)}
