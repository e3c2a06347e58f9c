"""The console's real routes and readings, over the API server in memory."""

import asyncio
import functools
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from html.parser import HTMLParser
from unittest.mock import patch

from aiohttp.test_utils import TestClient, TestServer

from kubeplace.cluster.clock import SYSTEM_CLOCK
from kubeplace.cluster.reviews import Reviewer
from kubeplace.cluster.visibility import ROOT
from kubeplace.console.api import VisibilityApi
from kubeplace.console.doors import TokenDoor
from kubeplace.console.pages import Pages
from kubeplace.console.readings import Readings
from kubeplace.console.rights import Rights
from tests.manifests import API
from tests.memory.api_server import MemoryClient

# By token: the user, and the namespaces whose pods they may list. The empty one is all.
USERS = {"root": {""}, "ann": {"ml"}, "bob": {"ml", "lab"}, "nobody": set()}
SAME_ORIGIN = {"Sec-Fetch-Site": "same-origin"}


def in_real_time(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        asyncio.run(asyncio.wait_for(test(*arguments, **named), 120))

    return run


class ReviewingClient(MemoryClient):
    async def create(self, url_path, body):
        spec = body.get("spec", {})
        if url_path.endswith("/tokenreviews"):
            return {"status": {"authenticated": spec["token"] in USERS, "user": {"username": spec["token"]}}}
        if url_path.endswith("/subjectaccessreviews"):
            wanted = spec["resourceAttributes"]
            assert (wanted["verb"], wanted["group"], wanted["resource"]) == ("list", "", "pods")
            return {"status": {"allowed": bool({"", wanted["namespace"]} & USERS[spec["user"]])}}
        return await super().create(url_path, body)


class Site:
    def __init__(self, cluster, source, pages, api):
        self.cluster, self.source, self.pages, self._api = cluster, source, pages, api
        # The tokens with which the cluster was called on a visitor's behalf.
        self.lent = []

    async def get(self, address, user="root", **headers):
        headers = {"Authorization": f"Bearer {user}"} | headers
        return await self.pages.get(address, headers=headers, allow_redirects=False)

    async def post(self, address, user="root", headers=SAME_ORIGIN, **form):
        headers = {"Authorization": f"Bearer {user}"} | headers
        return await self.pages.post(address, headers=headers, data=form, allow_redirects=False)

    async def text(self, address, user="root"):
        response = await self.get(address, user)
        assert response.status == 200, await response.text()
        return words(await response.text())

    async def call(self, address, user="root", body=None):
        method, headers = "POST" if body else "GET", {"User": user} if user else {}
        return await self._api.request(method, f"{ROOT}/{address}".rstrip("/"), headers=headers, json=body)

    async def answer(self, address, user="root", body=None):
        response = await self.call(address, user, body)
        assert response.status == 200, await response.text()
        return await response.json()


@asynccontextmanager
async def serving(*objects, **settings):
    cluster = ReviewingClient(SYSTEM_CLOCK)
    cluster.served.add((API, "allocations"))
    cluster.add(*({"kind": "Namespace", "metadata": {"name": name}} for name in ("lab", "ml")), *objects)
    source, reviewer = Readings(cluster, **settings), Reviewer(cluster)
    rights, running = Rights(reviewer), asyncio.create_task(source.run())

    def user_of(request):
        return {"user": request.headers["User"]} if "User" in request.headers else None

    def lend(_, token):
        site.lent.append(token)
        return nullcontext(cluster)

    apps = (
        Pages(source, TokenDoor(cluster, source, reviewer, rights), links=True),
        VisibilityApi(source, rights, user_of),
    )
    async with AsyncExitStack() as stack:
        stack.enter_context(patch("kubeplace.console.doors.BearerClient", lend))
        stack.push_async_callback(asyncio.wait, [running])
        stack.callback(running.cancel)
        clients = [await stack.enter_async_context(TestClient(TestServer(one.application()))) for one in apps]
        site = Site(cluster, source, *clients)
        while not source.is_ready:
            assert not running.done(), running.exception()
            await source.follow(source.edition, 1)
        yield site


class _Words(HTMLParser):
    def __init__(self):
        super().__init__()
        self.parts = []

    def handle_data(self, data):
        self.parts.append(data)

    def handle_starttag(self, tag, attributes):
        self.parts.append(" " if tag in ("td", "th", "br") else "")


def words(html):
    """The text of a page, as one line."""
    parser = _Words()
    parser.feed(html)
    return " ".join("".join(parser.parts).split())
