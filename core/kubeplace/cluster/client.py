"""JSON in and out of the API server."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
import msgspec
from kubernetes.aio.client import Configuration

from kubeplace.api.names import API_VERSION, Json
from kubeplace.cluster.connection import NO_ANSWER, Connection, load
from kubeplace.cluster.impersonation import Impersonation
from kubeplace.cluster.nesting import within_depth
from kubeplace.placement.errors import InputError

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
_APPLY = "application/apply-patch+yaml"
_TIMEOUT = aiohttp.ClientTimeout(total=60)
# As in client-go, a call is repeated up to ten times on the server's word.
_TOLD_RETRIES = 10
_BUSY_RETRIES = 5
# A call fails rather than pause for longer than this in all.
_PATIENCE_SECONDS = 60
_decode = msgspec.json.Decoder(Json).decode
_GROUPS = {
    **dict.fromkeys(("resourceproviders", "inventories", "allocations", "devicereports"), API_VERSION),
    **dict.fromkeys(("placementpolicies", "flavors", "servergroups", "aggregates", "noderules"), API_VERSION),
    **dict.fromkeys(("resourceslices", "resourceclaims"), "resource.k8s.io/v1"),
    **dict.fromkeys(("deviceclasses", "resourceclaimtemplates"), "resource.k8s.io/v1"),
    **dict.fromkeys(("deployments", "statefulsets", "daemonsets", "replicasets"), "apps/v1"),
    **dict.fromkeys(("jobs", "cronjobs"), "batch/v1"),
    **dict.fromkeys(("customnames", "reservations", "audits", "actionplans"), API_VERSION),
    **dict.fromkeys(("placementquotas", "nodetemplates", "usagerecords", "runhistories"), API_VERSION),
    **dict.fromkeys(
        ("storageclasses", "csinodes", "csidrivers", "csistoragecapacities"), "storage.k8s.io/v1"
    ),
    "customresourcedefinitions": "apiextensions.k8s.io/v1",
    "mutatingwebhookconfigurations": "admissionregistration.k8s.io/v1",
    "clusterrolebindings": "rbac.authorization.k8s.io/v1",
    "poddisruptionbudgets": "policy/v1",
    "leases": "coordination.k8s.io/v1",
}


class ClusterError(Exception):
    """The API server refused or did not answer. `status` is 0 without an answer.

    `retry_after` is how many seconds the server asked us to stay away, if it did.
    """

    def __init__(self, status: int, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after

    @property
    def refused(self) -> bool:
        """Whether the write certainly did not happen."""
        return 400 <= self.status < 500


def path(plural: str, name: str = "", namespace: str = "", subresource: str = "") -> str:
    group = f"/apis/{_GROUPS[plural]}" if plural in _GROUPS else "/api/v1"
    segments = ("namespaces", namespace) if namespace else ()
    return "/".join([group, *(quote(s, safe="") for s in (*segments, plural, name, subresource) if s)])


class Client:
    def __init__(
        self,
        kubeconfig: Path | None = None,
        context: str | None = None,
        impersonation: Impersonation | None = None,
    ) -> None:
        self._kubeconfig, self._context = kubeconfig, context
        self._impersonation = impersonation or Impersonation()
        self._renewing = asyncio.Lock()

    async def __aenter__(self) -> "Client":
        await self.reload()
        self._session = self.connection.session()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def reload(self) -> None:
        """Read the credentials again, for the same context even if another has become the current one."""
        self.connection = await load(self._kubeconfig, self._context, self._impersonation)
        self._context = self.connection.context

    @property
    def configuration(self) -> Configuration:
        return self.connection.configuration

    def namespace(self) -> str:
        """Return the context's namespace, as kubectl takes it."""
        return self.connection.namespace

    async def authorization(self) -> str | None:
        return await self.connection.authorization()

    @asynccontextmanager
    async def open(
        self,
        method: str,
        url_path: str,
        *,
        body: object = None,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        limits: aiohttp.ClientTimeout = _TIMEOUT,
        patient: bool = True,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response. Expired credentials are renewed, and a busy server is waited for."""
        data = None if body is None else msgspec.json.encode(body)
        pauses: list[float] = []
        has_renewed = False
        while True:
            connection = self.connection
            headers = {"Content-Type": content_type, "Accept-Encoding": "identity"}
            authorization = await connection.authorization()
            if authorization:
                headers["Authorization"] = authorization
            try:
                async with self._session.request(
                    method,
                    connection.server + url_path,
                    data=data,
                    params=params,
                    headers=headers,
                    ssl=connection.tls,
                    timeout=limits,
                ) as response:
                    if response.ok:
                        yield response
                        return
                    error = await _error_of(response)
            except NO_ANSWER as failure:
                # aiohttp's text has the repr of our TLS context.
                reason = re.sub(" ssl:<.*?>", "", str(failure)) or "timed out"
                raise ClusterError(0, f"no answer from the API server at {connection}: {reason}") from None
            if error.status == HTTPStatus.UNAUTHORIZED and not has_renewed:
                await self._renew(connection)
                has_renewed = True
                continue
            pause = _pause(method, error, len(pauses)) if patient else None
            if pause is None or sum(pauses) + pause > _PATIENCE_SECONDS:
                raise error
            pauses.append(pause)
            await asyncio.sleep(pause)

    async def _renew(self, refused: Connection) -> None:
        """Calls that were refused together share one run of an exec plugin."""
        async with self._renewing:
            if self.connection is refused:
                try:
                    await self.reload()
                except InputError as error:
                    raise ClusterError(HTTPStatus.UNAUTHORIZED, str(error)) from None

    async def call(self, method: str, url_path: str, **options: Any) -> Json:
        async with self.open(method, url_path, **options) as response:
            return within_depth(_decode, await response.read())

    async def get(self, url_path: str) -> Json | None:
        """Return the stored object, or None if there is none."""
        return await self._unless_gone("GET", url_path)

    async def create(self, url_path: str, body: Json) -> Json:
        return await self.call("POST", url_path, body=body)

    async def patch(self, url_path: str, body: object, content_type: str = MERGE) -> Json | None:
        """Return the stored object, or None if there is none."""
        return await self._unless_gone("PATCH", url_path, body=body, content_type=content_type)

    async def put(self, url_path: str, body: Json) -> Json | None:
        """Return the stored object, or None if there is none."""
        return await self._unless_gone("PUT", url_path, body=body)

    async def apply(self, url_path: str, body: Json, manager: str) -> Json:
        params = {"fieldManager": manager, "force": "true"}
        return await self.call("PATCH", url_path, body=body, params=params, content_type=_APPLY)

    async def delete(self, url_path: str, uid: str, **options: object) -> Json | None:
        """Delete the object with this UID. Return None if it is gone, even if another has its name."""
        try:
            return await self._unless_gone(
                "DELETE", url_path, body={"preconditions": {"uid": uid}, **options}
            )
        except ClusterError as error:
            if error.status == HTTPStatus.CONFLICT:
                return None
            raise

    async def _unless_gone(self, method: str, url_path: str, **options: Any) -> Json | None:
        try:
            return await self.call(method, url_path, **options)
        except ClusterError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise


class BearerClient(Client):
    """It calls the same API server as another client, as the holder of a token and as nobody else."""

    def __init__(self, other: Client, token: str) -> None:
        super().__init__()
        self._other, self._token = other, token

    async def reload(self) -> None:
        self.connection = self._other.connection.with_token(self._token)


def _pause(method: str, error: ClusterError, retries: int) -> float | None:
    """Return the seconds to wait before the call is repeated, or None if it is not to be.

    Unlike in client-go, a write is not repeated after a 5xx. It may have been stored, and the conflict that
    the second try then met would pass for proof that it was not.
    """
    is_busy = error.status == HTTPStatus.TOO_MANY_REQUESTS
    if error.retry_after is None:
        return 0.25 * 2**retries if is_busy and retries < _BUSY_RETRIES else None
    is_repeatable = is_busy or (method == "GET" and error.status >= HTTPStatus.INTERNAL_SERVER_ERROR)
    return error.retry_after if is_repeatable and retries < _TOLD_RETRIES else None


async def _error_of(response: aiohttp.ClientResponse) -> ClusterError:
    """Of the two forms of Retry-After, client-go reads seconds and not a date."""
    seconds = response.headers.get("Retry-After", "")
    retry_after = int(seconds) if re.fullmatch("[0-9]{1,9}", seconds) else None
    return ClusterError(response.status, _message(await response.read()), retry_after)


def _message(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body, type=Json)["message"])
    except (msgspec.DecodeError, KeyError):
        return body[:200].decode(errors="replace").strip()
