"""Keeps each Node's providers and inventories equal to what its sources of discovery say."""

from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any, NamedTuple

from kubeplace.api.names import KEPT, Json
from kubeplace.api.policy_kinds import RuleSpec
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.events import warn
from kubeplace.cluster.filter_inputs import FilterInputs
from kubeplace.cluster.queue import WorkQueue
from kubeplace.discovery.hami import REGISTER
from kubeplace.discovery.node_rules import ruled
from kubeplace.discovery.nodes import NodeReading, read_node
from kubeplace.discovery.providers import Trouble, provider
from kubeplace.operator.sources import Sources
from kubeplace.operator.stored import FIELD_MANAGER, Address, Record, Stored
from kubeplace.operator.writes import to_apply
from kubeplace.placement.counting import COUNTED
from kubeplace.placement.names import DISABLED
from kubeplace.state.mirror import Mirror

_PLURALS = {"ResourceProvider": "resourceproviders", "Inventory": "inventories"}
_WORKERS = 8
_CONFLICT_SECONDS = 0.2
# The most disagreements that a condition gives.
_TOLD = 8


class _Differences(NamedTuple):
    troubles: dict[str, Trouble]
    writes: list[Json]
    # With their UIDs.
    deletions: list[tuple[Address, str]]
    disagreements: Sequence[str] = ()


def _trim(node: Mapping[str, Any]) -> Json:
    """Return only what `read_node` and the node filters look at, so that a heartbeat is no change."""
    metadata, status = node["metadata"], node.get("status", {})
    return {
        "metadata": {
            "name": metadata["name"],
            "uid": metadata["uid"],
            "labels": dict(metadata.get("labels", {})),
            "annotations": {key: metadata.get("annotations", {}).get(key) for key in (REGISTER, KEPT)},
        },
        "spec": {
            key: value for key, value in node.get("spec", {}).items() if key in ("taints", "unschedulable")
        },
        "status": {key: dict(status.get(key, {})) for key in ("capacity", "allocatable")},
    }


