"""The visibility API, which the API server's aggregation layer passes calls on to."""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import get_args

import msgspec
from aiohttp import web

from kubeplace.api.names import Json
from kubeplace.cluster.client import ClusterError
from kubeplace.cluster.visibility import MAX_BYTES, ROOT, VERSION, VISIBILITY_GROUP, Question, Resource
from kubeplace.console.rights import Rights
from kubeplace.console.sources import Source
from kubeplace.placement.errors import InputError

_GROUP_VERSION = {"groupVersion": f"{VISIBILITY_GROUP}/{VERSION}", "version": VERSION}
_GROUP = {"name": VISIBILITY_GROUP, "versions": [_GROUP_VERSION], "preferredVersion": _GROUP_VERSION}
# Discovery names no verb. With `list`, backup tools and `kubectl get` would take the answers for objects.
_DISCOVERY: dict[str, Json] = {
    # Without this, the API server logs an error each time that it looks.
    "/openapi/v2": {"swagger": "2.0", "info": {"title": VISIBILITY_GROUP, "version": VERSION}, "paths": {}},
    "/apis": {"kind": "APIGroupList", "groups": [_GROUP]},
    f"/apis/{VISIBILITY_GROUP}": {"kind": "APIGroup"} | _GROUP,
    ROOT: {
        "kind": "APIResourceList",
        "groupVersion": _GROUP_VERSION["groupVersion"],
        "resources": [
            {"name": name, "singularName": "", "namespaced": True, "kind": name.title(), "verbs": []}
            for name in get_args(Resource)
            # `kubectl get queue` must go on meaning Kueue's LocalQueues, whose short name that is.
            if name != "queue"
        ],
    },
}


class VisibilityApi:
    """`user_of` returns the user on whose behalf the API server calls, or None for another caller."""

    def __init__(self, source: Source, rights: Rights, user_of: Callable[[web.Request], Json | None]) -> None:
        self._source, self._rights, self._user_of = source, rights, user_of

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MAX_BYTES, middlewares=[_as_status])
        for address in _DISCOVERY:
            app.router.add_get(address, self._discover)
        resource = "{resource:" + "|".join(get_args(Resource)) + "}"
        for address in (f"{ROOT}/{resource}", f"{ROOT}/namespaces/{{namespace}}/{resource}"):
            app.add_routes([web.get(address, self._answer), web.post(address, self._answer)])
        return app

    def _user(self, request: web.Request) -> Json:
        user = self._user_of(request)
        if user is None:
            raise ClusterError(HTTPStatus.UNAUTHORIZED, "only the API server may call this port")
        return user

    async def _discover(self, request: web.Request) -> web.Response:
        self._user(request)
        return web.json_response({"apiVersion": "v1"} | _DISCOVERY[request.path])

    async def _answer(self, request: web.Request) -> web.Response:
        address = {"namespace": ""} | request.match_info
        is_tenant = await self._rights.require(self._user(request), address["namespace"])
        try:
            is_posted = request.method == "POST"
            given = msgspec.json.decode(await request.read(), type=Json) if is_posted else dict(request.query)
            question = msgspec.convert(given | address, Question, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"the question cannot be read: {error}") from None
        if question.manifests and not is_posted:
            raise InputError("manifests must come in the body of a POST")
        await self._source.catch_up()
        age = self._source.freshness().age
        body = await self._source.ask(question, is_tenant=is_tenant)
        return web.Response(body=body, content_type="application/json", headers={"Age": str(int(age))})


@web.middleware
async def _as_status(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """Answer each failure with a Status, whose message kubectl prints."""
    try:
        return await handler(request)
    except InputError as error:
        code, message = HTTPStatus.UNPROCESSABLE_ENTITY, str(error)
    except ClusterError as error:
        code, message = HTTPStatus(error.status or HTTPStatus.SERVICE_UNAVAILABLE), str(error)
    except web.HTTPException as error:
        code, message = HTTPStatus(error.status), error.text or error.reason
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message}
    return web.json_response(status, status=code)
