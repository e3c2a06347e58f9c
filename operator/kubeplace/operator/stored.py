"""Our resources as they are stored: what the operator compares with before it writes."""

from collections import defaultdict
from dataclasses import dataclass
from sys import intern

import msgspec

from kubeplace.api import names
from kubeplace.api.names import Json

FIELD_MANAGER = "kubeplace-operator"

# (plural, key)
Address = tuple[str, str]

_NO_FIELDS = frozenset[str]()
_decode = msgspec.json.Decoder(Json).decode


@dataclass(frozen=True, slots=True)
class Record:
    uid: str
    generation: int
    resource_version: str
    # As JSON, which takes a fifth of the memory.
    _spec: bytes
    _status: bytes
    # For what the operator made from a Node: that node, and the digest of what was applied.
    node: str | None
    synced: str | None
    node_uid: str | None
    # The fields of its spec that somebody else has set.
    edited: frozenset[str]

    @classmethod
    def of(cls, manifest: Json) -> "Record":
        metadata = manifest["metadata"]
        synced = metadata.get("annotations", {}).get(names.SYNCED)
        owners = metadata.get("ownerReferences", ()) if synced else ()
        node: Json = next((owner for owner in owners if owner["kind"] == "Node"), {})
        others = (m for m in metadata.get("managedFields", ()) if m.get("manager") != FIELD_MANAGER)
        edited = (key for manager in others for key in manager.get("fieldsV1", {}).get("f:spec", ()))
        return cls(
            metadata["uid"],
            metadata["generation"],
            metadata["resourceVersion"],
            _packed(None if "namespace" in metadata else manifest.get("spec")),
            _packed(manifest.get("status")),
            intern(node["name"]) if node else None,
            synced,
            intern(node["uid"]) if node else None,
            frozenset(key.removeprefix("f:") for key in edited) or _NO_FIELDS,
        )

    @property
    def spec(self) -> Json:
        """Return the stored spec. An Allocation's is empty here, since the mirror has it."""
        return _decode(self._spec)

    @property
    def status(self) -> Json:
        return _decode(self._status)


def _packed(content: Json | None) -> bytes:
    return msgspec.json.encode(content) if content else b"{}"


class Stored:
    def __init__(self) -> None:
        self.records: dict[Address, Record] = {}
        self._of_node: defaultdict[str, set[Address]] = defaultdict(set)
        self._of_provider: defaultdict[str, set[Address]] = defaultdict(set)

    def put(self, address: Address, record: Record | None) -> Record | None:
        """Store the record, or delete it for None, and return the one that it replaces."""
        former = self.records.pop(address, None)
        for index, key in self._entries(former):
            index[key].discard(address)
            if not index[key]:
                del index[key]
        if record:
            self.records[address] = record
        for index, key in self._entries(record):
            index[key].add(address)
        return former

    def nodes(self) -> set[str]:
        return set(self._of_node)

    def of_node(self, node: str) -> set[Address]:
        return set(self._of_node.get(node, ()))

    def inventories_of(self, provider: str) -> set[Address]:
        return set(self._of_provider.get(provider, ()))

    def _entries(self, record: Record | None) -> list[tuple[defaultdict[str, set[Address]], str]]:
        if record is None:
            return []
        entries = (self._of_node, record.node), (self._of_provider, record.spec.get("provider"))
        return [(index, key) for index, key in entries if key]
