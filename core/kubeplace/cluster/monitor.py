"""/healthz, /readyz and /metrics.

Off loopback, this follows Kubernetes' own components: TLS, open probes that tell only their status, and
metrics for callers whom the API server knows and permits.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from http import HTTPStatus

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest

from kubeplace.cluster import reviews
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.listening import is_loopback, listen, self_signed

# Each check of a token is two calls to the API server, which strangers must not be able to multiply.
_REVIEWS_AT_ONCE = 4


@dataclass(frozen=True)
class MonitorAddress:
    host: str = "127.0.0.1"
    port: int | None = None


class Monitor:
    """`trouble` says why the server is not ready, and is empty when it is."""

    def __init__(self, client: Client, address: MonitorAddress, trouble: Callable[[], str]) -> None:
        self._client, self._address, self._trouble = client, address, trouble
        self._guarded = not is_loopback(address.host)
        self._reviews = asyncio.Semaphore(_REVIEWS_AT_ONCE)
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

    def routes(self, *, guarded: bool = False) -> list[web.RouteDef]:
        async def healthz(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        async def readyz(_: web.Request) -> web.Response:
            if trouble := self._trouble():
                return web.Response(text="not ready\n" if guarded else f"{trouble}\n", status=503)
            return web.Response(text="ok\n")

        async def metrics(request: web.Request) -> web.Response:
            if guarded and (refusal := await self._refusal(request)):
                return web.Response(text=f"{refusal.phrase}\n", status=refusal)
            return web.Response(
                body=generate_latest(self.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
            )

        return [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)]

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        if self._address.port is None:
            yield
            return
        app = web.Application()
        app.add_routes(self.routes(guarded=self._guarded))
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await listen(
            runner, self._address.host, self._address.port, self_signed()[0] if self._guarded else None
        )
        try:
            yield
        finally:
            await runner.cleanup()

    async def _refusal(self, request: web.Request) -> HTTPStatus | None:
        token = reviews.bearer(request.headers.get("Authorization", ""))
        if not token or not token.isascii():
            return HTTPStatus.UNAUTHORIZED
        if self._reviews.locked():
            return HTTPStatus.TOO_MANY_REQUESTS
        wanted = {"nonResourceAttributes": {"path": "/metrics", "verb": "get"}}
        try:
            async with self._reviews:
                if not (user := await reviews.user_of(self._client, token)):
                    return HTTPStatus.UNAUTHORIZED
                return None if await reviews.permits(self._client, user, wanted) else HTTPStatus.FORBIDDEN
        except ClusterError:
            return HTTPStatus.SERVICE_UNAVAILABLE
