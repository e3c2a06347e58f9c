"""A call is made as whom kubectl would make it, or not at all."""

import asyncio
import json

import pytest

from kubeplace.cluster.client import BearerClient, Client, ClusterError
from kubeplace.placement.errors import InputError
from tests.cluster.mocks import (
    AUTHORITY,
    EXEC_VERSION,
    Certificate,
    Server,
    on_uvloop,
    plugin,
    printing,
    refusal,
)

ALICE = {
    "token": "own",
    "as": "alice",
    "as-uid": "42",
    "as-groups": ["a", "b"],
    "as-user-extra": {"example.com/100%": ["x", "y"]},
}


async def call(kubeconfig):
    async with Client(kubeconfig) as client:
        await client.get("/api")


@on_uvloop
async def test_a_kubeconfigs_impersonation_is_sent_whole(tmp_path):
    async with Server(tmp_path) as server:
        await call(server.kubeconfig(ALICE))
    assert sorted(pair for pair in server.requests[0].headers.items() if "Impersonate" in pair[0]) == [
        ("Impersonate-Extra-example.com%2F100%25", "x"),
        ("Impersonate-Extra-example.com%2F100%25", "y"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Uid", "42"),
        ("Impersonate-User", "alice"),
    ]


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"as-groups": ["a"]}, "name a user too"),
        ({"as-uid": "42"}, "name a user too"),
        ({"as": "alice", "as-groups": "a"}, "Expected `array | null`, got `str` - at `\\$.as-groups`"),
        ({"as": "alice\nX: y"}, "control character"),
        ({"auth-provider": {"name": "azure"}}, "auth-provider azure is not supported"),
        ({"tokenFile": "empty"}, "tokenFile empty is empty"),
        (
            {
                "exec": {
                    "apiVersion": EXEC_VERSION,
                    "command": "no-such-plugin",
                    "installHint": "Get it here.",
                }
            },
            "no-such-plugin is not installed. Get it here.",
        ),
        ({"exec": {"command": "true"}}, "missing key 'apiVersion'"),
    ],
)
@on_uvloop
async def test_nothing_is_sent_for_a_user_that_cannot_be_used(tmp_path, user, message):
    (tmp_path / "empty").touch()
    async with Server(tmp_path) as server:
        with pytest.raises(InputError, match=message):
            await call(server.kubeconfig(user))
    assert not server.requests


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo the session has expired >&2; exit 3", "returned 3.*the session has expired"),
        ("echo hello", "failed to decode"),
        (printing(), "neither a token nor a certificate"),
        (printing(token=""), "neither a token nor a certificate"),
        (printing(clientCertificateData="x"), "only one of a certificate and a key"),
    ],
)
@on_uvloop
async def test_nothing_is_sent_after_an_exec_plugin_fails(tmp_path, script, message):
    async with Server(tmp_path) as server:
        with pytest.raises(InputError, match=message):
            await call(server.kubeconfig(plugin(tmp_path, script)))
    assert not server.requests


@on_uvloop
async def test_nothing_more_is_sent_after_an_exec_plugin_fails_to_renew(tmp_path):
    user = plugin(tmp_path, f"mkdir ran || exit 1\n{printing(token='first')}")
    async with Server(tmp_path, refusal(401)) as server:
        with pytest.raises(ClusterError, match=r"exec plugin \./plugin failed") as raised:
            await call(server.kubeconfig(user))
    assert raised.value.refused
    assert server.sent("Authorization") == ["Bearer first"]


@on_uvloop
async def test_calls_that_are_refused_together_renew_once(tmp_path):
    user = plugin(tmp_path, f"printf x >> runs\n{printing(token='$(cat runs)')}")

    class Expiring(Server):
        async def _answer(self, request):
            answer = await super()._answer(request)
            return refusal(401) if request.headers["Authorization"] == "Bearer x" else answer

    async with Expiring(tmp_path) as server, Client(server.kubeconfig(user)) as client:
        await asyncio.gather(*(client.get("/api") for _ in range(3)))
    assert sorted(server.sent("Authorization")) == ["Bearer x"] * 3 + ["Bearer xx"] * 3


@on_uvloop
async def test_an_exec_plugin_may_give_a_certificate_and_a_token(tmp_path):
    own = Certificate("alice", AUTHORITY)
    script = printing(token="t", clientCertificateData=own.pem, clientKeyData=own.key_pem)
    async with Server(tmp_path) as server:
        await call(server.kubeconfig(plugin(tmp_path, script)))
    assert (server.certified, server.sent("Authorization")) == ([True], ["Bearer t"])


@on_uvloop
async def test_a_users_own_token_comes_before_its_plugins(tmp_path):
    (tmp_path / "token").write_text("own\n")
    async with Server(tmp_path) as server:
        await call(server.kubeconfig(plugin(tmp_path, printing(token="other")) | {"tokenFile": "token"}))
    assert server.sent("Authorization") == ["Bearer own"]


@on_uvloop
async def test_credentials_are_not_sent_without_tls(tmp_path):
    async with Server(tmp_path, certificate=None) as server:
        await call(server.kubeconfig(ALICE))
    assert (server.sent("Authorization"), server.sent("Impersonate-User")) == ([None], ["alice"])


@on_uvloop
async def test_the_first_file_names_the_context_and_a_renewal_keeps_it(tmp_path, monkeypatch):
    first = tmp_path / "first"
    context = {"name": "limited", "context": {"cluster": "mock", "user": "alice", "namespace": "team"}}
    config = {"contexts": [context], "users": [{"name": "alice", "user": {"token": "alice's"}}]}
    first.write_text(json.dumps(config | {"current-context": "limited"}))
    async with Server(tmp_path, refusal(401)) as server:
        monkeypatch.setenv("KUBECONFIG", f"{first}:{server.kubeconfig()}")
        async with Client() as client:
            first.write_text(json.dumps(config | {"current-context": "mock"}))
            await client.get("/api")
    assert (server.sent("Authorization"), client.namespace()) == (["Bearer alice's"] * 2, "team")


@on_uvloop
async def test_a_call_for_a_visitor_has_their_token_and_none_of_our_credentials(tmp_path):
    ours = Certificate("console", AUTHORITY)
    (tmp_path / "own.crt").write_text(ours.pem)
    (tmp_path / "own.key").write_text(ours.key_pem)
    user = ALICE | {"client-certificate": "own.crt", "client-key": "own.key"}
    async with Server(tmp_path) as server, Client(server.kubeconfig(user)) as client:
        await client.get("/api")
        async with BearerClient(client, "theirs") as visitor:
            await visitor.get("/api")
    assert server.certified == [True, False]
    assert (server.sent("Authorization")[1], server.sent("Impersonate-User")) == (
        "Bearer theirs",
        ["alice", None],
    )
