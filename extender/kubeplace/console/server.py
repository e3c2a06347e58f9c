"""The wiring of the console's parts, and its two ports."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aiohttp import web
from yarl import URL

from kubeplace.advisor.wording import some
from kubeplace.api.names import GROUP, SCHEDULER_NAME
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.listening import ServerTls, is_loopback, listen, self_signed
from kubeplace.cluster.monitor import Monitor, MonitorAddress
from kubeplace.cluster.optional_kinds import served_groups
from kubeplace.cluster.reviews import Reviewer, may_i
from kubeplace.cluster.snapshot import ESSENTIAL, OPTIONAL, OURS
from kubeplace.cluster.visibility import VISIBILITY_GROUP
from kubeplace.console.api import VisibilityApi
from kubeplace.console.doors import Door, SecretDoor, TokenDoor
from kubeplace.console.front_proxy import FrontProxy
from kubeplace.console.pages import Pages
from kubeplace.console.readings import Readings
from kubeplace.console.rights import Rights
from kubeplace.console.sources import RemoteSource, Source
from kubeplace.placement.errors import InputError

log = logging.getLogger(__name__)

EVERY_ADDRESS = "*"
# A user of many groups has a long token, and the API server sends a header for each group.
_HEADER_LIMITS: dict[str, Any] = {"max_field_size": 2**15, "max_headers": 2048}


@dataclass(frozen=True)
class Settings:
    host: str
    # Of the pages, or None if there are none.
    port: int | None
    bearer_tokens: bool = False
    tls_dir: Path | None = None
    visibility_port: int | None = None
    visibility_tls_dir: Path | None = None
    prometheus: str = ""
    rack_label: str = ""
    scheduler_name: str = SCHEDULER_NAME
    monitor: MonitorAddress = field(default_factory=MonitorAddress)

    def __post_init__(self) -> None:
        if not (self.port or self.visibility_port):
            raise InputError("--no-pages needs --visibility-port, or nothing would be served")
        if self.port and not (self.bearer_tokens or is_loopback(self.host)):
            raise InputError(f"listening on {self.host} needs --bearer-tokens, so that each visitor signs in")
        if self.prometheus and not self.prometheus.lower().startswith(("http://", "https://")):
            raise InputError("--prometheus must be an address that begins with http:// or https://")


class Console:
    """`announce` is given the link that opens the pages."""

    def __init__(self, client: Client, settings: Settings, announce: Callable[[str], None]) -> None:
        self._client, self._settings, self._announce = client, settings, announce
        self._reviewer = Reviewer(client)
        self._rights = Rights(self._reviewer)
        self._front_proxy = FrontProxy(client) if settings.visibility_port else None
        self._is_listening = False

    async def serve(self, stop: asyncio.Event) -> None:
        source = await self._source()
        monitor = Monitor(self._client, self._settings.monitor, lambda: self._trouble(source))
        try:
            async with monitor.serving(), asyncio.TaskGroup() as tasks:
                jobs = [
                    source.run(),
                    self._listen(source),
                    *([self._front_proxy.run()] if self._front_proxy else []),
                ]
                running = list(map(tasks.create_task, jobs))
                await stop.wait()
                for task in running:
                    task.cancel()
        except* (InputError, ClusterError) as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error from None

    async def _source(self) -> Source:
        client, settings, groups = self._client, self._settings, await served_groups(self._client)
        needed = [("", plural) for plural in ESSENTIAL.values()]
        needed += [
            (GROUP, plural) for kind, plural in OURS.items() if GROUP in groups and kind not in OPTIONAL
        ]
        serves_others = settings.bearer_tokens or settings.visibility_port
        lacking = (
            [] if serves_others else [one[1] for one in needed if not await may_i(client, "watch", *one)]
        )
        if not lacking:
            return Readings(client, settings.prometheus, settings.rack_label, settings.scheduler_name)
        if VISIBILITY_GROUP not in groups:
            raise InputError(
                f"you may not watch all {some(lacking)}, and the cluster has no visibility API to ask; "
                "an administrator can turn that on with the chart's visibility.enabled"
            )
        return RemoteSource(client)

    def _trouble(self, source: Source) -> str:
        """A replica that is cut off stays ready, since its pages can say so and a dead API harms others."""
        if self._is_listening and source.is_ready:
            return ""
        return source.freshness().trouble or (self._front_proxy and self._front_proxy.trouble) or "starting"

    async def _listen(self, source: Source) -> None:
        settings = self._settings
        async with AsyncExitStack() as stack:

            async def serve(app: web.Application, port: int, tls: ssl.SSLContext | None) -> None:
                # A page that waits for a change would hold up the end for nothing.
                runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5, **_HEADER_LIMITS)
                stack.push_async_callback(runner.cleanup)
                await listen(runner, "" if settings.host == EVERY_ADDRESS else settings.host, port, tls)

            if settings.port:
                door, tls = self._door(source), self._tls()
                pages = Pages(source, door, links=is_loopback(settings.host))
                await serve(pages.application(), settings.port, tls)
                host = "localhost" if settings.host == EVERY_ADDRESS else settings.host
                link = URL.build(scheme="https" if tls else "http", host=host, port=settings.port, path="/")
                self._announce(
                    str(link.with_query(token=door.secret) if isinstance(door, SecretDoor) else link)
                )
            if self._front_proxy and settings.visibility_port:
                await self._front_proxy.wait_synced()
                api = VisibilityApi(source, self._rights, self._front_proxy.user)
                tls = self._front_proxy.tls(settings.visibility_tls_dir)
                await serve(api.application(), settings.visibility_port, tls)
            self._is_listening = True
            await asyncio.Event().wait()

    def _door(self, source: Source) -> Door:
        if self._settings.bearer_tokens:
            return TokenDoor(self._client, source, self._reviewer, self._rights)
        return SecretDoor(self._client, source, is_tenant=isinstance(source, RemoteSource))

    def _tls(self) -> ssl.SSLContext | None:
        if self._settings.tls_dir:
            return ServerTls(self._settings.tls_dir).context
        return None if is_loopback(self._settings.host) else self_signed("localhost")[0]
