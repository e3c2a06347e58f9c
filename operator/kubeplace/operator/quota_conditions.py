"""Keeps each PlacementQuota's Ready condition, which depends on its spec and on its place in the tree."""

from collections.abc import Callable, Mapping

import msgspec
from msgspec import Raw

from kubeplace.api.names import Json
from kubeplace.api.quotas import QuotaSpec
from kubeplace.api.schema import read_spec
from kubeplace.cluster.client import Client
from kubeplace.cluster.queue import WorkQueue
from kubeplace.operator.conditions import attempt, replace_status, validity
from kubeplace.placement.forest import Fault
from kubeplace.policy.quota_tree import Quota, QuotaTree


class QuotaConditions:
    """Its queue must not run before all quotas are listed, or parents would seem to be missing."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._manifests: dict[str, Json] = {}
        # It is None from a change of any spec until the next quota is judged. All quotas are queued by then.
        self._faults: Mapping[str, Fault] | None = None
        self.queue = WorkQueue("condition of the quota", self._judge, 1)

    def set(self, name: str, raw: Raw | None) -> None:
        former = self._manifests.pop(name, {})
        if raw is not None:
            self._manifests[name] = msgspec.json.decode(raw, type=Json)
            self.queue.add(name)
        if self._faults is not None and former.get("spec") != self._manifests.get(name, {}).get("spec"):
            self._faults = None
            for other in self._manifests:
                self.queue.add(other)

    async def _judge(self, name: str) -> None:
        if self._faults is None:
            quotas = [_in_force(key, one["spec"]) for key, one in self._manifests.items()]
            self._faults = QuotaTree(quotas).faults
        manifest = self._manifests.get(name)
        if manifest is None:
            return
        outcome = attempt(_reader(name), manifest["spec"])
        fault = outcome if isinstance(outcome, Fault) else self._faults.get(name)
        status = manifest.get("status", {}) | {"conditions": validity(fault, manifest)}
        await replace_status(self._client, "placementquotas", manifest, status)


def _reader(name: str) -> Callable[[Json], Quota]:
    return lambda spec: read_spec(QuotaSpec, spec).to_core(name, {})


def _in_force(name: str, spec: Json) -> Quota:
    """Return the quota as the tree has it. A bad weight does not take it out of force."""
    outcome = attempt(_reader(name), spec | {"weight": 1})
    return Quota(name) if isinstance(outcome, Fault) else outcome
