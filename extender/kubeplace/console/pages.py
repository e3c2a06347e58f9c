"""The pages' routes: who may come in, how a page stays up to date, and what a failure looks like."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from typing import NamedTuple

from aiohttp import web
from cachetools import LRUCache
from markupsafe import Markup
from yarl import URL

from kubeplace.advisor.templating import environment
from kubeplace.api.names import Json
from kubeplace.api.schema import time_text
from kubeplace.cluster.client import ClusterError
from kubeplace.cluster.reviews import bearer
from kubeplace.cluster.visibility import MAX_BYTES
from kubeplace.console import views
from kubeplace.console.doors import Door, Visitor
from kubeplace.console.sources import Source
from kubeplace.console.views import Visit
from kubeplace.placement.errors import InputError, quote

log = logging.getLogger(__name__)

# A page that is open asks for itself again, and gets an answer when it has changed, or after this long.
_FOLLOW_SECONDS = 25
# Plans are read with the visitor's own rights, so no watch tells of their changes.
_PLAN_SECONDS = 3
STALE_SECONDS = 15
_KEPT = 128
# Anybody may send the form of the sign-in, so it must not take much memory. No form may take long.
_SIGN_IN_BYTES, _FORM_SECONDS = 64 * 2**10, 30
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; img-src data:; "
    "style-src 'self'; style-src-attr 'unsafe-inline'; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class _Page(NamedTuple):
    """`section` is its entry in the menu. A `shared` page is the same for all who see the same namespaces."""

    address: str
    template: str
    section: str
    view: Callable[[Visit], Awaitable[Json]]
    shared: bool = True


_PLAN = _Page("/plans/{name}", "plan", "Plans", views.plan, shared=False)
_WHAT_IF = _Page("/what-if", "what_if", "What if", views.what_if)
PAGES = (
    _Page("/", "cluster", "Cluster", views.cluster),
    _Page("/nodes/{name}", "node", "Cluster", views.node),
    _Page("/queue", "queue", "Queue", views.queue),
    _Page("/workloads/{namespace}/{name:.+}", "workload", "Queue", views.workload),
    _Page("/teams", "teams", "Teams", views.teams),
    _Page("/plans", "plans", "Plans", views.all_plans, shared=False),
    _PLAN,
    _WHAT_IF,
)


class _Content(NamedTuple):
    """What is inside a page's frame."""

    status: int
    title: str
    html: Markup
    digest: str


class _UnknownVisitorError(Exception):
    pass


