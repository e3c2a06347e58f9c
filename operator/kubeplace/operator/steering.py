"""Checks policies, flavors and node rules, says so in their status, and keeps the rules in force."""

import asyncio
from collections.abc import Callable
from functools import partial

import msgspec
from msgspec import Raw

from kubeplace.api.extra_specs import read_extra_specs
from kubeplace.api.names import Json
from kubeplace.api.node_rules import check_rule
from kubeplace.api.policies import build
from kubeplace.api.policy_kinds import FlavorSpec, PolicySpec, RuleSpec
from kubeplace.api.schema import read_spec
from kubeplace.cluster.client import JSON_PATCH, Client, path
from kubeplace.cluster.queue import WorkQueue
from kubeplace.cluster.watch import Watch, Watches
from kubeplace.operator.conditions import ready, stamped
from kubeplace.placement.errors import InputError
from kubeplace.placement.forest import Fault

_CHECKS: dict[str, Callable[[object], object]] = {
    "placementpolicies": lambda spec: build(read_spec(PolicySpec, spec)),
    "flavors": lambda spec: read_extra_specs(read_spec(FlavorSpec, spec).extra_specs).stated.read(),
    "noderules": lambda spec: check_rule(read_spec(RuleSpec, spec)),
}


class Steering:
    def __init__(self, client: Client, rules_changed: Callable[[], None]) -> None:
        self._client, self._rules_changed = client, rules_changed
        self.rules: dict[str, RuleSpec] = {}
        # By "plural name": the patch that its status needs.
        self._patches: dict[str, list[Json]] = {}
        self._queue = WorkQueue("status of", self._report, 1)
        self.watches = Watches(*(Watch(client, plural, partial(self._set, plural)) for plural in _CHECKS))

    async def run(self) -> None:
        await asyncio.gather(self._queue.run(), self.watches.run())

    def _set(self, plural: str, name: str, raw: Raw | None) -> None:
        item, good = f"{plural} {name}", None
        self._patches.pop(item, None)
        if raw is not None:
            manifest = msgspec.json.decode(raw, type=Json)
            status = _status(plural, manifest)
            good = status.get("lastGood")
            if status != manifest.get("status"):
                self._patches[item] = [{"op": "add", "path": "/status", "value": status}]
                self._queue.add(item)
        if plural == "noderules":
            former = self.rules.pop(name, None)
            self.rules.update({} if good is None else {name: read_spec(RuleSpec, good)})
            if former != self.rules.get(name):
                self._rules_changed()

    async def _report(self, item: str) -> None:
        if patch := self._patches.get(item):
            plural, name = item.split()
            await self._client.patch(path(plural, name, "", "status"), patch, JSON_PATCH)


def _status(plural: str, manifest: Json) -> Json:
    former, fault = manifest.get("status", {}), None
    good = former.get("lastGood")
    try:
        _CHECKS[plural](manifest["spec"])
        good = None if plural == "flavors" else manifest["spec"]
    except InputError as error:
        fault = Fault("Invalid", f"{error}{'' if good is None else '; its last good spec stays in force'}")
    conditions = stamped([ready(fault, "Valid")], former, manifest["metadata"]["generation"])
    return {"conditions": conditions} | ({} if good is None else {"lastGood": good})
