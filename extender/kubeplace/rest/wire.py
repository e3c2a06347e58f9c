"""Placement's manners on the wire: the microversion, the headers, and the form of an error."""

import logging
from collections.abc import AsyncIterator
from http import HTTPStatus
from uuid import uuid4

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from kubeplace.api.names import Json
from kubeplace.cluster.client import ClusterError
from kubeplace.placement.errors import InputError, quote
from kubeplace.rest.call import Reply
from kubeplace.rest.errors import ApiError

log = logging.getLogger(__name__)

MICROVERSION = "1.39"
MAX_BODY = 2**20

_BATCH = 128
_VERSION_HEADER = "OpenStack-API-Version"
_RANGE = {"min_version": MICROVERSION, "max_version": MICROVERSION}


def respond(reply: Reply) -> web.Response:
    headers = {"Location": reply.location} if reply.location else {}
    if reply.body is None:
        return web.Response(status=reply.status, headers=headers)
    body: bytes | AsyncIterator[bytes]
    if isinstance(reply.body, list):
        body, headers["Content-Length"] = _in_batches(reply.body), str(sum(map(len, reply.body)))
    else:
        body = msgspec.json.encode(reply.body)
    return web.Response(body=body, status=reply.status, headers=headers, content_type="application/json")


async def _in_batches(pieces: list[bytes]) -> AsyncIterator[bytes]:
    """Fresh memory for megabytes at once would cost several times all the rest of the answer."""
    for start in range(0, len(pieces), _BATCH):
        yield b"".join(pieces[start : start + _BATCH])


async def versions(request: web.Request) -> web.Response:
    check_version(request)
    version = {"id": "v1.0", **_RANGE, "status": "CURRENT", "links": [{"rel": "self", "href": ""}]}
    return respond(Reply({"versions": [version]}))


def check_version(request: web.Request) -> None:
    for entry in ",".join(request.headers.getall(_VERSION_HEADER, ())).split(","):
        service, _, version = entry.strip().lower().partition(" ")
        if service == "placement" and version.strip() not in (MICROVERSION, "latest"):
            numeric = version.strip().replace(".", "", 1).isdigit()
            status = HTTPStatus.NOT_ACCEPTABLE if numeric else HTTPStatus.BAD_REQUEST
            raise ApiError(status, f"the microversion is {quote(version)}, and only {MICROVERSION} is served")


async def content(request: web.Request) -> bytes:
    try:
        body = await request.read()
    except (web.RequestPayloadError, ConnectionError):
        raise InputError("the body cannot be read") from None
    if body and request.content_type != "application/json":
        raise ApiError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "the body must be application/json")
    return body


def _as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case InputError() | ClusterError(status=HTTPStatus.UNPROCESSABLE_ENTITY):
            return ApiError(HTTPStatus.BAD_REQUEST, str(error))
        case web.HTTPRequestEntityTooLarge():
            return ApiError(error.status, f"the body is above the limit of {MAX_BODY >> 20} MiB")
        case web.HTTPException():
            return ApiError(error.status, "this API has no such route")
        case ClusterError() | TimeoutError():
            log.warning("a call failed: %r", error)
            return ApiError(
                HTTPStatus.SERVICE_UNAVAILABLE, "the cluster failed this call; read before you retry"
            )
    log.error("a call failed", exc_info=error)
    return ApiError(HTTPStatus.INTERNAL_SERVER_ERROR, "an internal error; the server's log has it")


@web.middleware
async def manners(request: web.Request, handler: Handler) -> web.StreamResponse:
    request_id = f"req-{uuid4()}"
    try:
        response = await handler(request)
    except Exception as raised:
        error = _as_api_error(raised)
        described: Json = {"status": error.status.value, "title": error.status.phrase, "detail": str(error)}
        described |= {"code": error.code, "request_id": request_id}
        described |= _RANGE if error.status == HTTPStatus.NOT_ACCEPTABLE else {}
        response = respond(Reply({"errors": [described]}, error.status))
        if isinstance(raised, web.HTTPMethodNotAllowed):
            response.headers["Allow"] = raised.headers["Allow"]
        if error.status == HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = "Bearer"
    response.headers.update(
        {
            _VERSION_HEADER: f"placement {MICROVERSION}",
            "Vary": _VERSION_HEADER,
            "Cache-Control": "no-cache",
            "X-OpenStack-Request-Id": request_id,
        }
    )
    return response
