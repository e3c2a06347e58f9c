"""What to apply, if anything, so that a stored provider or inventory says what its node does."""

import hashlib
from typing import Any

import msgspec

from kubeplace.api import names
from kubeplace.api.names import Json, derived
from kubeplace.operator.stored import Record
from kubeplace.placement.amounts import parse_amount

# The operator gives these a first value, and an administrator's wins.
_DEFAULTS = frozenset({"reserved", "allocationRatio"})


def digest(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content)).hexdigest()[:12]


def to_apply(manifest: Json, node: Json, record: Record | None) -> Json | None:
    """Return the manifest to apply, with its owner and a digest of its spec, or None if it is stored.

    Only the digest shows that we no longer set a field, since others may add fields too.
    """
    spec, owner = manifest["spec"], node["metadata"]
    theirs = record.edited & _DEFAULTS if record else frozenset()
    reserved = record.spec.get("reserved", 0) if record and "reserved" in theirs else 0
    if "total" in spec and parse_amount(reserved) > parse_amount(spec["total"]):
        # The schema would refuse the lower total, and the old one would stay. This too leaves no capacity.
        spec = spec | {"total": reserved}
    cell = {key: value for key, value in owner["labels"].items() if key == names.CELL}
    synced = digest([spec, owner["uid"], *cell.values()])
    spec = {key: value for key, value in spec.items() if key not in theirs}
    if record and record.synced == synced and _contains(record.spec, spec):
        return None
    metadata = {
        "name": manifest["metadata"]["name"],
        "labels": {names.NODE: derived(owner["name"], names.MAX_LABEL)} | cell,
        "annotations": {names.SYNCED: synced},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": owner["name"], "uid": owner["uid"]}],
    }
    if record and not _DEFAULTS.isdisjoint(spec):
        # An administrator may have set one since the version that we know.
        metadata["resourceVersion"] = record.resource_version
    return manifest | {"metadata": metadata, "spec": spec}


def _contains(actual: Any, wanted: Any) -> bool:
    """Return whether `actual` has all of `wanted`. An administrator may have added fields and list items."""
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(_contains(actual.get(key), wanted[key]) for key in wanted)
    return set(wanted) <= set(actual or ()) if isinstance(wanted, list) else bool(actual == wanted)