class Pages:
    """With `links`, a token may also come in the address, which is safe only where no proxy logs that."""

    def __init__(self, source: Source, door: Door, *, links: bool) -> None:
        self._source, self._door, self._links = source, door, links
        self._templates = environment(__package__)
        # Tabs that show the same share one rendering of each edition.
        self._rendered: LRUCache[Hashable, tuple[int, asyncio.Task[_Content]]] = LRUCache(_KEPT)

    def application(self) -> web.Application:
        # A form takes up to three bytes for each of a manifest's.
        app = web.Application(client_max_size=3 * MAX_BYTES, middlewares=[self._guard])
        static = {
            "/static/style.css": ("text/css", self._templates.get_template("console.css").render()),
            "/static/live.js": ("text/javascript", files(__package__).joinpath("live.js").read_text()),
        }
        for address, (kind, text) in static.items():
            app.router.add_get(address, partial(_static, kind, text))
        app.add_routes(web.get(page.address, partial(self._show, page)) for page in PAGES)
        app.router.add_get("/teams.csv", self._csv)
        app.router.add_post(_WHAT_IF.address, self._try)
        app.router.add_post(_PLAN.address, self._decide)
        app.router.add_post("/sign-in", self._sign_in)
        app.router.add_post("/sign-out", self._sign_out)
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        response: web.StreamResponse
        try:
            if request.method not in ("GET", "HEAD") and not _is_same_origin(request):
                raise ClusterError(HTTPStatus.FORBIDDEN, "a change must come from the console's own pages")
            if self._links and "token" in request.query:
                response = await self._let_in(
                    request, request.query["token"], request.rel_url.without_query_params("token")
                )
            else:
                response = await handler(request)
        except _UnknownVisitorError:
            content = self._render(
                "sign_in", HTTPStatus.UNAUTHORIZED, request, takes_tokens=self._door.takes_tokens
            )
            response = self._framed(request, content, None)
        except (InputError, ClusterError, web.HTTPException) as error:
            response = self._framed(request, self._failure(request, error), None)
        response.headers.update(_HEADERS)
        return response

    async def _visit(self, request: web.Request) -> Visit:
        token = bearer(request.headers.get("Authorization", "")) or request.cookies.get(_cookie(request), "")
        if not await self._door.knows(token):
            raise _UnknownVisitorError
        given = dict(request.query) | await _form_of(request) | request.match_info
        visitor = await self._door.admit(token, given.get("namespace", "").strip())
        if visitor is None:
            raise _UnknownVisitorError
        return Visit(self._source, visitor, given)

    async def _show(self, page: _Page, request: web.Request) -> web.Response:
        """Return the page. One that is open says what it has, and waits for something else."""
        known, deadline = request.headers.get("If-None-Match"), time.monotonic() + _FOLLOW_SECONDS
        visit = await self._visit(request)
        if page.shared and not known:
            await self._source.catch_up()
        while True:
            edition, content = self._source.edition, await self._content(page, request, visit)
            notice = self._notice() if page.shared else None
            tag = f'"{content.digest}-{_digest(repr(notice))}"'
            left = deadline - time.monotonic()
            if tag != known:
                return self._framed(request, content, visit.visitor, page.section, notice, tag)
            if left <= 0:
                return web.Response(status=HTTPStatus.NOT_MODIFIED, headers={"ETag": tag})
            await (self._source.follow(edition, left) if page.shared else asyncio.sleep(_PLAN_SECONDS))

    async def _content(self, page: _Page, request: web.Request, visit: Visit) -> _Content:
        if not page.shared:
            return await self._view(page, request, visit)
        key = str(request.rel_url), visit.visitor.namespace, visit.visitor.is_tenant
        edition, rendering = self._rendered.get(key, (-1, None))
        if rendering is None or edition != self._source.edition or _has_failed(rendering):
            rendering = asyncio.create_task(self._view(page, request, visit))
            self._rendered[key] = self._source.edition, rendering
        return await asyncio.shield(rendering)

    async def _view(self, page: _Page, request: web.Request, visit: Visit) -> _Content:
        scope = {"namespace": visit.visitor.namespace, "is_tenant": visit.visitor.is_tenant}
        try:
            return self._render(page.template, HTTPStatus.OK, request, **scope, **await page.view(visit))
        except (InputError, ClusterError) as error:
            return self._failure(request, error)

    async def _try(self, request: web.Request) -> web.Response:
        visit = await self._visit(request)
        await self._source.catch_up()
        content = await self._view(_WHAT_IF, request, visit)
        return self._framed(request, content, visit.visitor, _WHAT_IF.section, self._notice())

    async def _decide(self, request: web.Request) -> web.Response:
        visit = await self._visit(request)
        await views.decide(visit)
        log.info("%r set the plan %r to %s", visit.visitor.name, visit.given["name"], visit.given["decision"])
        return _go_to(request.rel_url)

    async def _csv(self, request: web.Request) -> web.Response:
        visit = await self._visit(request)
        await self._source.catch_up()
        headers = {"Content-Disposition": 'attachment; filename="card-hours.csv"'}
        return web.Response(text=await views.teams_csv(visit), content_type="text/csv", headers=headers)

    async def _sign_in(self, request: web.Request) -> web.Response:
        form = await _form_of(request.clone(client_max_size=_SIGN_IN_BYTES))
        try:
            then = URL(form.get("next", "/"), encoded=True)
        except ValueError:
            raise InputError(f"{quote(form['next'])} is not an address") from None
        return await self._let_in(request, form.get("token", "").strip(), then)

    async def _let_in(self, request: web.Request, token: str, then: URL) -> web.Response:
        if not await self._door.knows(token):
            raise _UnknownVisitorError
        response = _go_to(then)
        response.set_cookie(
            _cookie(request), token, httponly=True, samesite="Lax", secure=request.secure or None
        )
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        response = _go_to(URL("/"))
        response.del_cookie(_cookie(request))
        return response

    def _notice(self) -> Json | None:
        """Return what to say of answers that are stale or cut off, or None if they are neither."""
        age, trouble = self._source.freshness()
        if age <= STALE_SECONDS and not trouble:
            return None
        # By the minute, so that the notice does not change with each look.
        return {"since": time_text((time.time() - age) // 60 * 60), "trouble": trouble}

    def _failure(
        self, request: web.Request, error: InputError | ClusterError | web.HTTPException
    ) -> _Content:
        code = HTTPStatus.BAD_REQUEST if isinstance(error, InputError) else error.status
        status = HTTPStatus(code or HTTPStatus.SERVICE_UNAVAILABLE)
        message = error.text if isinstance(error, web.HTTPException) else str(error)
        # The cause has the API server's address, and this visitor may not have been checked yet.
        message = message if code else "the API server gives no answer"
        return self._render("failure", status, request, code=status, message=message, is_cut_off=not code)

    def _render(self, name: str, status: int, request: web.Request, /, **values: object) -> _Content:
        module = self._templates.get_template(f"{name}.html").make_module(values | _addresses(request))
        html = str(module)
        return _Content(status, vars(module)["title"], Markup(html), _digest(html))

    def _framed(
        self,
        request: web.Request,
        content: _Content,
        visitor: Visitor | None,
        section: str = "",
        notice: Json | None = None,
        tag: str = "",
    ) -> web.Response:
        """A page with a `tag` keeps itself up to date."""
        can_sign_out = self._door.takes_tokens and _cookie(request) in request.cookies
        values = {"content": content, "visitor": visitor, "section": section, "notice": notice, "tag": tag}
        html = self._templates.get_template("frame.html").render(
            values | _addresses(request), can_sign_out=can_sign_out
        )
        headers = {"ETag": tag} if tag else {}
        body = html.encode(errors="backslashreplace")
        return web.Response(
            body=body, status=content.status, content_type="text/html", charset="utf-8", headers=headers
        )


async def _form_of(request: web.Request) -> dict[str, str]:
    try:
        async with asyncio.timeout(_FORM_SECONDS):
            fields = await request.post()
    except TimeoutError:
        raise web.HTTPRequestTimeout(text=f"a form must arrive within {_FORM_SECONDS} seconds") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"the form cannot be read: {error}") from None
    return {key: value for key, value in fields.items() if isinstance(value, str)}


def _addresses(request: web.Request) -> Json:
    """Return `here`, and `link`, which makes an address that keeps the chosen namespace."""
    chosen = request.query.get("namespace", "")

    def link(address: str, **query: object) -> str:
        terms = {"namespace": chosen} | query
        return str(URL.build(path=address, query={key: str(value) for key, value in terms.items() if value}))

    return {"here": request.rel_url.without_query_params("token"), "link": link, "chosen": chosen}


def _is_same_origin(request: web.Request) -> bool:
    """A proxy may have changed the Host, so the browser's own word comes first."""
    site = request.headers.get("Sec-Fetch-Site")
    if site:
        return site == "same-origin"
    return request.headers.get("Origin", "").partition("://")[2] == request.host


def _go_to(address: URL) -> web.Response:
    """Return a redirection that stays on this server, whatever the address says."""
    inside = URL.build(path="/" + address.path.lstrip("/"), query=address.query)
    return web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": str(inside)})


def _cookie(request: web.Request) -> str:
    """A browser sends a host's cookies to all of its ports, where several consoles may be."""
    return f"kubeplace-{_digest(request.host)}"


def _has_failed(rendering: asyncio.Task[_Content]) -> bool:
    if not rendering.done():
        return False
    return bool(rendering.exception()) or rendering.result().status == HTTPStatus.TOO_MANY_REQUESTS


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


async def _static(kind: str, text: str, _: web.Request) -> web.Response:
    return web.Response(text=text, content_type=kind)
