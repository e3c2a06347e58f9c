"""Who calls, and whether they may. The API server decides."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from aiohttp import web

from kubeplace.api.names import GROUP, Json
from kubeplace.cluster.client import Client
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.cluster.reviews import REMEMBER_SECONDS as REMEMBER_SECONDS
from kubeplace.cluster.reviews import Reviewer, TooManyReviewsError, bearer
from kubeplace.rest.errors import ApiError


class Access:
    def __init__(self, client: Client, clock: Clock = SYSTEM_CLOCK) -> None:
        self._reviewer = Reviewer(client, clock)

    async def user(self, request: web.Request) -> Json:
        token = request.headers.get("X-Auth-Token") or bearer(request.headers.get("Authorization", ""))
        with _unless_too_many():
            user = await self._reviewer.user_of(token)
        if user is None:
            raise ApiError(HTTPStatus.UNAUTHORIZED, "send a Kubernetes token, in X-Auth-Token or as Bearer")
        return user

    async def require(self, user: Json, verb: str, plural: str, namespace: str) -> None:
        with _unless_too_many():
            allowed = await self._reviewer.permits(user, verb, GROUP, plural, namespace)
        if not allowed:
            where = f"in namespace {namespace}" if namespace else "across the cluster"
            raise ApiError(HTTPStatus.FORBIDDEN, f"{user['user']} may not {verb} {plural}.{GROUP} {where}")


@contextmanager
def _unless_too_many() -> Iterator[None]:
    try:
        yield
    except TooManyReviewsError as error:
        raise ApiError(HTTPStatus.TOO_MANY_REQUESTS, str(error)) from None
