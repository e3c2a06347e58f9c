"""Writes that hold only if the object is as it was read, and that return once the watch has shown them."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

from kubeplace.api.names import API_VERSION, Json
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.rest.errors import CONCURRENT_UPDATE, ApiError, conflict
from kubeplace.rest.records import GENERATION_OFFSET, PROVIDERS, Record
from kubeplace.rest.store import Store

WATCH_SECONDS = 10
_RETRIES = 5
_KINDS = {
    "resourceproviders": "ResourceProvider",
    "inventories": "Inventory",
    "allocations": "Allocation",
    "customnames": "CustomName",
}


def _path(plural: str, key: str) -> str:
    namespace, _, name = key.rpartition("/")
    return path(plural, name, namespace)


def _raced(key: str) -> ApiError:
    return conflict(f"somebody else changed {key} meanwhile; try again", CONCURRENT_UPDATE)


class Writes:
    def __init__(self, client: Client, store: Store) -> None:
        self._client, self._store = client, store

    async def create(self, plural: str, key: str, spec: Json, annotations: Json | None = None) -> Record:
        namespace, _, name = key.rpartition("/")
        metadata = {"name": name, "annotations": annotations or {}}
        manifest = {"apiVersion": API_VERSION, "kind": _KINDS[plural], "metadata": metadata, "spec": spec}
        try:
            stored = await self._client.create(path(plural, namespace=namespace), manifest)
        except ClusterError as error:
            raise (_raced(key) if error.status == HTTPStatus.CONFLICT else error) from None
        return Record.of(plural, key, stored)

    async def patch(self, record: Record, spec: Json, annotations: Json | None = None) -> Record:
        """A merge patch. The operator's reports in the status are no reason to fail."""
        address = _path(record.plural, record.key)
        for _ in range(_RETRIES):
            metadata = {"resourceVersion": record.resource_version, "annotations": annotations or {}}
            try:
                if stored := await self._client.patch(address, {"metadata": metadata, "spec": spec}):
                    return Record.of(record.plural, record.key, stored)
            except ClusterError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
            stored = await self._client.get(address)
            if not stored or not record.says_the_same(now := Record.of(record.plural, record.key, stored)):
                break
            record = now
        raise _raced(record.key)

    async def seen(self, written: Record) -> Record:
        # One kind's resource versions are etcd's revisions, which only grow.
        version = int(written.resource_version)
        await self._until(written, lambda now: now is not None and int(now.resource_version) >= version)
        return written

    async def delete(self, record: Record) -> None:
        await self._client.delete(_path(record.plural, record.key), record.uid)
        await self._until(record, lambda now: now is None or now.uid != record.uid or now.deleting)

    async def advance(self, provider: Record, spec: Json | None = None) -> Record:
        """Raise a provider's generation by one. Of two writers who read the same one, the later fails."""
        if spec and any(provider.spec.get(field, []) != value for field, value in spec.items()):
            return await self.seen(await self.patch(provider, spec))
        offset = {GENERATION_OFFSET: str(provider.number(GENERATION_OFFSET) + 1)}
        return await self.seen(await self.patch(provider, {}, offset))

    async def try_to_advance(self, key: str) -> None:
        """After a write that stands in any case. A Node's providers would count as edited by hand."""
        provider = self._store.records[PROVIDERS].get(key)
        if provider and not provider.discovered:
            try:
                await self.advance(provider)
            except (ApiError, ClusterError, TimeoutError):
                return

    async def _until(self, record: Record, shown: Callable[[Record | None], bool]) -> None:
        arrived = asyncio.Event()

        def look(*_: str) -> None:
            if shown(self._store.records[record.plural].get(record.key)):
                arrived.set()

        look()
        with self._store.listening(look):
            async with asyncio.timeout(WATCH_SECONDS):
                await arrived.wait()
