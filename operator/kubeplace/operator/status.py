"""Writes usage and conditions into the status of our resources, coalesced, and only when they differ."""

import asyncio
import time
from collections.abc import Callable
from http import HTTPStatus
from itertools import islice

from kubeplace.api.names import Json
from kubeplace.cluster.claims import allocation_path
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.queue import WorkQueue
from kubeplace.discovery.providers import Trouble
from kubeplace.operator.conditions import Condition, ready, stamped
from kubeplace.operator.stored import Record, Stored
from kubeplace.placement import words
from kubeplace.placement.amounts import ONE, format_amount, parse_amount
from kubeplace.placement.forest import Fault
from kubeplace.placement.names import CARD_CLASSES, DISABLED
from kubeplace.state.mirror import Mirror

# A busy inventory is written at most this often.
_COALESCE_SECONDS = 1.0
# Few, so that reports never crowd out claims.
_WORKERS = 2
# A pod changes the usage of three or four Inventories, and each such write costs the API server more than
# the pod's claim. So while this many Allocations have changed within these seconds, usage trickles.
_BURST_CLAIMS, _BURST_SECONDS = 20, 4.0
# Usage then gets what the claims leave of this many writes a second, and at least one.
_WRITES_A_SECOND = 20


class Trickle:
    """Lets items through one by one, oldest first, during a burst of claims, and all at once after it."""

    def __init__(self, resume: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._resume, self._clock = resume, clock
        # When each of the latest claims changed, oldest first.
        self._claims: dict[str, float] = {}
        self._held: dict[str, None] = {}
        self._due = ""
        self._ticking = False

    def claim_changed(self, key: str) -> None:
        self._claims.pop(key, None)
        self._claims[key] = self._clock()
        if len(self._claims) > _BURST_CLAIMS:
            del self._claims[next(iter(self._claims))]

    def admits(self, item: str) -> bool:
        """Return whether the item may be written now. If not, it is resumed when its turn has come."""
        if item == self._due or not self._in_burst():
            self._due = ""
            return True
        self._held[item] = None
        if not self._ticking:
            self._tick_later()
        return False

    def tick(self) -> None:
        self._ticking = False
        for item in list(islice(self._held, 1 if self._in_burst() else None)):
            del self._held[item]
            self._due = item
            self._resume(item)
        if self._held:
            self._tick_later()

    def pause(self) -> float:
        """Return the seconds between two turns."""
        return 1 / max(_WRITES_A_SECOND - self._claims_a_second(), 1)

    def _tick_later(self) -> None:
        self._ticking = True
        asyncio.get_running_loop().call_later(self.pause(), self.tick)

    def _in_burst(self) -> bool:
        return self._claims_a_second() > _BURST_CLAIMS / _BURST_SECONDS

    def _claims_a_second(self) -> float:
        if len(self._claims) < _BURST_CLAIMS:
            return 0
        return _BURST_CLAIMS / max(self._clock() - next(iter(self._claims.values())), 1e-3)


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
        self._trickle = Trickle(self.queue.add)
        self._changed: dict[str, None] = {}

    def changed(self, plural: str, key: str) -> None:
        # Only an Allocation that comes or goes counts towards a burst. Our own writes have a node's claims
        # counted again, and would otherwise keep the burst alive.
        if plural == "allocations" and (plural, key) not in self._stored.records:
            self._trickle.claim_changed(key)
        if not self._changed:
            asyncio.get_running_loop().call_later(_COALESCE_SECONDS, self._flush)
        self._changed[f"{plural} {key}"] = None

    def _flush(self) -> None:
        """Queue all that have changed. They share one timer, since a timer each costs more than the check."""
        changed, self._changed = self._changed, {}
        for item in changed:
            self.queue.add(item)

    def provider_changed(self, name: str) -> None:
        for address in (("resourceproviders", name), *self._stored.inventories_of(name)):
            self.changed(*address)

    def trouble_changed(self, name: str) -> None:
        self.changed("resourceproviders", name)
        record = self._stored.records.get(("resourceproviders", name))
        if record and record.node:
            for key in self._mirror.keys_on(record.node):
                self.changed("allocations", key)

    async def sweep(self) -> None:
        await self.queue.add_slowly(" ".join(address) for address in list(self._stored.records))

    async def _report(self, item: str) -> None:
        plural, _, key = item.partition(" ")
        record = self._stored.records.get((plural, key))
        if record is None:
            return
        if record.node and self._syncing(record.node):
            # A tree that is half written has faults that are about to go.
            self.changed(plural, key)
            return
        status: Json = {}
        if plural == "inventories":
            status, conditions = self._inventory(key, record)
        else:
            conditions = self._provider(key) if plural == "resourceproviders" else self._allocation(key)
        former = record.status
        if conditions:
            status["conditions"] = stamped(conditions, former, record.generation)
        usage_alone = all(status.get(part) == former.get(part) for part in ("conditions", "capacity"))
        if status != former and (not usage_alone or self._trickle.admits(item)):
            is_claim = plural == "allocations"
            target = allocation_path(key, "status") if is_claim else path(plural, key, "", "status")
            patch = {"metadata": {"uid": record.uid}, "status": dict.fromkeys(former) | status}
            try:
                await self._client.patch(target, patch)
            except ClusterError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise

    def _provider(self, name: str) -> list[Condition]:
        forest = self._mirror.ledger.forest
        fault, provider = forest.fault(name), forest.providers.get(name)
        trouble = self._trouble_of(name)
        if not fault and trouble:
            return [Condition("Ready", trouble.serves, trouble.reason, trouble.message)]
        if not fault and provider and DISABLED in provider.traits:
            fault = Fault(
                "Disabled", "a trait in its spec takes it out of service, so it takes no new claims"
            )
        return [ready(fault, "InTree")]

    def _inventory(self, name: str, record: Record) -> tuple[Json, list[Condition]]:
        ledger = self._mirror.ledger
        fault = self._mirror.inventory_fault(name)
        spec = record.spec
        provider, resource_class = spec["provider"], spec["resourceClass"]
        inventory = ledger.forest.inventories(provider).get(resource_class)
        conditions = [ready(fault, "InLedger")]
        if inventory is None or (fault and fault.reason == "Duplicate"):
            return {}, conditions
        capacity, used = inventory.capacity, ledger.used((provider, resource_class))
        if ledger.is_over_capacity((provider, resource_class)):
            message = f"{words.overdrawn(resource_class, used, capacity)}; it takes no new claims"
            conditions.append(Condition("OverCapacity", True, "UsedAboveCapacity", message))
        if parse_amount(spec.get("allocationRatio", 1)) > ONE >= inventory.ratio:
            message = (
                "the kubelet admits CPU and memory against allocatable, so an allocationRatio of 1 applies"
            )
            conditions.append(Condition("RatioIgnored", True, "KubeletAdmission", message))
        amounts = {"capacity": capacity, "used": used, "free": max(capacity - used, 0)}
        return {key: format_amount(amount) for key, amount in amounts.items()}, conditions

    def _allocation(self, key: str) -> list[Condition]:
        """Return a Degraded condition, or none while all is well, which saves a write for each pod."""
        forest = self._mirror.ledger.forest
        claim = self._mirror.claims.get(key)
        if not claim:
            return []
        for provider, resource_class in claim.holding.uses:
            fault = forest.fault(provider)
            if not fault and resource_class not in forest.inventories(provider):
                fault = Fault("MissingInventory", f"{provider} has no {words.class_name(resource_class)}")
            if fault:
                return [Condition("Degraded", True, fault.reason, fault.message)]
            trouble = self._trouble_of(provider) if resource_class in CARD_CLASSES else None
            if trouble:
                return [Condition("Degraded", True, trouble.reason, f"{provider}: {trouble.message}")]
        return []
