"""Keeps an Allocation for each ResourceClaim that holds cards, so that they count as used."""

from collections import Counter, defaultdict
from fractions import Fraction

import msgspec
from msgspec import Raw, Struct

from kubeplace._moved import forward
from kubeplace.api.names import Json
from kubeplace.cluster.claims import allocation_path, record
from kubeplace.cluster.client import Client
from kubeplace.cluster.queue import WorkQueue
from kubeplace.cluster.watch import Meta
from kubeplace.discovery.dra import share_of
from kubeplace.discovery.pools import pools
from kubeplace.operator.sources import Sources
from kubeplace.operator.stored import FIELD_MANAGER
from kubeplace.placement.names import CARD_CLASSES
from kubeplace.placement.providers import Cell
from kubeplace.state.claims import Holding
from kubeplace.state.consumers import Consumer
from kubeplace.state.mirror import Mirror
from kubeplace.workload.native import read_quantity

_WORKERS = 4


class _Result(Struct, rename="camel"):
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None
    consumed_capacity: Json = {}


class _Claim(Struct):
    metadata: Meta
    status: Json = {}


class ResourceClaimSync:
    """Its keys are those of the Allocations, which are named after their claims' UIDs."""

    def __init__(self, client: Client, mirror: Mirror, sources: Sources) -> None:
        self._client, self._mirror, self._sources = client, mirror, sources
        self._claims: dict[str, tuple[Meta, list[_Result]]] = {}
        self._of_pool: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        # The UIDs of our own writes, which the mirror may not have seen yet.
        self._written: dict[str, str] = {}
        self.queue = WorkQueue("resource claim", self._sync, _WORKERS)

    def claim_changed(self, key: str, raw: Raw | None) -> None:
        if key in self._claims:
            for pool in {(result.driver, result.pool) for result in self._claims.pop(key)[1]}:
                self._of_pool[pool].discard(key)
                if not self._of_pool[pool]:
                    del self._of_pool[pool]
        if raw is not None:
            claim = msgspec.json.decode(raw, type=_Claim)
            given = claim.status.get("allocation", {}).get("devices", {}).get("results", [])
            if results := [r for r in msgspec.convert(given, list[_Result]) if not r.admin_access]:
                self._claims[key] = claim.metadata, results
            for result in results:
                self._of_pool[result.driver, result.pool].add(key)
        self.queue.add(key)

    def node_changed(self, node: str) -> None:
        for spec in self._sources.slices(node):
            for key in self._of_pool.get((spec.driver, spec.pool.name), ()):
                self.queue.add(key)

    def allocation_changed(self, key: str) -> None:
        if key in self._claims:
            self.queue.add(key)

    def sweep(self) -> None:
        for key in self._claims:
            self.queue.add(key)

    async def _sync(self, key: str) -> None:
        stored = self._mirror.claims.get(key)
        if key not in self._claims:
            if uid := stored.uid if stored and not stored.pod_uid else self._written.get(key):
                await self._client.delete(allocation_path(key), uid)
            self._written.pop(key, None)
            return
        metadata, results = self._claims[key]
        holding = self._holding(results)
        # While a driver restarts, its slices are gone and its claims hold what they held.
        if holding.uses and not (stored and stored.holding == holding):
            consumer = Consumer.resource_claim(metadata.namespace, metadata.name, metadata.uid)
            self._written[key] = await record(self._client, consumer, holding, FIELD_MANAGER)

    def _holding(self, results: list[_Result]) -> Holding:
        uses: Counter[Cell] = Counter()
        nodes = set()
        for result in results:
            if node := self._sources.node_of_pool.get((result.driver, result.pool)):
                nodes.add(node)
                uses.update(self._uses(node, result))
        return Holding(nodes.pop() if len(nodes) == 1 else None, dict(sorted(uses.items())), {})

    def _uses(self, node: str, result: _Result) -> dict[Cell, int]:
        ledger = self._mirror.ledger
        tree, forest = ledger.tree_of_node(node), ledger.forest
        pool = next(
            p for p in pools(self._sources.slices(node)) if (p.driver, p.name) == (result.driver, result.pool)
        )
        device = next((device for device in pool.devices if device.name == result.device), None)
        if tree is None or device is None:
            return {}
        identity, share = share_of(pool, device)
        if device.memory and (memory := result.consumed_capacity.get("memory")):
            share *= min(read_quantity("consumedCapacity", memory) / device.memory, Fraction(1))
        return {
            (name, resource_class): max(amount - amount % inventory.step_size, inventory.min_unit)
            for name in tree.names
            if (card := forest.providers[name].device) and card.id == identity
            for resource_class, inventory in forest.inventories(name).items()
            if resource_class in CARD_CLASSES and (amount := int(inventory.capacity * share))
        }


forward(__name__)
