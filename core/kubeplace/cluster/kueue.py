"""Follows Kueue's Workloads while Kueue is installed. It may come or go at any time."""

import asyncio
from contextlib import suppress

import msgspec
from msgspec import Raw

from kubeplace.api.names import KUEUE, Json
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.watch import Watch
from kubeplace.state.mirror import Mirror

_DISCOVERY_SECONDS = 10.0

_decode = msgspec.json.Decoder(Json).decode


async def workloads_address(client: Client) -> str:
    """Return where the cluster serves Kueue's Workloads; empty if it does not."""
    group = await client.get(f"/apis/{KUEUE}") or {}
    for version in group.get("versions", ()):
        root = f"/apis/{version['groupVersion']}"
        served = await client.get(root) or {}
        if any(resource["name"] == "workloads" for resource in served.get("resources", ())):
            return f"{root}/workloads"
    return ""


class KueueWatch:
    def __init__(self, client: Client, mirror: Mirror) -> None:
        self._client, self._mirror = client, mirror
        self._address = ""
        self._watch: Watch | None = None

    async def look(self) -> None:
        """Find out whether Kueue is there, and list its Workloads if that is news."""
        with suppress(ClusterError):
            address = await workloads_address(self._client)
            if address == self._address:
                return
            if self._watch:
                self._watch.clear()
            self._address = address
            self._watch = Watch(self._client, "workloads", self._set, address=address) if address else None
            try:
                if self._watch:
                    await self._watch.relist()
            finally:
                # After the list, or the pods that Kueue has admitted would seem for a moment not to be.
                self._mirror.set_kueue(installed=bool(address))

    async def run(self) -> None:
        while True:
            address = self._address
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(self._watch.run()) if self._watch else None
                while await self._current_address() == address:  # noqa: ASYNC110
                    await asyncio.sleep(_DISCOVERY_SECONDS)
                if following:
                    following.cancel()
            await self.look()

    async def _current_address(self) -> str:
        """Return the last known one while the API server does not answer."""
        try:
            return await workloads_address(self._client)
        except ClusterError:
            return self._address

    def _set(self, key: str, raw: Raw | None) -> None:
        self._mirror.set_workload(key, None if raw is None else _decode(raw))
