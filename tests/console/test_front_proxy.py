"""A server behind the front proxy, with a mock API server that publishes the proxy's settings."""

import asyncio
import json
import ssl
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest
import trustme
from aiohttp import web

from kubeplace.cluster.client import Client
from kubeplace.console.front_proxy import FrontProxy
from tests.cluster.mocks import Server, on_uvloop

AUTHORITY, ANOTHER = trustme.CA(), trustme.CA()
ALICE = [("X-Remote-User", "alice")]


def config_map(*authorities, **changes):
    data = {
        "client-ca-file": "".join(one.cert_pem.bytes().decode() for one in authorities),
        "allowed-names": '["proxy"]',
        "username-headers": '["X-Other-User", "X-Remote-User"]',
        "uid-headers": '["X-Remote-Uid"]',
        "group-headers": '["X-Remote-Group"]',
        "extra-headers-prefix": '["X-Remote-Extra-"]',
    } | {key.replace("_", "-"): value for key, value in changes.items()}
    data = {f"requestheader-{key}": value for key, value in data.items()}
    # The authority of the cluster's ordinary users is in the same ConfigMap.
    data["client-ca-file"] = ANOTHER.cert_pem.bytes().decode()
    return {"metadata": {"name": "settings", "resourceVersion": str(hash(str(data)))}, "data": data}


class Publisher(Server):
    """Its list has the first ConfigMap, and its watch brings each of the `changes`."""

    def __init__(self, folder, first):
        super().__init__(folder)
        self._items, self.changes = [first] if first else [], asyncio.Queue()

    async def _answer(self, request):
        assert request.path == "/api/v1/namespaces/kube-system/configmaps"
        assert request.query["fieldSelector"] == "metadata.name=extension-apiserver-authentication"
        if "watch" not in request.query:
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": self._items})
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            event = {"type": "MODIFIED", "object": await self.changes.get()}
            await response.write(json.dumps(event).encode() + b"\n")


class Served:
    def __init__(self, publisher, proxy, url, session):
        self.publisher, self.proxy, self._url, self._session = publisher, proxy, url, session

    async def ask(self, tls, headers=ALICE):
        """Return the user that the server saw. Calls with the same context share a connection."""
        try:
            async with self._session.get(self._url, ssl=tls, headers=headers) as response:
                return await response.json()
        except aiohttp.ClientError:
            return "refused"

    async def until(self, tls, answer):
        while await self.ask(tls) != answer:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@asynccontextmanager
async def serving(folder, settings, *, self_signed=False):
    certificate = ANOTHER.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    async with Publisher(folder, settings) as publisher, Client(publisher.kubeconfig()) as client:
        proxy = FrontProxy(client)
        following = asyncio.create_task(proxy.run())
        await proxy.wait_synced()

        async def answer(request):
            return web.json_response(proxy.user(request))

        runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(
            runner, "127.0.0.1", 0, ssl_context=proxy.tls(None if self_signed else folder)
        ).start()
        try:
            async with aiohttp.ClientSession() as session:
                yield Served(publisher, proxy, f"https://127.0.0.1:{runner.addresses[0][1]}/", session)
        finally:
            following.cancel()
            await runner.cleanup()


def caller(authority=AUTHORITY, name="proxy"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if authority:
        authority.issue_cert("proxy", common_name=name).configure_cert(context)
    return context


@on_uvloop
async def test_the_configured_headers_name_the_user(tmp_path):
    headers = [
        ("X-Other-User", ""),
        ("x-remote-user", "alice"),
        ("x-remote-user", "bob"),
        ("X-Remote-Uid", "7"),
        *(("X-Remote-Group", group) for group in ("a,b", "", "c")),
        *(("X-Remote-Extra-Example.com%2F%53cope", scope) for scope in ("One", "two")),
    ]
    async with serving(tmp_path, config_map(AUTHORITY)) as served:
        assert served.proxy.trouble == ""
        assert await served.ask(caller(), headers) == {
            "user": "alice",
            "uid": "7",
            "groups": ["a,b", "c"],
            "extra": {"example.com/Scope": ["One", "two"]},
        }
        assert await served.ask(caller(), [("X-Remote-Group", "system:masters")]) is None


@pytest.mark.parametrize("self_signed", [False, True])
@on_uvloop
async def test_only_the_proxys_certificate_is_believed(tmp_path, self_signed):
    async with serving(tmp_path, config_map(AUTHORITY), self_signed=self_signed) as served:
        assert await served.ask(caller()) == {"user": "alice"}
        assert await served.ask(caller(None)) == "refused"
        assert await served.ask(caller(ANOTHER)) == "refused"
        assert await served.ask(caller(name="metrics")) is None
        assert await served.ask(caller(name=None)) is None


@pytest.mark.parametrize("names", ["", "[]", "null"])
@on_uvloop
async def test_without_allowed_names_any_certificate_of_an_intermediate_authority_will_do(tmp_path, names):
    intermediate = AUTHORITY.create_child_ca()
    async with serving(tmp_path, config_map(intermediate, allowed_names=names)) as served:
        assert await served.ask(caller(intermediate, "metrics")) == {"user": "alice"}
        assert await served.ask(caller(AUTHORITY)) == "refused"


@on_uvloop
async def test_a_rotated_authority_is_followed_on_open_connections_too(tmp_path):
    successor = trustme.CA()
    old, new = caller(), caller(successor)
    async with serving(tmp_path, config_map(AUTHORITY)) as served:
        assert (await served.ask(old), await served.ask(new)) == ({"user": "alice"}, "refused")
        served.publisher.changes.put_nowait(config_map(AUTHORITY, successor))
        await served.until(new, {"user": "alice"})
        assert await served.ask(old) == {"user": "alice"}
        served.publisher.changes.put_nowait(config_map(successor))
        await served.until(old, "refused")
        await served.until(new, {"user": "alice"})


@on_uvloop
async def test_a_connection_does_not_outlive_its_certificate(tmp_path, monkeypatch):
    async with serving(tmp_path, config_map(AUTHORITY)) as served:
        proxy = caller()
        assert await served.ask(proxy) == {"user": "alice"}
        monkeypatch.setattr(ssl, "cert_time_to_seconds", lambda _: time.time() - 1)
        assert await served.ask(proxy) == "refused"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (None, "it has not been found"),
        (config_map(), "it has no requestheader-client-ca-file"),
        (config_map(AUTHORITY, allowed_names='"proxy"'), "Expected `array"),
        (config_map(client_ca_file="-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----"), "cadata"),
    ],
)
@on_uvloop
async def test_settings_that_cannot_be_used_admit_nobody_until_they_are_mended(tmp_path, settings, cause):
    async with serving(tmp_path, settings) as served:
        assert "kube-system/extension-apiserver-authentication" in served.proxy.trouble
        assert cause in served.proxy.trouble
        assert await served.ask(caller()) == "refused"
        served.publisher.changes.put_nowait(config_map(AUTHORITY))
        await served.until(caller(), {"user": "alice"})
        assert served.proxy.trouble == ""
