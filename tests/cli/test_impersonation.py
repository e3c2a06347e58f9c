import asyncio

import pytest
import typer

from kubeplace.cli.main import app
from tests.cluster.mocks import Server, on_uvloop
from tests.manifests import kubeplace


def test_every_command_that_uses_a_cluster_can_impersonate():
    def flags_of(command):
        yield command.name, {flag for option in command.params for flag in option.opts}
        for child in getattr(command, "commands", {}).values():
            yield from flags_of(child)

    found = list(flags_of(typer.main.get_command(app)))
    able = [name for name, flags in found if flags >= {"--as", "--as-uid", "--as-group"}]
    assert able == [name for name, flags in found if "--context" in flags]
    assert {"tree", "approve", "operator"} <= set(able)


@pytest.mark.parametrize(
    ("arguments", "user", "uid", "groups"),
    [
        ("plan show", "alice", "42", ["a"]),
        ("plan show --as bob", "bob", "42", ["a"]),
        ("--as-group b --as-group=c --as-uid 7 plan show", "alice", "7", ["b", "c"]),
    ],
)
@on_uvloop
async def test_each_flag_replaces_its_field_of_the_kubeconfig(tmp_path, arguments, user, uid, groups):
    async with Server(tmp_path) as server:
        kubeconfig = server.kubeconfig({"token": "own", "as": "alice", "as-uid": "42", "as-groups": ["a"]})
        done = await asyncio.to_thread(kubeplace, *arguments.split(), "--kubeconfig", kubeconfig)
    assert done.returncode == 0, done.stderr
    headers = server.requests[0].headers
    sent = headers["Impersonate-User"], headers["Impersonate-Uid"], headers.getall("Impersonate-Group")
    assert sent == (user, uid, groups)


def test_the_operators_planner_impersonates_as_the_operator_does(monkeypatch):
    planners = []

    class Operator:
        def __init__(self, _, settings):
            planners.append(settings.planner)

        def serve(self, _):
            pass

    monkeypatch.setattr("kubeplace.operator.main.Operator", Operator)
    monkeypatch.setattr("kubeplace.cli.servers.start_serving", lambda _: None)
    monkeypatch.setattr("kubeplace.cli.servers.with_cluster", lambda _, __, work: work(None))
    app(["operator", "--optimiser", "--as=bob", "--as-group=a", "--as-group=b"], standalone_mode=False)
    assert {"--as=bob", "--as-group=a", "--as-group=b"} <= set(planners[0])
