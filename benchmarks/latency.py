"""filter plus prioritize over all nodes, for each pod of a trace, against the do-nothing extender.

This plays kube-scheduler. Both extenders get the same two calls for each pod, in alternating order, and
then ours really binds the pod, so its ledger fills as it would in service.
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
from kubeplace.cluster.client import Client, path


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


async def measure(kubeconfig, trace, targets):
    nodes = [node.name for node in trace.nodes]
    with ExitStack() as stack:
        ours = Server(stack, [*KUBEPLACE, "extender", f"--kubeconfig={kubeconfig}", "--port"])
        baseline = Server(stack, [sys.executable, "-m", "benchmarks.do_nothing"])
        async with Client(kubeconfig) as client:
            for number, wanted in enumerate(trace.pods):
                manifest = wanted.manifest()
                manifest["spec"]["schedulerName"] = "benchmark"
                pod = await client.create(path("pods", namespace="default"), manifest)
                body = msgspec.json.encode({"Pod": pod, "Nodes": None, "NodeNames": nodes})
                replies = {
                    server: server.decide(body) for server in (ours, baseline)[:: 1 if number % 2 else -1]
                }
                best = max(msgspec.json.decode(replies[ours]), key=lambda entry: entry["Score"])
                if best["Score"]:
                    bind = {
                        "PodName": wanted.name,
                        "PodNamespace": "default",
                        "PodUID": pod["metadata"]["uid"],
                    }
                    reply = ours.post("bind", msgspec.json.encode(bind | {"Node": best["Host"]}))
                    assert reply == b'{"Error":""}', reply
        memory = peak_megabytes(ours.process.pid)

    for name, percentile, most in (("median", 50, 3), ("p99", 99, 20)):
        mine, base = (np.percentile(server.seconds, percentile) * 1000 for server in (ours, baseline))
        figure = (
            f"filter plus prioritize, {name}: {mine:.2f} ms against {base:.2f} ms, {mine / base:.2f} times"
        )
        targets.report(figure, f"within {most} times", mine <= most * base)
    targets.report(f"that extender's peak memory: {memory:.0f} MB", "under 300 MB", memory < 300)
