"""Keeps each Node's providers and inventories equal to what the Node says."""

import hashlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from kubeplace.api import names
from kubeplace.api.mirror import Mirror
from kubeplace.api.names import Json, derived
from kubeplace.api.nodes import NodeReading, read_node
from kubeplace.cluster.client import Client, path
from kubeplace.cluster.queue import WorkQueue
from kubeplace.operator.stored import FIELD_MANAGER, Address, Record, Stored
from kubeplace.placement.amounts import parse_amount
from kubeplace.placement.names import DISABLED

_PLURALS = {"ResourceProvider": "resourceproviders", "Inventory": "inventories"}
_WORKERS = 8


def _trim(node: Mapping[str, Any]) -> Json:
    """All that `read_node` looks at, so that a heartbeat is no change."""
    metadata, status = node["metadata"], node.get("status", {})
    return {
        "metadata": {
            "name": metadata["name"],
            "uid": metadata["uid"],
            "labels": dict(metadata.get("labels", {})),
        },
        "status": {key: dict(status.get(key, {})) for key in ("capacity", "allocatable")},
    }


class NodeSync:
    """`synced` is told of each node whose sync has ended."""

    def __init__(self, client: Client, mirror: Mirror, stored: Stored, synced: Callable[[str], None]) -> None:
        self._client, self._mirror, self._stored, self._synced = client, mirror, stored, synced
        self._nodes: dict[str, Json] = {}
        # Nodes with cards or inventories that they no longer report, and that are kept for now.
        self._keeping: set[str] = set()
        # Why a node's cards could not be read.
        self.problems: dict[str, str] = {}
        self.queue = WorkQueue("node", self._sync, _WORKERS)

    def node_changed(self, name: str, node: Mapping[str, Any] | None) -> None:
        former = self._nodes.pop(name, None)
        if node is not None:
            self._nodes[name] = _trim(node)
        if former != self._nodes.get(name):
            self.queue.add(name)

    def usage_changed(self, provider: str) -> None:
        """What is kept only because it is in use goes with its last consumer."""
        record = self._stored.records.get(("resourceproviders", provider))
        if record and record.node and record.node in self._keeping:
            self.queue.add(record.node)

    def sweep(self) -> None:
        for name in self._nodes.keys() | self._stored.nodes():
            self.queue.add(name)

    async def _sync(self, name: str) -> None:
        node = self._nodes.get(name)
        reading, writes, deletions = self._differences(name, node)
        if writes or deletions:
            # Never write from a cache that may be behind: the Node may be gone, or back as another.
            live = await self._client.get(path("nodes", name))
            if self._nodes.get(name) is node:
                self._nodes.pop(name, None)
                self._nodes.update({name: _trim(live)} if live else {})
            node = live and _trim(live)
            reading, writes, deletions = self._differences(name, node)
        for (plural, key), uid in deletions:
            await self._client.delete(path(plural, key), uid)
        for manifest in writes:
            await self._apply(manifest)

        if node and reading.problem and reading.problem != self.problems.get(name):
            await self._warn(node, reading.problem)
        self.problems.pop(name, None)
        self.problems.update({name: reading.problem} if reading.problem else {})
        self._synced(name)

    async def _apply(self, manifest: Json) -> None:
        address = _address(manifest)
        before = self._stored.records.get(address)
        applied = await self._client.apply(path(*address), manifest, FIELD_MANAGER)
        # The watch may be slower than the next sync, which would then write this again.
        if self._stored.records.get(address) is before:
            self._stored.put(address, Record.of(applied))

    def _differences(
        self, name: str, node: Json | None
    ) -> tuple[NodeReading, list[Json], list[tuple[Address, str]]]:
        records, owned = self._stored.records, self._stored.of_node(name)
        reading = read_node(node) if node else NodeReading([])
        wanted = {_address(manifest): manifest for manifest in reading.manifests}
        for plural, key in wanted:
            if (record := records.get((plural, key))) and record.node not in (None, name):
                problem = f"the name {key} is taken by a provider of node {record.node}"
                return NodeReading([], problem), [], []
        # Labels that cannot be read are no evidence that the cards are gone.
        unwanted = set() if reading.problem else owned - wanted.keys()
        kept = self._to_keep(unwanted, node) if node else set()
        (self._keeping.add if kept else self._keeping.discard)(name)
        retired = {
            (plural, key): _disabled(key, records[plural, key])
            for plural, key in kept
            if plural != "inventories"
        }
        writes = []
        for address, found in (retired | wanted).items():
            manifest = _complete(found, node or {}, records.get(address))
            if not _is_stored(manifest, records.get(address)):
                writes.append(manifest)
        return (
            reading,
            writes,
            [(address, records[address].uid) for address in sorted(unwanted - kept, reverse=True)],
        )

    def _to_keep(self, unwanted: set[Address], node: Json) -> set[Address]:
        """Deleting a card in use would hide its pod, and an edited one would lose its settings."""
        ledger, kept = self._mirror.ledger, set()
        for address in unwanted:
            record = self._stored.records[address]
            provider = record.spec.get("provider", address[1])
            in_use = ledger.used((provider, record.spec.get("resourceClass", "")))
            same_node = record.node_uid == node["metadata"]["uid"]
            if (in_use or record.edited) and same_node and provider != record.node:
                card = "resourceproviders", provider
                kept |= {card, *self._stored.inventories_of(provider)} if card in unwanted else {address}
        return kept & unwanted

    async def _warn(self, node: Json, problem: str) -> None:
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        # Named after its content, so that a restart does not repeat it.
        event_name = derived(f"{name}.{_digest([uid, problem])}")
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": event_name},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid},
            "type": "Warning",
            "reason": "CardsUnreadable",
            "message": problem,
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        await self._client.apply(path("events", event_name, "default"), event, FIELD_MANAGER)


def _address(manifest: Json) -> Address:
    return _PLURALS[manifest["kind"]], manifest["metadata"]["name"]


def _disabled(name: str, record: Record) -> Json:
    spec: Json = {key: record.spec[key] for key in ("parent", "device") if key in record.spec}
    spec["traits"] = sorted({*record.spec.get("traits", ()), DISABLED})
    return {
        "apiVersion": names.API_VERSION,
        "kind": "ResourceProvider",
        "metadata": {"name": name},
        "spec": spec,
    }


def _digest(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:12]


def _complete(manifest: Json, node: Json, record: Record | None) -> Json:
    """With its owner, and a digest: a field that we no longer set shows in nothing else."""
    spec, owner = manifest["spec"], node["metadata"]
    reserved = record.spec.get("reserved", 0) if record else 0
    if "total" in spec and parse_amount(reserved) > parse_amount(spec["total"]):
        # The schema would refuse the lower total, and the old one would stay. This too leaves no capacity.
        spec = spec | {"total": reserved}
    metadata = {
        "name": manifest["metadata"]["name"],
        "labels": {names.NODE: derived(owner["name"], names.MAX_LABEL)},
        "annotations": {names.SYNCED: _digest([spec, owner["uid"]])},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": owner["name"], "uid": owner["uid"]}],
    }
    return manifest | {"metadata": metadata, "spec": spec}


def _is_stored(manifest: Json, record: Record | None) -> bool:
    if record is None or record.synced != manifest["metadata"]["annotations"][names.SYNCED]:
        return False
    return _contains(record.spec, manifest["spec"])


def _contains(actual: Any, wanted: Any) -> bool:
    """An administrator's fields and list items may be there besides ours."""
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(_contains(actual.get(key), wanted[key]) for key in wanted)
    return set(wanted) <= set(actual or ()) if isinstance(wanted, list) else bool(actual == wanted)
