"""Asking the API server whose token this is, and what they may do."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from http import HTTPStatus

from cachetools import TTLCache

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock

REMEMBER_SECONDS = 10
_REMEMBERED = 4096
# Strangers must not be able to multiply calls to the API server.
_AT_ONCE, _WAITING = 4, 256


class TooManyReviewsError(ClusterError):
    def __init__(self) -> None:
        super().__init__(HTTPStatus.TOO_MANY_REQUESTS, "too many tokens wait to be checked")


def bearer(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token if scheme.lower() == "bearer" else ""


async def user_of(client: Client, token: str) -> Json | None:
    """The user, as a SubjectAccessReview names one. None if the token is not valid."""
    if not token or not token.isascii():
        return None
    review = await client.create("/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
    if not review["status"].get("authenticated"):
        return None
    user = review["status"]["user"]
    return {"user": user["username"]} | {key: user[key] for key in ("uid", "groups", "extra") if key in user}


async def permits(client: Client, user: Json, attributes: Json) -> bool:
    review = await client.create(
        "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": user | attributes}
    )
    return bool(review["status"]["allowed"])


async def permits_me(client: Client, attributes: Json) -> bool:
    review = await client.create(
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": attributes}
    )
    return bool(review["status"]["allowed"])


async def may_i(client: Client, verb: str, group: str, plural: str) -> bool:
    """Return whether the client itself may do this in all namespaces."""
    return await permits_me(
        client, {"resourceAttributes": {"verb": verb, "group": group, "resource": plural}}
    )


class _Line:
    """A few reviews are made at once, and a limited number wait."""

    def __init__(self) -> None:
        self._reviewing, self._waiting = asyncio.Semaphore(_AT_ONCE), asyncio.Semaphore(_WAITING)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self._waiting.locked():
            raise TooManyReviewsError
        async with self._waiting, self._reviewing:
            yield


class Reviewer:
    """It asks only a few times at once, and remembers each yes for a few seconds."""

    def __init__(self, client: Client, clock: Clock = SYSTEM_CLOCK) -> None:
        self._client = client
        self._granted: TTLCache[Hashable, Json] = TTLCache(_REMEMBERED, REMEMBER_SECONDS, clock.monotonic)
        # Anybody can bring a token, and must not hold up the users who are known already.
        self._tokens, self._rights = _Line(), _Line()

    async def user_of(self, token: str) -> Json | None:
        key = hashlib.sha256(token.encode(errors="replace")).digest()
        user = self._granted.get(key)
        if user is None:
            async with self._tokens.turn():
                user = await user_of(self._client, token)
            if user:
                self._granted[key] = user
        return user

    async def permits(self, user: Json, verb: str, group: str, plural: str, namespace: str) -> bool:
        """Return whether the user may do this in the namespace, or in all if its name is empty."""
        key = repr(user), verb, group, plural, namespace
        if key in self._granted:
            return True
        wanted = {"group": group, "resource": plural, "verb": verb, "namespace": namespace}
        async with self._rights.turn():
            allowed = await permits(self._client, user, {"resourceAttributes": wanted})
        if allowed:
            self._granted[key] = user
        return allowed
