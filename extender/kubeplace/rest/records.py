"""Our stored objects as Placement sees them: with UUIDs, generations and whole numbers."""

import re
import uuid
from dataclasses import dataclass

from kubeplace.api.names import NODE, PREFIX, Json
from kubeplace.placement.amounts import ONE, Amount
from kubeplace.placement.errors import InputError, quote

PROVIDERS, INVENTORIES, ALLOCATIONS, NAMES = "resourceproviders", "inventories", "allocations", "customnames"

# Annotations, so that no scheduler rebuilds a tree for them.
UUID = PREFIX + "uuid"
NAME = PREFIX + "name"
GENERATION_OFFSET = PREFIX + "generation-offset"
CONSUMER_GENERATION = PREFIX + "consumer-generation"
PROJECT = PREFIX + "project"
USER = PREFIX + "user"
CONSUMER_TYPE = PREFIX + "consumer-type"
CHANGING = PREFIX + "changing"

_ROOT = uuid.uuid5(uuid.NAMESPACE_DNS, "kubeplace.io")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True, slots=True)
class Record:
    plural: str
    key: str
    uid: str
    resource_version: str
    spec_generation: int
    annotations: dict[str, str]
    spec: Json
    discovered: bool
    deleting: bool

    @classmethod
    def of(cls, plural: str, key: str, manifest: Json) -> "Record":
        metadata = manifest["metadata"]
        return cls(
            plural,
            key,
            metadata["uid"],
            metadata["resourceVersion"],
            metadata["generation"],
            {k: v for k, v in metadata.get("annotations", {}).items() if k.startswith(PREFIX)},
            manifest.get("spec", {}),
            NODE in metadata.get("labels", {}),
            "deletionTimestamp" in metadata,
        )

    def number(self, annotation: str) -> int:
        text = self.annotations.get(annotation, "")
        return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else 0

    def says_the_same(self, other: "Record") -> bool:
        """Whether they differ only in what we do not read, such as the status."""
        ours, theirs = ((r.uid, r.spec_generation, r.annotations) for r in (self, other))
        return ours == theirs


def is_uuid(text: str) -> bool:
    return _UUID.fullmatch(text) is not None


def checked_uuid(text: str) -> str:
    """In the usual form. As in Placement, it may come in capitals or without dashes."""
    if not (is_uuid(text.lower()) or re.fullmatch(r"[0-9a-fA-F]{32}", text)):
        raise InputError(f"{quote(text)} is not a UUID")
    return str(uuid.UUID(text))


def stable_uuid(kind: str, name: str) -> str:
    return str(uuid.uuid5(_ROOT, f"{kind}/{name}"))


def aggregate_uuid(name: str) -> str:
    return name if is_uuid(name) else stable_uuid("aggregate", name)


def provider_uuid(provider: Record) -> str:
    stated = provider.annotations.get(UUID, "")
    return stated if is_uuid(stated) else stable_uuid("provider", provider.key)


def provider_name(provider: Record) -> str:
    return provider.annotations.get(NAME, provider.key)


def provider_generation(provider: Record) -> int:
    """Kubernetes counts everybody's changes to the spec, and the offset adds what else Placement counts."""
    return provider.spec_generation - 1 + provider.number(GENERATION_OFFSET)


def rounded_up(amount: Amount) -> int:
    return -(-amount // ONE)
