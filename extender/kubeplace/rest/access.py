"""Who calls, and whether they may. The API server decides; its yes is remembered for a few seconds."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from http import HTTPStatus

from aiohttp import web
from cachetools import TTLCache

from kubeplace.api.names import GROUP, Json
from kubeplace.cluster import reviews
from kubeplace.cluster.client import Client
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.rest.errors import ApiError

REMEMBER_SECONDS = 10
_REMEMBERED = 4096
# Strangers must not be able to multiply calls to the API server.
_AT_ONCE, _WAITING = 4, 256


class Access:
    def __init__(self, client: Client, clock: Clock = SYSTEM_CLOCK) -> None:
        self._client = client
        self._granted: TTLCache[Hashable, Json] = TTLCache(_REMEMBERED, REMEMBER_SECONDS, clock.monotonic)
        self._reviewing, self._waiting = asyncio.Semaphore(_AT_ONCE), asyncio.Semaphore(_WAITING)

    async def user(self, request: web.Request) -> Json:
        token = request.headers.get("X-Auth-Token") or reviews.bearer(
            request.headers.get("Authorization", "")
        )
        key = hashlib.sha256(token.encode(errors="replace")).digest()
        user = self._granted.get(key)
        if user:
            return user
        async with self._turn():
            user = await reviews.user_of(self._client, token)
        if user is None:
            raise ApiError(HTTPStatus.UNAUTHORIZED, "send a Kubernetes token, in X-Auth-Token or as Bearer")
        self._granted[key] = user
        return user

    async def require(self, user: Json, verb: str, plural: str, namespace: str) -> None:
        key = repr(user), verb, plural, namespace
        if key in self._granted:
            return
        wanted = {"group": GROUP, "resource": plural, "verb": verb, "namespace": namespace}
        async with self._turn():
            allowed = await reviews.permits(self._client, user, {"resourceAttributes": wanted})
        if not allowed:
            where = f"in namespace {namespace}" if namespace else "across the cluster"
            raise ApiError(HTTPStatus.FORBIDDEN, f"{user['user']} may not {verb} {plural}.{GROUP} {where}")
        self._granted[key] = user

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        if self._waiting.locked():
            raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, "too many tokens wait to be checked")
        async with self._waiting, self._reviewing:
            yield
