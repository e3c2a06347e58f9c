"""The HTTP server, and the wiring of its parts."""

import asyncio
import logging
import ssl
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from pathlib import Path

from aiohttp import web

from kubeplace.cluster.client import Client
from kubeplace.cluster.listening import ServerTls, is_loopback, listen
from kubeplace.cluster.monitor import Monitor, MonitorAddress
from kubeplace.placement.errors import InputError
from kubeplace.placement.query import MAX_LENGTH
from kubeplace.rest import wire
from kubeplace.rest.access import Access
from kubeplace.rest.call import Call
from kubeplace.rest.errors import ApiError
from kubeplace.rest.records import ALLOCATIONS
from kubeplace.rest.routes import ROUTES, Route
from kubeplace.rest.store import Store
from kubeplace.rest.writes import Writes

log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 20


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    namespace: str
    tls_dir: Path | None = None
    monitor: MonitorAddress = field(default_factory=MonitorAddress)


class Rest:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._settings, self._access = settings, Access(client)
        self._store = Store(client, settings.namespace)
        self._writes = Writes(client, self._store)
        self._monitor = Monitor(client, settings.monitor, self._trouble)
        self._store.cache.export_age(self._monitor.registry)
        # Only spares this replica's callers from failing each other. Safety rests on the preconditions.
        self._writing = asyncio.Lock()
        self._ready = False

    async def serve(self, stop: asyncio.Event) -> None:
        app = web.Application(client_max_size=wire.MAX_BODY, middlewares=[wire.manners])
        app.router.add_get("/", wire.versions)
        for route in ROUTES:
            app.router.add_route(route.method, route.path, partial(self._handle, route))
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS, max_line_size=2 * MAX_LENGTH
        )
        await listen(runner, self._settings.host, self._settings.port, _tls(self._settings))
        async with self._monitor.serving(), asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(self._store.run()), tasks.create_task(self._start())]
            try:
                await stop.wait()
            finally:
                # Writes in flight finish first, and they need the watch.
                await runner.cleanup()
            for task in background:
                task.cancel()

    async def _start(self) -> None:
        await self._store.wait_synced()
        self._ready = True
        log.info("ready on %s:%d", self._settings.host, self._settings.port)

    def _trouble(self) -> str:
        return self._store.cache.trouble or self._store.names.trouble or ("" if self._ready else "starting")

    async def _handle(self, route: Route, request: web.Request) -> web.Response:
        user = await self._access.user(request)
        for verb, plural, local in route.rights:
            await self._access.require(user, verb, plural, self._settings.namespace if local else "")
        wire.check_version(request)
        # A watch that is reconnecting stops no call: a write is verified through it, or times out.
        if not self._ready:
            raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, "this server has not caught up with the cluster")
        may_read = partial(self._access.require, user, "get", ALLOCATIONS)
        query, content = list(request.query.items()), await wire.content(request)
        call = Call(self._store, self._writes, request.match_info, query, content, may_read)
        if route.method == "GET":
            return wire.respond(await route.handler(call))
        async with self._writing:
            reply = await route.handler(call)
        # The API server's audit log shows only this server's account.
        log.info("%r: %s %r", user["user"], route.method, request.path)
        return wire.respond(reply)


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if settings.tls_dir:
        return ServerTls(settings.tls_dir).context
    if not is_loopback(settings.host):
        raise InputError(f"listening on {settings.host} needs --tls-dir, since callers send their tokens")
    return None
