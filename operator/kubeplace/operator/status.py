"""Writes usage and conditions into the status of our resources, coalesced, and only when they differ."""

from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from kubeplace.api.discovery.providers import Trouble
from kubeplace.api.mirror import Mirror
from kubeplace.api.names import Json
from kubeplace.cluster.claims import allocation_path
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.queue import WorkQueue
from kubeplace.operator.stored import Record, Stored
from kubeplace.placement.amounts import ONE, format_amount, parse_amount
from kubeplace.placement.forest import Fault
from kubeplace.placement.names import CARD_CLASSES, DISABLED

# A busy inventory is written at most this often.
_COALESCE_SECONDS = 1.0
# Few, so that reports never crowd out claims.
_WORKERS = 2


class _Condition(NamedTuple):
    type: str
    holds: bool
    reason: str
    message: str = ""


def _ready(fault: Fault | None, reason: str) -> _Condition:
    return (
        _Condition("Ready", False, fault.reason, fault.message)
        if fault
        else _Condition("Ready", True, reason)
    )


class StatusReport:
    def __init__(
        self,
        client: Client,
        mirror: Mirror,
        stored: Stored,
        trouble_of: Callable[[str], Trouble | None],
        syncing: Callable[[str], bool],
    ) -> None:
        self._client, self._mirror, self._stored = client, mirror, stored
        self._trouble_of, self._syncing = trouble_of, syncing
        self.queue = WorkQueue("status of", self._report, _WORKERS)

    def changed(self, plural: str, key: str) -> None:
        self.queue.add_after(f"{plural} {key}", _COALESCE_SECONDS)

    def provider_changed(self, name: str) -> None:
        for address in (("resourceproviders", name), *self._stored.inventories_of(name)):
            self.changed(*address)

    def trouble_changed(self, name: str) -> None:
        self.changed("resourceproviders", name)
        record = self._stored.records.get(("resourceproviders", name))
        for key in self._mirror.keys_on(record.node) if record and record.node else ():
            self.changed("allocations", key)

    def sweep(self) -> None:
        for plural, key in self._stored.records:
            self.queue.add(f"{plural} {key}")

    async def _report(self, item: str) -> None:
        plural, _, key = item.partition(" ")
        record = self._stored.records.get((plural, key))
        if record is None:
            return
        if record.node and self._syncing(record.node):
            # A tree that is half written has faults that are about to go.
            self.changed(plural, key)
            return
        figures: Json = {}
        if plural == "inventories":
            figures, conditions = self._inventory(key, record)
        else:
            conditions = self._provider(key) if plural == "resourceproviders" else self._allocation(key)
        status = figures | ({"conditions": _stamped(conditions, record)} if conditions else {})
        if status != record.status:
            target = (
                allocation_path(key, "status") if plural == "allocations" else path(plural, key, "", "status")
            )
            patch = {"metadata": {"uid": record.uid}, "status": dict.fromkeys(record.status) | status}
            try:
                await self._client.patch(target, patch)
            except ClusterError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise

    def _provider(self, name: str) -> list[_Condition]:
        forest = self._mirror.ledger.forest
        fault, provider = forest.fault(name), forest.providers.get(name)
        if not fault and (trouble := self._trouble_of(name)):
            fault = Fault(trouble.reason, trouble.message)
        if not fault and provider and DISABLED in provider.traits:
            fault = Fault("Disabled", f"it has the trait {DISABLED}, and takes no new claims")
        return [_ready(fault, "InTree")]

    def _inventory(self, name: str, record: Record) -> tuple[Json, list[_Condition]]:
        ledger, fault = self._mirror.ledger, self._mirror.inventory_fault(name)
        provider, resource_class = record.spec["provider"], record.spec["resourceClass"]
        inventory = ledger.forest.inventories(provider).get(resource_class)
        conditions = [_ready(fault, "InLedger")]
        if inventory is None or (fault and fault.reason == "Duplicate"):
            return {}, conditions
        capacity, used = inventory.capacity, ledger.used((provider, resource_class))
        if used > capacity:
            message = f"{format_amount(used)} is used of {format_amount(capacity)}; it takes no new claims"
            conditions.append(_Condition("OverCapacity", True, "UsedAboveCapacity", message))
        if parse_amount(record.spec.get("allocationRatio", 1)) > ONE >= inventory.ratio:
            message = (
                "the kubelet admits CPU and memory against allocatable, so an allocationRatio of 1 applies"
            )
            conditions.append(_Condition("RatioIgnored", True, "KubeletAdmission", message))
        amounts = {"capacity": capacity, "used": used, "free": max(capacity - used, 0)}
        return {key: format_amount(amount) for key, amount in amounts.items()}, conditions

    def _allocation(self, key: str) -> list[_Condition]:
        """None while all is well, which saves a write for each pod."""
        forest, claim = self._mirror.ledger.forest, self._mirror.claims.get(key)
        for provider, resource_class in claim.holding.uses if claim else ():
            if fault := forest.fault(provider):
                return [_Condition("Degraded", True, fault.reason, fault.message)]
            if resource_class not in forest.inventories(provider):
                return [
                    _Condition("Degraded", True, "MissingInventory", f"{provider} has no {resource_class}")
                ]
            if resource_class in CARD_CLASSES and (trouble := self._trouble_of(provider)):
                return [_Condition("Degraded", True, trouble.reason, f"{provider}: {trouble.message}")]
        return []


def _stamped(conditions: list[_Condition], record: Record) -> list[Json]:
    since = {(c["type"], c["status"]): c["lastTransitionTime"] for c in record.status.get("conditions", ())}
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return [
        {
            "type": condition.type,
            "status": str(condition.holds),
            "reason": condition.reason,
            "message": condition.message,
            "observedGeneration": record.generation,
            "lastTransitionTime": since.get((condition.type, str(condition.holds)), now),
        }
        for condition in conditions
    ]
