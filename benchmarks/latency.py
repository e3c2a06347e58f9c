"""filter plus prioritize over all nodes, for each pod of a trace, against the do-nothing extender.

This plays kube-scheduler. Both extenders get the same two calls for each pod, in rotating order, and
then ours really binds the pod, so its ledger fills as it would in service. A second process of ours gets the
same calls for a copy of the pod that picks a policy with ten filters and weighers.
"""

import http.client
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import msgspec
import numpy as np

from benchmarks.harness import KUBEPLACE, peak_megabytes, wait_for
from kubeplace.api.names import API_VERSION, POLICY
from kubeplace.cluster.client import Client, path

LOADED = {
    "filters": [
        {"name": "NumInstances", "max": 1000},
        {"name": "IoOps", "max": 1000},
        {"name": "Json", "query": '["and", [">=", "$free_ram_mb", 0], ["not", ["=", "$host", "none"]]]'},
    ],
    "weighers": [{"name": name} for name in ("RAM", "CPU", "Disk", "IoOps", "PCI", "Load", "Cost")],
}


class Server:
    def __init__(self, stack, command):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.process = stack.enter_context(subprocess.Popen([*command, str(port)], stderr=subprocess.DEVNULL))
        stack.callback(self.process.terminate)
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        assert wait_for(self._ready, 300, 0.2), f"{command} did not get ready"
        self.seconds = []

    def _ready(self):
        self._connection.close()
        with suppress(ConnectionError):
            self._connection.request("GET", "/readyz")
            response = self._connection.getresponse()
            response.read()
            return response.status == 200

    def post(self, verb, body):
        self._connection.request("POST", f"/{verb}", body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        reply = response.read()
        assert response.status == 200, reply
        return reply

    def decide(self, body):
        started = time.perf_counter()
        self.post("filter", body)
        scores = self.post("prioritize", body)
        self.seconds.append(time.perf_counter() - started)
        return scores


async def edit_seconds(client, server, nodes, number):
    """From sending an edit of the policy until a decision follows it."""
    query = f'["=", "$host", "{nodes[number]}"]'
    body = msgspec.json.encode({"Pod": {"metadata": {"annotations": {POLICY: "loaded"}}}, "NodeNames": nodes})
    started = time.perf_counter()
    await client.patch(
        path("placementpolicies", "loaded"), {"spec": {"filters": [{"name": "Json", "query": query}]}}
    )
    assert wait_for(
        lambda: msgspec.json.decode(server.post("filter", body))["NodeNames"] == [nodes[number]], 60, 0
    )
    return time.perf_counter() - started


async def measure(kubeconfig, trace, targets):
    nodes = [node.name for node in trace.nodes]
    refused = 0
    with ExitStack() as stack:
        ours = Server(stack, [*KUBEPLACE, "extender", f"--kubeconfig={kubeconfig}", "--port"])
        baseline = Server(stack, [sys.executable, "-m", "benchmarks.do_nothing"])
        loaded = Server(stack, [*KUBEPLACE, "extender", f"--kubeconfig={kubeconfig}", "--port"])
        async with Client(kubeconfig) as client:
            policy = {"apiVersion": API_VERSION, "kind": "PlacementPolicy", "metadata": {"name": "loaded"}}
            await client.create(path("placementpolicies"), policy | {"spec": LOADED})
            for number, wanted in enumerate(trace.pods):
                manifest = wanted.manifest()
                manifest["spec"]["schedulerName"] = "benchmark"
                pod = await client.create(path("pods", namespace="default"), manifest)
                body = msgspec.json.encode({"Pod": pod, "Nodes": None, "NodeNames": nodes})
                pod["metadata"].setdefault("annotations", {})[POLICY] = "loaded"
                calls = [
                    (ours, body),
                    (baseline, body),
                    (loaded, msgspec.json.encode({"Pod": pod, "NodeNames": nodes})),
                ]
                turn = number % len(calls)
                replies = {server: server.decide(text) for server, text in calls[turn:] + calls[:turn]}
                if not any(entry["Score"] for entry in msgspec.json.decode(replies[loaded])):
                    refused += 1
                best = max(msgspec.json.decode(replies[ours]), key=lambda entry: entry["Score"])
                if best["Score"]:
                    bind = {
                        "PodName": wanted.name,
                        "PodNamespace": "default",
                        "PodUID": pod["metadata"]["uid"],
                    }
                    reply = ours.post("bind", msgspec.json.encode(bind | {"Node": best["Host"]}))
                    assert reply == b'{"Error":""}', reply
            edits = [await edit_seconds(client, loaded, nodes, number) for number in range(20)]
        memory = peak_megabytes(ours.process.pid)

    for name, percentile, most in (("median", 50, 3), ("p99", 99, 20)):
        mine, base = (np.percentile(server.seconds, percentile) * 1000 for server in (ours, baseline))
        figure = (
            f"filter plus prioritize, {name}: {mine:.2f} ms against {base:.2f} ms, {mine / base:.2f} times"
        )
        targets.report(figure, f"within {most} times", mine <= most * base)
    mine, base = (np.percentile(server.seconds, 99) * 1000 for server in (loaded, ours))
    figure = (
        f"ten more filters and weighers, p99: {mine:.2f} ms, {mine / base:.2f} times; {refused} pods refused"
    )
    targets.report(
        figure, "within 1.5 times the default policy's", mine <= 1.5 * base and refused < len(trace.pods) / 10
    )
    targets.report(
        f"the slowest of 20 edits of a policy took effect in {max(edits):.3f} s", "1 s", max(edits) < 1
    )
    targets.report(f"that extender's peak memory: {memory:.0f} MB", "under 300 MB", memory < 300)