class NodeSync:
    """Reconciles Nodes. It calls `troubled` with each provider whose trouble has come, changed or gone."""

    def __init__(
        self,
        client: Client,
        mirror: Mirror,
        stored: Stored,
        sources: Sources,
        rules: Mapping[str, RuleSpec],
        troubled: Callable[[str], None],
        *,
        require_agent: bool,
        filter_inputs: FilterInputs | None = None,
        evicts_over_share: bool = False,
    ) -> None:
        self._client, self._mirror, self._stored, self._sources = client, mirror, stored, sources
        self._rules, self._troubled, self._require_agent = rules, troubled, require_agent
        self._evicts_over_share = evicts_over_share
        self.nodes: dict[str, Json] = {}
        # Each is called with the name of a Node at each of its events.
        self.watchers: list[Callable[[str], None]] = []
        # Grows whenever `nodes` changes.
        self.version = 0
        # The pods on those nodes and their storage, for whoever runs the node filters.
        self.filter_inputs = filter_inputs or FilterInputs()
        # Nodes with cards or inventories that they no longer report, and that are kept for now.
        self._keeping: set[str] = set()
        # By node and provider.
        self._troubles: dict[str, dict[str, Trouble]] = {}
        # By node. They raise no event, since sources differ for a while whenever a node's cards change.
        self._disagreements: dict[str, str] = {}
        self.queue = WorkQueue("node", self._sync, _WORKERS)

    def node_changed(self, name: str, node: Mapping[str, Any] | None) -> None:
        former = self.nodes.pop(name, None)
        if node is not None:
            self.nodes[name] = _trim(node)
        if former != self.nodes.get(name):
            self.version += 1
            self.queue.add(name)
        for tell in self.watchers:
            tell(name)

    def trouble_of(self, name: str) -> Trouble | None:
        record = self._stored.records.get(("resourceproviders", name))
        if not (record and record.node):
            return None
        trouble, disagreement = self._troubles.get(record.node, {}).get(name), self._disagreements.get(name)
        if not disagreement:
            return trouble
        if not trouble and DISABLED in record.spec.get("traits", ()):
            trouble = Trouble("Disabled", "a trait in its spec takes it out of service")
        if trouble:
            return Trouble(trouble.reason, f"{trouble.message}; its sources disagree: {disagreement}")
        return Trouble("SourcesDisagree", disagreement, alarm=False, serves=True)

    def usage_changed(self, name: str) -> None:
        """Queue the provider's node if it keeps a vanished card, which goes with its last consumer."""
        record = self._stored.records.get(("resourceproviders", name))
        if record and record.node and record.node in self._keeping:
            self.queue.add(record.node)

    def sweep(self) -> None:
        for name in self.nodes.keys() | self._stored.nodes():
            self.queue.add(name)

    async def _sync(self, name: str) -> None:
        node = self.nodes.get(name)
        troubles, writes, deletions, disagreements = self._differences(name, node)
        if writes or deletions:
            # Never write from a cache that may be behind: the Node may be gone, or back as another.
            live = await self._client.get(path("nodes", name))
            if self.nodes.get(name) is node:
                self.version += 1
                self.nodes.pop(name, None)
                if live:
                    self.nodes[name] = _trim(live)
            node = live and _trim(live)
            troubles, writes, deletions, disagreements = self._differences(name, node)
        for (plural, key), uid in deletions:
            await self._client.delete(path(plural, key), uid)
        for manifest in writes:
            try:
                await self._apply(manifest)
            except ClusterError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
                self.queue.add_after(name, _CONFLICT_SECONDS)
                return

        self._report_disagreements(name, disagreements)
        await self._report_troubles(name, node, troubles)

    def _report_disagreements(self, name: str, disagreements: Sequence[str]) -> None:
        more = [f"and {len(disagreements) - _TOLD} more"] if len(disagreements) > _TOLD else []
        message = "; ".join([*disagreements[:_TOLD], *more])
        former = self._disagreements.pop(name, "")
        if message:
            self._disagreements[name] = message
        if message != former:
            self._troubled(name)

    async def _report_troubles(self, name: str, node: Json | None, troubles: dict[str, Trouble]) -> None:
        former = self._troubles.get(name, {})
        changed = sorted(key for key in {*former, *troubles} if former.get(key) != troubles.get(key))
        for key in changed:
            trouble = troubles.get(key)
            if node and trouble and trouble.alarm:
                subject = "" if key == name else f"{key}: "
                about = {"kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
                message = subject + trouble.message
                await warn(self._client, about, trouble.reason, message, {"component": FIELD_MANAGER})
        self._troubles.pop(name, None)
        if troubles:
            self._troubles[name] = troubles
        for key in changed:
            self._troubled(key)

    async def _apply(self, manifest: Json) -> None:
        address = _address(manifest)
        before = self._stored.records.get(address)
        applied = await self._client.apply(path(*address), manifest, FIELD_MANAGER)
        # The watch may be slower than the next sync, which would then write this again.
        if self._stored.records.get(address) is before:
            self._stored.put(address, Record.of(applied))

    def _read(self, name: str, node: Json | None) -> NodeReading:
        if node is None:
            return NodeReading([])
        report, slices = self._sources.reports.get(name), self._sources.slices(name)
        reading = read_node(
            node, report, slices, require_agent=self._require_agent, evicts_over_share=self._evicts_over_share
        )
        return ruled(reading, node["metadata"]["labels"], self._rules)

    def _differences(self, name: str, node: Json | None) -> _Differences:
        records = self._stored.records
        reading = self._read(name, node)
        wanted = {_address(manifest): manifest for manifest in reading.manifests}
        for plural, key in wanted:
            record = records.get((plural, key))
            if record and record.node not in (None, name):
                message = f"the name {key} is taken by a provider of node {record.node}"
                return _Differences({name: Trouble("CardsUnreadable", message)}, [], [])
        unwanted = self._stored.of_node(name) - wanted.keys()
        troubles = dict(reading.troubles)
        if reading.problem:
            # A discovery that failed is no evidence that cards are gone, or have recovered.
            unread = {key for _, key in unwanted}
            troubles |= {key: old for key, old in self._troubles.get(name, {}).items() if key in unread}
            unwanted = {address for address in unwanted if self._was_read(address, wanted)}
        kept = self._to_keep(unwanted, node) if node else set()
        if kept:
            self._keeping.add(name)
        else:
            self._keeping.discard(name)
        for address in sorted(kept):
            owner, spec = self._owner(address), records[address].spec
            if "device" in spec:
                wanted[address] = _disabled(owner[1], spec)
                troubles[owner[1]] = Trouble(
                    "Vanished", "its node no longer reports it; it is kept while it is in use or edited"
                )
            elif owner in wanted and owner not in kept and spec.get("resourceClass") in COUNTED:
                wanted[owner] = _disabled(owner[1], wanted[owner]["spec"])
                troubles[owner[1]] = Trouble("Disabled", "it serves only through its slices", alarm=False)
        writes = (to_apply(one, node or {}, records.get(address)) for address, one in wanted.items())
        deletions = [(address, records[address].uid) for address in sorted(unwanted - kept, reverse=True)]
        return _Differences(troubles, list(filter(None, writes)), deletions, reading.disagreements)

    def _was_read(self, address: Address, wanted: Mapping[Address, Json]) -> bool:
        """Return whether a failed discovery still read this provider, or its card with an id.

        Such a card was read with all its slices. Labels, which give no id, only guess those.
        """
        owner = self._owner(address)
        record = self._stored.records.get(owner)
        parent = wanted.get(("resourceproviders", record.spec.get("parent", ""))) if record else None
        return owner in wanted or bool(parent and "id" in parent["spec"].get("device", ()))

    def _owner(self, address: Address) -> Address:
        """Return the address of an inventory's provider, or a provider's own."""
        return "resourceproviders", self._stored.records[address].spec.get("provider", address[1])

    def _to_keep(self, unwanted: set[Address], node: Json) -> set[Address]:
        """Return what must stay: to delete a card in use hides its pod, and an edited one loses its edits."""
        records = self._stored.records
        kept = set()
        for address in unwanted:
            record, card = records[address], self._owner(address)
            in_use = self._mirror.ledger.used((card[1], record.spec.get("resourceClass", "")))
            same_node = record.node_uid == node["metadata"]["uid"]
            if (in_use or record.edited) and same_node and card[1] != record.node:
                kept |= self._stored.inventories_of(card[1]) if card in unwanted else {address}
                while card in unwanted and card not in kept:
                    kept.add(card)
                    card = "resourceproviders", records[card].spec.get("parent", "")
        return kept & unwanted


def _address(manifest: Json) -> Address:
    return _PLURALS[manifest["kind"]], manifest["metadata"]["name"]


def _disabled(name: str, spec: Json) -> Json:
    place: Json = {key: spec[key] for key in ("parent", "device") if key in spec}
    return provider(name, place, {*spec.get("traits", ()), DISABLED})
