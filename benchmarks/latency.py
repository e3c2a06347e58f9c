"""filter plus prioritize over all nodes, against the do-nothing extender: python -m benchmarks.latency

This plays kube-scheduler, and benchmarks/feed.py the API server. Both extenders get the same two calls for
each pod, in rotating order, and then ours really binds the pod, so its ledger fills as it would in service.
The trace's nodes are repeated for a larger fleet. In the first run, a second process of ours gets
the same calls for a copy of the pod that picks a policy with ten more filters and weighers.
"""

import argparse
import http.client
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import cycle

import msgspec
import numpy as np

from benchmarks.feed import feed
from benchmarks.harness import KUBEPLACE, Targets, peak_megabytes, trace_files, wait_for
from kubeplace.api.names import API_VERSION, POLICY
from kubeplace.cluster.client import path
from kubeplace.simulator.trace import read_trace

encode, decode = msgspec.json.encode, msgspec.json.decode

LOADED = {
    "filters": [
        {"name": "NumInstances", "max": 1000},
        {"name": "IoOps", "max": 1000},
        {"name": "Json", "query": '["and", [">=", "$free_ram_mb", 0], ["not", ["=", "$host", "none"]]]'},
    ],
    "weighers": [{"name": name} for name in ("RAM", "CPU", "Disk", "IoOps", "PCI", "Load", "Cost")],
}


class Connection:
    def __init__(self, address):
        self._connection = http.client.HTTPConnection(address, timeout=60)

    def call(self, url_path, body, method="POST"):
        self._connection.request(method, url_path, body, {"Content-Type": "application/json"})
        response = self._connection.getresponse()
        reply = response.read()
        assert response.status == 200, reply
        return reply


class Server(Connection):
    def __init__(self, stack, command):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        super().__init__(f"127.0.0.1:{port}")
        self.process = stack.enter_context(subprocess.Popen([*command, str(port)], stderr=subprocess.DEVNULL))
        stack.callback(self.process.terminate)
        assert wait_for(self._ready, 300, 0.2), f"{command} did not get ready"
        self._seconds = []

    def _ready(self):
        self._connection.close()
        with suppress(ConnectionError, AssertionError):
            return self.call("/readyz", None, "GET") is not None

    def decide(self, body):
        """Returns the best node, if any fits."""
        started = time.perf_counter()
        self.call("/filter", body)
        scores = self.call("/prioritize", body)
        self._seconds.append(time.perf_counter() - started)
        before, found, _ = scores.partition(b'","Score":10}')
        return before.rpartition(b'"')[2].decode() if found else None

    def milliseconds(self, percentile):
        return np.percentile(self._seconds, percentile) * 1000


def with_new_shapes(pods):
    """Each asks for a little more CPU and memory than in the trace, and no two for the same."""
    seen, copies = set(), Counter()
    for pod in pods:
        amounts = base = pod.cpu_milli, pod.memory_mib
        while amounts in seen:
            copies[base] += 1
            amounts = base[0] + copies[base] % 100, base[1] + copies[base] // 100
        seen.add(amounts)
        yield replace(pod, cpu_milli=amounts[0], memory_mib=amounts[1])


def place(api, nodes, pods, servers):
    """`servers` has ours first, each with the annotations of its pods. Returns the pods that each fitted."""
    ours, fitted = next(iter(servers)), {server: [] for server in servers}
    for number, wanted in enumerate(pods):
        pod = decode(api.call(path("pods", namespace="default"), encode(wanted.manifest())))
        metadata, best = pod["metadata"], {}
        # kube-scheduler filters in parallel, so its lists come in no fixed order.
        offered = nodes[number % len(nodes) :] + nodes[: number % len(nodes)]
        calls = []
        for server, annotations in servers.items():
            own = pod | {"metadata": metadata | {"annotations": metadata["annotations"] | annotations}}
            calls.append((server, encode({"Pod": own, "Nodes": None, "NodeNames": offered})))
        for server, body in calls[number % len(calls) :] + calls[: number % len(calls)]:
            if node := server.decide(body):
                best[server] = node
                fitted[server].append(wanted)
        if ours in best:
            bind = {"PodName": wanted.name, "PodNamespace": "default", "PodUID": metadata["uid"]}
            reply = ours.call("/bind", encode(bind | {"Node": best[ours]}))
            assert reply == b'{"Error":""}', reply
    return fitted


