"""The HTTP server, and the wiring of its parts."""

import asyncio
import gc
import ipaddress
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

import msgspec
from aiohttp import web

from kubeplace.api.names import SCHEDULER_NAME
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client
from kubeplace.extender.binding import BIND_SECONDS, Binder, BindError
from kubeplace.extender.decisions import Decisions
from kubeplace.extender.holds import Holds
from kubeplace.extender.waiting import Waiting
from kubeplace.extender.wire import BindRequest, Offer, decode
from kubeplace.placement.errors import InputError, quote
from kubeplace.policy.placer import Placer
from kubeplace.policy.presets import pack

log = logging.getLogger(__name__)

# Without nodeCacheCapable, 5,000 whole Nodes come in one body.
MAX_BODY = 128 * 2**20
_STARTING = "kubeplace is starting: it has not read the ledger yet"

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8888
    best_only: bool = False
    scheduler_name: str = SCHEDULER_NAME


class Extender:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._settings = settings
        self._cache = Cache(client)
        mirror = self._cache.mirror
        placer, holds = Placer(mirror.ledger, pack()), Holds(mirror)
        self._waiting = Waiting(client, mirror, placer)
        self._decisions = Decisions(mirror, placer, holds, self._waiting, best_only=settings.best_only)
        self._binder = Binder(client, self._cache, placer, holds)
        self._ready = False

    async def serve(self, stop: asyncio.Event) -> None:
        app = web.Application(client_max_size=MAX_BODY, middlewares=[self._errors])
        app.router.add_post("/filter", self._filter)
        app.router.add_post("/prioritize", self._prioritize)
        app.router.add_post("/bind", self._bind)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=BIND_SECONDS)
        await runner.setup()
        await _listen(runner, self._settings.host, self._settings.port)
        async with asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(self._cache.run()), tasks.create_task(self._start())]
            try:
                await stop.wait()
            finally:
                # Binds in flight finish first, and they need the watch.
                await runner.cleanup()
            for task in background:
                task.cancel()

    async def _start(self) -> None:
        await self._cache.wait_synced()
        self._decisions.recall(self._settings.scheduler_name)
        # What exists now lives long, and a collection that walked it would pause a verb.
        gc.freeze()
        self._ready = True
        log.info("ready on %s:%d", self._settings.host, self._settings.port)
        await self._waiting.run()

    @web.middleware
    async def _errors(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        try:
            # A web page can post to loopback, and kube-scheduler sends no Origin.
            if "Origin" in request.headers:
                return _json({"Error": "requests from a browser are refused"}, HTTPStatus.FORBIDDEN)
            if (request.content_length or 0) > MAX_BODY:
                raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
            return await handler(request)
        except InputError as error:
            return _json({"Error": str(error)}, HTTPStatus.BAD_REQUEST)
        except web.HTTPRequestEntityTooLarge as error:
            return _json({"Error": f"the body is above the limit of {MAX_BODY >> 20} MiB"}, error.status)

    async def _filter(self, request: web.Request) -> web.Response:
        offer = decode(await request.read(), Offer)
        # With status 200, because kube-scheduler drops the body of any other.
        return _json(self._decisions.filter(offer) if self._ready else {"Error": _STARTING})

    async def _prioritize(self, request: web.Request) -> web.Response:
        offer = decode(await request.read(), Offer)
        if not self._ready:
            return _json({"Error": _STARTING}, HTTPStatus.SERVICE_UNAVAILABLE)
        return _json(self._decisions.prioritize(offer))

    async def _bind(self, request: web.Request) -> web.Response:
        wanted = decode(await request.read(), BindRequest)
        if not self._ready:
            return _json({"Error": _STARTING})
        try:
            await self._binder.bind(wanted)
        except BindError as error:
            log.warning("cannot bind pod %s/%s: %s", wanted.pod_namespace, wanted.pod_name, error)
            return _json({"Error": f"kubeplace: {error}"})
        return _json({"Error": ""})

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        trouble = self._cache.trouble or ("" if self._ready else _STARTING)
        return web.Response(
            text=f"{trouble or 'ok'}\n", status=HTTPStatus.SERVICE_UNAVAILABLE if trouble else 200
        )


def _json(body: object, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


async def _listen(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False
    if not loopback:
        raise InputError(
            f"{quote(host)} is not a loopback address, and the extender does not authenticate callers"
        )
    try:
        await web.TCPSite(runner, host, port).start()
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
