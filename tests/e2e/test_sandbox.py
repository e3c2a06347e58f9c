import json
import os
import pty
import re
import signal
import socket
import subprocess
from contextlib import suppress
from itertools import takewhile

import psutil
import pytest

from benchmarks import check
from kubeplace.cli.demo_dra import NODE as DRA_NODE
from kubeplace.cluster.visibility import ROOT
from kubeplace.sandbox.components import reserved_port
from kubeplace.sandbox.control import available_dra_gates
from kubeplace.sandbox.files import Folder
from kubeplace.sandbox.programs import find_programs
from tests.e2e.cluster import Cluster, until
from tests.manifests import command, kubeplace, node


def processes_of(folder):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if str(folder) in " ".join(process.info["cmdline"] or ())]


def addresses_listened_on(folder):
    found = set()
    for process in processes_of(folder):
        # The console's forks come and go.
        with suppress(psutil.NoSuchProcess):
            found |= {one.laddr.ip for one in process.net_connections() if one.status == "LISTEN"}
    return found


def test_the_demo_then_up_and_down(tmp_path):
    # Without a terminal it does not pause.
    done = kubeplace("demo", "--pause", "--dir", tmp_path)
    assert done.returncode == 0, done.stderr
    for words in ("████████", "has gpu-", "is Pending", "nodes are available", "kubectl get rp,inv,alloc -A"):
        assert words in done.stdout
    if available_dra_gates():
        assert "dra-large claimed MIG 4g.40gb, and has gpu-3-mig-4g-40gb-0." in done.stdout
    assert processes_of(tmp_path) == []

    try:
        started = kubeplace("sandbox", "up", "--dir", tmp_path, "-o", "json")
        assert json.loads(started.stdout)["extender"].startswith("http://127.0.0.1:")
        assert "token" not in started.stdout
        assert "already running" in kubeplace("sandbox", "up", "--dir", tmp_path).stderr
        cluster = Cluster(Folder(tmp_path), "default")
        assert len(cluster.list("allocations")) > 150
        # The API has a new port, and answers at once.
        assert json.loads(cluster.kubectl("get", "--raw", f"{ROOT}/queue"))["workloads"]
        (link,) = re.findall(r"http://\S+", started.stderr)
        assert cluster.http.get(link.partition("?")[0], timeout=60).status_code == 401
        assert cluster.http.get(link, timeout=60).status_code == 200
        # The checker knows cards by a Node's labels, which the DRA node does not have.
        pods, claims = (
            [one for one in cluster.list(plural) if one["spec"].get("nodeName") != DRA_NODE]
            for plural in ("pods", "allocations")
        )
        assert check.faults(cluster.list("nodes"), pods, claims) == []
        cluster.add_nodes(node("new"))
        assert addresses_listened_on(tmp_path) == {"127.0.0.1"}
    finally:
        assert kubeplace("sandbox", "down", "--dir", tmp_path).returncode == 0
    assert processes_of(tmp_path) == []


def test_at_a_terminal_the_demo_serves_its_console_until_enter(tmp_path):
    ours, theirs = pty.openpty()
    demo = subprocess.Popen(command("demo", "--pause", "--dir", tmp_path), stdin=theirs, stdout=theirs)
    os.close(theirs)
    with os.fdopen(ours) as screen:
        try:
            shown = "".join(takewhile(lambda line: "Press Enter" not in line, screen))
            (link,) = re.findall(r"http://\S+", shown)
            assert Cluster(Folder(tmp_path), "default").http.get(link, timeout=60).status_code == 200
            os.write(ours, b"\n")
            assert demo.wait(60) == 0
        finally:
            demo.kill()
    assert processes_of(tmp_path) == []


@pytest.mark.parametrize(
    ("arguments", "how"),
    [(["demo"], signal.SIGINT), (["demo"], signal.SIGKILL), (["sandbox", "up"], signal.SIGINT)],
)
def test_an_interrupted_start_leaves_no_process(tmp_path, arguments, how):
    # A shell leaves SIGINT ignored in what it runs in the background.
    starter = subprocess.Popen(
        command(*arguments, "--dir", tmp_path),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    until(Folder(tmp_path).private("kube-apiserver.pid").exists, 300)
    starter.send_signal(how)
    assert b"Traceback" not in starter.communicate(timeout=60)[1]
    until(lambda: not processes_of(tmp_path))


def test_a_reserved_port_goes_only_to_a_server_that_asks_for_it():
    reserved = {reserved_port() for _ in range(50)}
    assert len(reserved) == 50
    for _ in range(2000):
        with socket.create_server(("127.0.0.1", 0)) as other:
            assert other.getsockname()[1] not in reserved
    socket.create_server(("127.0.0.1", reserved.pop())).close()


def test_a_program_that_does_not_start_is_named(tmp_path):
    (tmp_path / "bin").mkdir()
    environment = {"KUBEPLACE_BIN": str(tmp_path / "bin")}
    assert "lacks etcd" in kubeplace("sandbox", "up", "--dir", tmp_path / "box", env=environment).stderr
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"):
        (tmp_path / "bin" / name).write_text("#!/bin/sh\necho no space left\n")
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "bin" / "helm").symlink_to(find_programs(print) / "helm")
    done = kubeplace("sandbox", "up", "--dir", tmp_path / "box", env=environment)
    assert (done.returncode, "etcd ended" in done.stderr, "no space left" in done.stderr) == (2, True, True)


def test_a_folder_with_somebody_elses_kubeconfig_is_left_alone(tmp_path):
    (tmp_path / "kubeconfig").write_text("mine")
    assert kubeplace("sandbox", "up", "--dir", tmp_path).returncode == 2
    assert (tmp_path / "kubeconfig").read_text() == "mine"