def edit_seconds(api, server, nodes, node):
    """From sending an edit of the policy until a decision follows it."""
    edit = {"spec": {"filters": [{"name": "Json", "query": f'["=", "$host", "{node}"]'}]}}
    body = encode({"Pod": {"metadata": {"annotations": {POLICY: "loaded"}}}, "NodeNames": nodes})
    started = time.perf_counter()
    api.call(path("placementpolicies", "loaded"), encode(edit), "PATCH")
    assert wait_for(lambda: decode(server.call("/filter", body))["NodeNames"] == [node], 60, 0)
    return time.perf_counter() - started


def measure(size, pods, targets, *, new_shapes, with_policy):
    with feed(size) as cluster, ExitStack() as stack:
        nodes, api = [node.name for node in cluster.nodes], Connection(cluster.url.removeprefix("http://"))
        extender = [*KUBEPLACE, "extender", f"--kubeconfig={cluster.kubeconfig}", "--port"]
        policy = {"apiVersion": API_VERSION, "kind": "PlacementPolicy", "metadata": {"name": "loaded"}}
        api.call(path("placementpolicies"), encode(policy | {"spec": LOADED}))
        ours, baseline = (
            Server(stack, extender),
            Server(stack, [sys.executable, "-m", "benchmarks.do_nothing"]),
        )
        loaded = Server(stack, extender) if with_policy else None
        servers = {ours: {}, baseline: {}} | ({loaded: {POLICY: "loaded"}} if loaded else {})
        fitted = place(api, nodes, with_new_shapes(pods) if new_shapes else pods, servers)
        memory = peak_megabytes(ours.process.pid)
        edits = [edit_seconds(api, loaded, nodes, node) for node in nodes[:20]] if loaded else []

    share = sum(pod.gpu_demand for pod in fitted[ours]) / sum(node.gpus for node in cluster.nodes) / 10
    targets.report(
        f"{size} nodes, {'a new shape for each pod' if new_shapes else 'the shapes of the trace'}: "
        f"{len(fitted[ours])} of {len(pods)} pods bound, {share:.0f}% of GPUs allocated"
    )
    most = 10 if new_shapes else 3
    for name, percentile in (("median", 50), ("p99", 99)):
        mine, base = ours.milliseconds(percentile), baseline.milliseconds(percentile)
        figure = (
            f"  filter plus prioritize, {name}: {mine:.2f} ms against {base:.2f} ms, {mine / base:.2f} times"
        )
        targets.report(figure, f"within {most} times", mine <= most * base)
    figure = f"  the extender's peak memory: {memory:.0f} MB"
    if not loaded:
        targets.report(figure)
        return
    targets.report(figure, "under 300 MB", memory < 300)
    mine, base, refused = loaded.milliseconds(99), ours.milliseconds(99), len(pods) - len(fitted[loaded])
    targets.report(
        f"  ten more filters and weighers, p99: {mine:.2f} ms, {mine / base:.2f} times; {refused} refused",
        "within 1.5 times the default policy's",
        mine <= 1.5 * base and refused < len(pods) / 10,
    )
    figure = f"  the slowest of 20 edits of a policy took effect in {max(edits):.3f} s"
    targets.report(figure, "1 s", max(edits) < 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1213, 5000])
    parser.add_argument("--pods", type=int, help="default: the trace, once; 33600 would fill 5,000 nodes")
    parser.add_argument("--shapes", nargs="+", choices=["trace", "new"], default=["trace", "new"])
    options, targets, trace = parser.parse_args(), Targets(), read_trace(*trace_files())
    numbers = range(options.pods or len(trace.pods))
    pods = [replace(pod, name=f"pod-{number}") for number, pod in zip(numbers, cycle(trace.pods))]
    for size in options.nodes:
        for shapes in options.shapes:
            first = (size, shapes) == (options.nodes[0], "trace")
            measure(size, pods, targets, new_shapes=shapes == "new", with_policy=first)
    sys.exit(targets.missed)
