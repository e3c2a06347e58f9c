"""Promised against used: the agent, with a stand-in for nvidia-smi and for the node's /proc."""

import json
from contextlib import suppress

import requests

from kubeplace.cluster.clock import stamp
from kubeplace.sandbox.components import reserved_port
from tests.e2e.cluster import condition, until
from tests.host import Host
from tests.manifests import MILLI, command, node, pod, report


def test_a_pod_over_its_share_outside_use_and_an_idle_card(cluster, launch, tmp_path):
    host, port = Host(tmp_path), reserved_port()
    host.gpus([0, 1])
    cluster.add_nodes(node("n", 2, memory=16400))
    cluster.create(pod("greedy", {MILLI: 250}), pod("idle", {MILLI: 1000}), pod("plain", nodeName="n"))
    (shared,), (whole,) = (cluster.bound(name)[1] for name in ("greedy", "idle"))
    cluster.patch("pods", "greedy", {"metadata": {"finalizers": ["example.com/slow"]}})
    uid = cluster.get("pods", "greedy")["metadata"]["uid"].replace("-", "_")
    host.write(
        "proc/41/cgroup", f"0::/kubepods.slice/kubepods-besteffort-pod{uid}.slice/cri-containerd-1.scope\n"
    )
    host.write("proc/42/cgroup", "0::/system.slice/display-manager.service\n")
    card, quiet = int(shared[-1]), int(whole[-1])
    host.gpus([0, 1], busy={card: {41: 3000, 42: 500, 43: 9000}})
    # As an agent before this one left it.
    known = [
        {"kind": "GPU", "vendor": "nvidia", "index": n, "id": f"GPU-{n}", "idleSince": "2020-01-01T00:00:00Z"}
        for n in (0, 1)
    ]
    cluster.create(report("n", known))
    access = f"--kubeconfig={cluster.folder.private('agent.kubeconfig')}"
    launch(
        command(
            "agent",
            "--node=n",
            f"--host-root={host.root}",
            *host.flags,
            "--interval=0.2",
            f"--monitor-port={port}",
            access,
        )
    )

    def metric(name):
        with suppress(requests.ConnectionError):
            lines = cluster.http.get(f"http://127.0.0.1:{port}/metrics", timeout=10).text.splitlines()
            own = (
                line for line in lines if line.startswith(f"kubeplace_card_{name}{{") and '"greedy"' in line
            )
            return next((float(line.split()[-1]) for line in own if f'UUID="GPU-{card}"' in line), None)

    until(lambda: metric("memory_used_bytes") == 3000 * 2**20)
    assert (metric("holder"), metric("memory_share_bytes")) == (1, 4100 * 2**20)
    until(lambda: cluster.status_of(f"{shared}.custom-gpu-memory-mb").get("capacity") == str(16000 - 512))
    idle = json.loads(cluster.kubeplace("usage", "-o", "json").stdout)["idleCards"]
    assert [(one["card"], one["pod"]) for one in idle] == [(f"n.gpu-{quiet}", f"{cluster.namespace}/idle")]
    assert "deletionTimestamp" not in cluster.get("pods", "greedy")["metadata"]

    host.write("proc/44/cgroup", f"0::/kubepods/pod{cluster.get('pods', 'plain')['metadata']['uid']}/1\n")
    host.gpus([0, 1], busy={card: {41: 3000, 44: 1000}})
    until(lambda: "its share of 0 MiB" in cluster.call("GET", "events").text)
    until(lambda: cluster.status_of(f"{shared}.custom-gpu-memory-mb").get("capacity") == str(16000 - 1024))

    host.gpus([0, 1], busy={card: {41: 5000, 42: 30}})
    until(lambda: "its share of 4100 MiB" in cluster.call("GET", "events").text)
    until(lambda: condition(cluster.get("pods", "greedy"), "DisruptionTarget"))
    until(lambda: cluster.status_of(f"{shared}.custom-gpu-memory-mb").get("capacity") == "16000")


def test_a_pod_with_an_idle_card_is_warned_and_preempted(cluster):
    card = {"kind": "GPU", "vendor": "nvidia", "index": 0, "id": "GPU-0"}
    cluster.create(report("n", [card]))
    cluster.add_nodes(node("n"))
    cluster.create(pod("book", {MILLI: 1000}))
    until(lambda: cluster.get("pods", "book")["status"]["phase"] == "Running")
    long_ago = "2020-01-01T00:00:00Z"
    cluster.patch("pods", "book/status", {"status": {"startTime": long_ago, "containerStatuses": None}})
    idle = {"cards": [card | {"idleSince": long_ago}], "measuredAt": stamp()}
    cluster.patch("devicereports", "n", {"spec": idle})
    until(lambda: "it counts as spot" in cluster.kubeplace("explain", "book", "-n", cluster.namespace).stdout)
    cluster.create(pod("next", {MILLI: 1000}))
    assert cluster.bound("next")[0] == "n"
