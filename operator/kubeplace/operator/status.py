"""Writes usage and conditions into the status of our resources, coalesced, and only when they differ."""

from collections.abc import Callable
from http import HTTPStatus

from kubeplace.api.discovery.providers import Trouble
from kubeplace.api.mirror import Mirror
from kubeplace.api.names import Json
from kubeplace.cluster.claims import allocation_path
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.queue import WorkQueue
from kubeplace.operator.conditions import Condition, ready, stamped
from kubeplace.operator.stored import Record, Stored
from kubeplace.placement.amounts import ONE, format_amount, parse_amount
from kubeplace.placement.forest import Fault
from kubeplace.placement.names import CARD_CLASSES, DISABLED

# A busy inventory is written at most this often.
_COALESCE_SECONDS = 1.0
# Few, so that reports never crowd out claims.
_WORKERS = 2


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
        status = figures | (
            {"conditions": stamped(conditions, record.status, record.generation)} if conditions else {}
        )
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

    def _provider(self, name: str) -> list[Condition]:
        forest = self._mirror.ledger.forest
        fault, provider = forest.fault(name), forest.providers.get(name)
        if not fault and (trouble := self._trouble_of(name)):
            fault = Fault(trouble.reason, trouble.message)
        if not fault and provider and DISABLED in provider.traits:
            fault = Fault("Disabled", f"it has the trait {DISABLED}, and takes no new claims")
        return [ready(fault, "InTree")]

    def _inventory(self, name: str, record: Record) -> tuple[Json, list[Condition]]:
        ledger, fault = self._mirror.ledger, self._mirror.inventory_fault(name)
        provider, resource_class = record.spec["provider"], record.spec["resourceClass"]
        inventory = ledger.forest.inventories(provider).get(resource_class)
        conditions = [ready(fault, "InLedger")]
        if inventory is None or (fault and fault.reason == "Duplicate"):
            return {}, conditions
        capacity, used = inventory.capacity, ledger.used((provider, resource_class))
        if used > capacity:
            message = f"{format_amount(used)} is used of {format_amount(capacity)}; it takes no new claims"
            conditions.append(Condition("OverCapacity", True, "UsedAboveCapacity", message))
        if parse_amount(record.spec.get("allocationRatio", 1)) > ONE >= inventory.ratio:
            message = (
                "the kubelet admits CPU and memory against allocatable, so an allocationRatio of 1 applies"
            )
            conditions.append(Condition("RatioIgnored", True, "KubeletAdmission", message))
        amounts = {"capacity": capacity, "used": used, "free": max(capacity - used, 0)}
        return {key: format_amount(amount) for key, amount in amounts.items()}, conditions

    def _allocation(self, key: str) -> list[Condition]:
        """None while all is well, which saves a write for each pod."""
        forest, claim = self._mirror.ledger.forest, self._mirror.claims.get(key)
        for provider, resource_class in claim.holding.uses if claim else ():
            if fault := forest.fault(provider):
                return [Condition("Degraded", True, fault.reason, fault.message)]
            if resource_class not in forest.inventories(provider):
                return [
                    Condition("Degraded", True, "MissingInventory", f"{provider} has no {resource_class}")
                ]
            if resource_class in CARD_CLASSES and (trouble := self._trouble_of(provider)):
                return [Condition("Degraded", True, trouble.reason, f"{provider}: {trouble.message}")]
        return []
