"""What the watches have delivered, indexed as Placement's callers ask for it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from kubeplace.api.names import Json
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client
from kubeplace.cluster.watch import Watch
from kubeplace.placement.keys import name_in
from kubeplace.placement.ledger import Ledger
from kubeplace.rest import records
from kubeplace.rest.answers import Answers
from kubeplace.rest.errors import not_found
from kubeplace.rest.records import ALLOCATIONS, INVENTORIES, NAMES, PROVIDERS, Record

TRAIT, CLASS = "Trait", "ResourceClass"


class Store:
    """Claims in `namespace` whose consumer is External are the ones that this API may write."""

    def __init__(self, client: Client, namespace: str) -> None:
        self.namespace = namespace
        self.cache = Cache(client, self._observe)
        self.names = Watch(client, NAMES, self._observe_name)
        self.records: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        # By index and term: the keys of the objects that have it.
        self._indexes: defaultdict[str, dict[str, set[str]]] = defaultdict(dict)
        self._listeners: list[Callable[[str, str], None]] = []
        self._uuids: dict[str, str] = {}
        self.answers = Answers(self._uuids)

    async def run(self) -> None:
        await asyncio.gather(self.cache.run(), self.names.run())

    async def wait_synced(self) -> None:
        await self.cache.wait_synced()
        await self.names.synced.wait()

    @property
    def ledger(self) -> Ledger:
        return self.cache.mirror.ledger

    @contextmanager
    def listening(self, listener: Callable[[str, str], None]) -> Iterator[None]:
        """It is told (plural, key) at each event, before the next one is read."""
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    def terms(self, index: str) -> set[str]:
        return set(self._indexes[index])

    def keys(self, index: str, term: str) -> list[str]:
        return sorted(self._indexes[index].get(term, ()))

    def find(self, plural: str, index: str, term: str) -> list[Record]:
        return [self.records[plural][key] for key in self.keys(index, term)]

    def find_provider(self, uuid: str) -> Record | None:
        return next(iter(self.find(PROVIDERS, "uuid", uuid.lower())), None)

    def provider(self, uuid: str) -> Record:
        if provider := self.find_provider(uuid):
            return provider
        raise not_found("such resource provider")

    def uuid_of(self, key: str) -> str:
        """Also of a provider that is gone, which a claim or a child may still name."""
        return self._uuids.get(key) or records.stable_uuid("provider", key)

    def aggregate_named(self, uuid: str) -> str:
        for provider in self.find(PROVIDERS, "aggregate", uuid)[:1]:
            return str(next(n for n in provider.spec["aggregates"] if records.aggregate_uuid(n) == uuid))
        return uuid

    def is_writable(self, allocation: Record) -> bool:
        external: bool = allocation.spec["consumer"]["kind"] == "External"
        return external and allocation.key.startswith(f"{self.namespace}/")

    def consumer_uuid(self, allocation: Record) -> str:
        name = name_in(allocation.key)
        own = name if self.is_writable(allocation) else allocation.spec["consumer"].get("uid", "")
        return own if records.is_uuid(own) else records.stable_uuid("consumer", allocation.key)

    def allocation(self, consumer: str) -> Record | None:
        return max(self.find(ALLOCATIONS, "consumer", consumer.lower()), key=self.is_writable, default=None)

    def _terms(self, record: Record) -> set[tuple[str, str]]:
        spec = record.spec
        if record.plural == PROVIDERS:
            return {
                ("uuid", self._uuids[record.key]),
                ("name", records.provider_name(record)),
                *((f"used {TRAIT}", trait) for trait in spec.get("traits", ())),
                *(("aggregate", records.aggregate_uuid(name)) for name in spec.get("aggregates", ())),
            }
        if record.plural == INVENTORIES:
            return {("owner", spec["provider"]), (f"used {CLASS}", spec["resourceClass"])}
        if record.plural == ALLOCATIONS:
            held = (("holder", use["provider"]) for use in spec.get("resources", ()))
            return {("consumer", self.consumer_uuid(record)), *held}
        return {(f"declared {spec['kind']}", spec["name"])}

    def _observe_name(self, key: str, raw: msgspec.Raw | None) -> None:
        self._observe(NAMES, key, None if raw is None else msgspec.json.decode(raw, type=Json))

    def _observe(self, plural: str, key: str, manifest: Json | None) -> None:
        former = self.records[plural].pop(key, None)
        if former:
            for index, term in self._terms(former):
                self._indexes[index][term].discard(key)
                if not self._indexes[index][term]:
                    del self._indexes[index][term]
        record = Record.of(plural, key, manifest) if manifest else None
        if plural == PROVIDERS:
            self._identify(key, records.provider_uuid(record) if record else None)
        if record:
            self.records[plural][key] = record
            for index, term in self._terms(record):
                self._indexes[index].setdefault(term, set()).add(key)
        for listener in self._listeners:
            listener(plural, key)

    def _identify(self, key: str, uuid: str | None) -> None:
        if self._uuids.pop(key, uuid) != uuid:
            self.answers.forget()
        if uuid:
            self._uuids[key] = uuid
