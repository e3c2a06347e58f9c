"""An Allocation as Placement's consumer, and the change that a caller asks of one."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import msgspec

from kubeplace.api.schema import MAX_ENTRIES
from kubeplace.placement.amounts import ONE
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import claim_key, namespace_of
from kubeplace.placement.providers import Cell, Uses
from kubeplace.rest import bodies, errors, records
from kubeplace.rest.records import Record
from kubeplace.rest.store import Store
from kubeplace.rest.vocabulary import CLASSES

UNKNOWN = "unknown"
# After this long, a change is taken for one whose server died. Its late writes then fail their precondition.
_ABANDONED_SECONDS = 60


class Changing(msgspec.Struct):
    """Marks a claim that has grown and is not verified yet. `held` is what its consumer was promised."""

    since: float
    held: list[tuple[str, str, int]]

    @classmethod
    def of(cls, allocation: Record) -> "Changing | None":
        if text := allocation.annotations.get(records.CHANGING):
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(text, type=cls)
        return None

    @classmethod
    def annotation(cls, held: Uses) -> dict[str, str]:
        mark = cls(time.time(), [(*cell, amount) for cell, amount in held.items()])
        return {records.CHANGING: msgspec.json.encode(mark).decode()}


@dataclass(frozen=True, slots=True)
class Consumer:
    uses: Uses
    generation: int
    project: str
    user: str
    type: str

    @classmethod
    def of(cls, store: Store, allocation: Record) -> "Consumer":
        uses, stated = store.cache.mirror.claims[allocation.key].holding.uses, allocation.annotations
        if changing := Changing.of(allocation):
            uses = {(provider, name): amount for provider, name, amount in changing.held}
        return cls(
            uses,
            allocation.number(records.CONSUMER_GENERATION) or allocation.spec_generation,
            stated.get(records.PROJECT, namespace_of(allocation.key)),
            stated.get(records.USER, UNKNOWN),
            stated.get(
                records.CONSUMER_TYPE, "POD" if allocation.spec["consumer"]["kind"] == "Pod" else UNKNOWN
            ),
        )


@dataclass(frozen=True, slots=True)
class Change:
    """`annotations` are written with the verified claim."""

    key: str
    stored: Record | None
    held: Uses
    wanted: Uses
    annotations: Mapping[str, str]


def writable(store: Store, uuid: str) -> Record | None:
    """The consumer's Allocation, if it has one."""
    stored = store.allocation(uuid)
    # A pod's claim would have the same name.
    is_pod = claim_key(store.namespace, uuid) in store.cache.mirror.pods
    if is_pod or (stored and not store.is_writable(stored)):
        raise errors.ApiError(HTTPStatus.FORBIDDEN, f"consumer {uuid} is Kubernetes' own, and read-only here")
    changing = Changing.of(stored) if stored else None
    if changing and time.time() < changing.since + _ABANDONED_SECONDS:
        raise errors.conflict(f"consumer {uuid} is being changed; try again", errors.CONCURRENT_UPDATE)
    return stored


def changes_of(store: Store, claims: Mapping[str, bodies.Claim]) -> list[Change]:
    by_uuid = {records.checked_uuid(uuid): claim for uuid, claim in claims.items()}
    former = {uuid: _former(store, uuid, claim) for uuid, claim in by_uuid.items()}
    changes = []
    for uuid, claim in by_uuid.items():
        stored, held = former[uuid]
        annotations = {
            records.PROJECT: claim.project_id,
            records.USER: claim.user_id,
            records.CONSUMER_TYPE: claim.consumer_type,
            records.CONSUMER_GENERATION: str((claim.consumer_generation or 0) + 1),
        }
        key, wanted = stored.key if stored else claim_key(store.namespace, uuid), _wanted(store, claim)
        if len(held.keys() | wanted.keys()) > MAX_ENTRIES:
            raise InputError(f"consumer {uuid} would hold more than the limit of {MAX_ENTRIES} inventories")
        if stored or wanted:
            changes.append(Change(key, stored, held, wanted, annotations))
    CLASSES.check(store, (name for change in changes for _, name in change.wanted))
    return changes


def _former(store: Store, uuid: str, claim: bodies.Claim) -> tuple[Record | None, Uses]:
    stored = writable(store, uuid)
    consumer = Consumer.of(store, stored) if stored else None
    if claim.consumer_generation != (consumer.generation if consumer and consumer.uses else None):
        raise errors.outdated(f"consumer {uuid}")
    return stored, consumer.uses if consumer else {}


def _wanted(store: Store, claim: bodies.Claim) -> Uses:
    uses: dict[Cell, int] = {}
    for uuid, share in claim.allocations.items():
        provider = store.find_provider(records.checked_uuid(uuid))
        if provider is None:
            raise InputError(f"there is no resource provider {uuid}")
        uses |= {(provider.key, name): amount * ONE for name, amount in share.resources.items()}
    return uses
