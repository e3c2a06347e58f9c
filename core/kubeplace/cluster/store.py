"""All that a snapshot is made of, kept up to date by watches.

Objects stay the JSON that they came as. That is several times smaller than what it decodes to, and an event
costs next to nothing while nobody asks for a snapshot.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import msgspec
from msgspec import Raw

from kubeplace.api.names import GROUP, Json
from kubeplace.api.schema import read_spec
from kubeplace.api.usage_records import UsageSpec
from kubeplace.cluster import dra
from kubeplace.cluster.cache import UNFINISHED
from kubeplace.cluster.client import Client
from kubeplace.cluster.declared_kinds import learn_declared_kinds
from kubeplace.cluster.dispensable import DispensableWatch
from kubeplace.cluster.kueue import WORKLOADS
from kubeplace.cluster.nesting import within_depth
from kubeplace.cluster.optional_kinds import (
    OptionalKind,
    OptionalWatch,
    OptionalWatches,
    Presence,
    served_groups,
)
from kubeplace.cluster.owners import LIST_SECONDS, kind_read_by
from kubeplace.cluster.snapshot import ESSENTIAL, KUEUE_MARK, MARKED, OPTIONAL, OURS, listed_mark
from kubeplace.cluster.watch import Watch, Watches
from kubeplace.placement.errors import InputError
from kubeplace.workload.owners.kinds import READERS

log = logging.getLogger(__name__)

_Sink = Callable[[str, Raw | None], None]

_decode = msgspec.json.Decoder(Json).decode
_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_entries = msgspec.json.Decoder(list[dict[str, Raw]]).decode


def _lean(kind: str, raw: Raw) -> bytes:
    """Return the object with its kind, and without the parts that are large or change for no reason."""
    fields = _fields(raw)
    metadata = _fields(fields["metadata"])
    for unread in ("managedFields", "resourceVersion"):
        metadata.pop(unread, None)
    if kind in ("Inventory", "Allocation"):
        fields.pop("status", None)
    if kind in ("Inventory", "ResourceProvider"):
        metadata = {key: metadata[key] for key in ("name", "creationTimestamp") if key in metadata}
    lean = fields | {"kind": kind, "metadata": metadata}
    if kind == "Node" and "status" in fields:
        return msgspec.json.encode(lean | {"status": _lean_node_status(fields["status"])})
    return msgspec.json.encode(lean)


def _lean_node_status(raw: Raw) -> Json:
    """Every kubelet writes a heartbeat each few minutes, so with them a large cluster would never rest."""
    status: Json = _fields(raw)
    status.pop("images", None)
    if "conditions" in status:
        status["conditions"] = _entries(status["conditions"])
        for condition in status["conditions"]:
            condition.pop("lastHeartbeatTime", None)
    return status


class Store:
    """Other projects' kinds are looked for only while `is_in_use` says that somebody cares."""

    def __init__(self, client: Client, is_in_use: Callable[[], bool] = lambda: True) -> None:
        self._client, self._is_in_use = client, is_in_use
        # By the name of a watch, and then by the object's key.
        self._objects = defaultdict[str, dict[str, bytes]](dict)
        self._records: dict[str, bytes] = {}
        self._marks: dict[str, Json] = {}
        self._needed = Watches()
        self._neighbours = OptionalWatches(client, ())
        self.synced = asyncio.Event()
        # Grows with each change.
        self.version = 0

    @property
    def trouble(self) -> str:
        """Why it may be behind the cluster; empty if it is not."""
        return self._needed.trouble

    def objects(self) -> list[Json]:
        """Return what `snapshot` would list now, in the same order within each kind."""
        stored = (own[key] for own in self._objects.values() for key in sorted(own))
        return [*(within_depth(_decode, data) for data in stored), *self._marks.values()]

    def usage_records(self) -> Iterator[UsageSpec]:
        for name, data in self._records.items():
            try:
                yield read_spec(UsageSpec, _decode(data).get("spec"))
            except InputError as error:
                log.error("cannot read usagerecords %s: %s", name, error)

    def namespaces(self) -> list[str]:
        return sorted(self._objects["Namespace"])

    async def run(self) -> None:
        """Raises ClusterError if the API server does not answer at the start."""
        client, installed = self._client, GROUP in await served_groups(self._client)
        await learn_declared_kinds(client)
        needed, dispensable = list[Watch](), list[Watch]()
        for kind, plural in (ESSENTIAL | OURS | OPTIONAL).items():
            if kind in dra.KINDS or (kind in OURS and not installed):
                continue
            if kind in OPTIONAL:
                listed = partial(self._mark, kind, listed_mark(kind) if kind in MARKED else None)
                dispensable.append(DispensableWatch(client, plural, self._sink(kind, kind), listed))
            else:
                selectors = UNFINISHED if kind == "Pod" else None
                needed.append(Watch(client, plural, self._sink(kind, kind), selectors=selectors))
        if installed:
            sink = partial(self._put, self._records, "UsageRecord")
            dispensable.append(DispensableWatch(client, "usagerecords", sink))
        self._needed, everything = Watches(*needed), Watches(*needed, *dispensable)
        self._neighbours = OptionalWatches(client, self._optional_watches(), self._is_in_use)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(everything.run())
            tasks.create_task(self._neighbours.run())
            await self.look_for_kinds()
            await everything.wait_synced()
            self.synced.set()

    async def look_for_kinds(self) -> None:
        """Wait until the kinds that other projects have installed by now are listed."""
        await self._neighbours.look()

    def _optional_watches(self) -> Iterator[OptionalWatch]:
        for kind, where in dra.KINDS.items():
            yield self._optional(
                kind, where, self._sink(kind, kind), listed_mark(kind) if kind in MARKED else None
            )
        yield self._optional("Workload", WORKLOADS, self._sink("Workload", "Workload"), KUEUE_MARK)
        for name, reader in READERS.items():
            yield self._optional(name, kind_read_by(reader), self._sink(name, reader.kind), listed_mark(name))

    def _optional(self, name: str, where: OptionalKind, sink: _Sink, mark: Json | None) -> OptionalWatch:
        def present(presence: Presence) -> None:
            # That Kueue is installed counts even if its Workloads cannot be listed.
            counts = presence is Presence.SERVED or (presence is Presence.FORBIDDEN and mark is KUEUE_MARK)
            self._mark(name, mark if counts else None)

        return OptionalWatch(self._client, where, sink, present, LIST_SECONDS)

    def _sink(self, name: str, kind: str) -> _Sink:
        return partial(self._put, self._objects[name], kind)

    def _put(self, stored: dict[str, bytes], kind: str, key: str, raw: Raw | None) -> None:
        lean = None if raw is None else _lean(kind, raw)
        self.version += lean != stored.pop(key, None)
        if lean:
            stored[key] = lean

    def _mark(self, name: str, mark: Json | None) -> None:
        self.version += mark != self._marks.pop(name, None)
        if mark:
            self._marks[name] = mark
