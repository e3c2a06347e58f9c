"""The watches that keep a `Mirror` equal to the cluster."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import msgspec
from msgspec import Raw
from prometheus_client import CollectorRegistry, Gauge

from kubeplace.api import names
from kubeplace.api.holdings import LivePod
from kubeplace.api.mirror import Claim, Mirror
from kubeplace.api.names import Json
from kubeplace.api.pods import Pod
from kubeplace.cluster.client import Client
from kubeplace.cluster.watch import Watch, by_uid

# Told (plural, key, manifest or None) for each of our resources, after the mirror.
Observer: TypeAlias = Callable[[str, str, Json | None], None]

UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}

decode_pod = msgspec.json.Decoder(Pod).decode


class _Head(msgspec.Struct):
    metadata: Json


def _set_metadata(store: Callable[[str, Json | None], None], key: str, raw: Raw | None) -> None:
    store(key, None if raw is None else {"metadata": msgspec.json.decode(raw, type=_Head).metadata})


class Cache:
    """Without an `observer`, changes to status and metadata are skipped.

    With `policies`, it has all that a decision needs. A `cell` has only its own nodes' providers.
    """

    def __init__(
        self, client: Client, observer: Observer | None = None, *, policies: bool = False, cell: str = ""
    ) -> None:
        self.mirror = mirror = Mirror()
        self._observer = observer
        # Claims that this process waits for, by key.
        self._awaited: dict[str, list[asyncio.Event]] = {}
        self._relisted: set[str] = set()
        self._allocations = self._watch(client, "allocations", self._set_allocation, self._verify_again)
        selectors = (f"{names.CELL}={cell},{names.NODE}", f"!{names.NODE}") if cell else ("",)
        self._watches = [
            self._watch(client, plural, store, selector=selector)
            for plural, store in (
                ("resourceproviders", mirror.set_provider),
                ("inventories", mirror.set_inventory),
            )
            for selector in selectors
        ]
        self._watches += [
            self._allocations,
            Watch(client, "pods", self._set_pod, selectors=UNFINISHED, key=by_uid),
        ]
        if policies:
            catalogue = mirror.catalogue
            self._watches += [
                self._watch(client, "placementpolicies", catalogue.set_policy),
                self._watch(client, "flavors", catalogue.set_flavor),
                self._watch(client, "servergroups", catalogue.set_group),
                self._watch(client, "aggregates", catalogue.set_aggregate),
                Watch(client, "nodes", partial(_set_metadata, mirror.set_node)),
                Watch(client, "namespaces", partial(_set_metadata, catalogue.set_namespace)),
            ]

    def _watch(
        self,
        client: Client,
        plural: str,
        store: Callable[[str, Json | None], None],
        listed: Callable[[], None] = lambda: None,
        selector: str = "",
    ) -> Watch:
        def sink(key: str, raw: Raw | None) -> None:
            manifest = None if raw is None else msgspec.json.decode(raw, type=Json)
            store(key, manifest)
            if self._observer:
                self._observer(plural, key, manifest)

        selectors = {"labelSelector": selector} if selector else {}
        return Watch(
            client, plural, sink, selectors=selectors, spec_only=self._observer is None, listed=listed
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches:
                tasks.create_task(watch.run())

    async def snapshot(self) -> Mirror:
        """List once, for a command that does not watch."""
        for watch in self._watches:
            await watch.relist()
        return self.mirror

    async def wait_synced(self) -> None:
        for watch in self._watches:
            await watch.synced.wait()

    @property
    def trouble(self) -> str:
        """Why the mirror may be behind the cluster; empty if it is not."""
        return next((watch.trouble for watch in self._watches if watch.trouble), "")

    @property
    def relisting(self) -> bool:
        """Whether claims now come from a list, in no order of time."""
        return self._allocations.listing

    def export_age(self, registry: CollectorRegistry) -> None:
        text = "How long the quietest watch has been silent. Up to two minutes is normal."
        gauge = Gauge("kubeplace_cache_age_seconds", text, registry=registry)
        gauge.set_function(lambda: time.monotonic() - min(watch.heard for watch in self._watches))

    async def seen(self, key: str, uid: str) -> Claim:
        """Wait until a claim has come through the watch, which is when it is verified."""
        arrived = asyncio.Event()
        self._awaited.setdefault(key, []).append(arrived)
        try:
            while self._allocations.listing or not (
                (claim := self.mirror.claims.get(key)) and claim.uid == uid
            ):
                await arrived.wait()
                arrived.clear()
            return claim
        finally:
            self._awaited[key].remove(arrived)
            if not self._awaited[key]:
                del self._awaited[key]

    def _set_allocation(self, key: str, manifest: Json | None) -> None:
        self.mirror.set_allocation(key, manifest)
        if self._allocations.listing:
            self._relisted.add(key)
        self._wake(key)

    def _verify_again(self) -> None:
        """A list tells nothing of the order of its claims, so each new one is checked against all others."""
        relisted, self._relisted = self._relisted, set()
        for key in relisted & self.mirror.claims.keys():
            self.mirror.verify(self.mirror.claims[key])
        for key in self._awaited:
            self._wake(key)

    def _wake(self, key: str) -> None:
        for arrived in self._awaited.get(key, ()):
            arrived.set()

    def _set_pod(self, key: str, raw: Raw | None) -> None:
        self.mirror.set_pod(key, None if raw is None else LivePod.of(decode_pod(raw)))
