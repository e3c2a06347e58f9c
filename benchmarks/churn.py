"""Memory over pods that come and go: python -m benchmarks.churn [--pods 100000] [--nodes 1213] [--feed]

A real etcd and API server hold the trace's nodes. The trace's pods, repeated, are created, bound by the
extender, deleted, and released by the operator. So that each costs little, nothing else runs: this plays
kube-scheduler, and offers each pod a few nodes out of a window that goes round the fleet. The first pod of
each shape is offered them all, as every pod would be, so that the extender's tables fill as early.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from collections import deque
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.api_writes import listed, writes
from benchmarks.feed import feed
from benchmarks.generated import fleet
from benchmarks.harness import Targets, trace_files
from benchmarks.processes import ask, cpu_seconds, own_megabytes, serving, wait_until_quiet
from benchmarks.throughput import control_plane
from kubeplace.cluster.client import Client, path
from kubeplace.sandbox.chart import render
from kubeplace.sandbox.control import prepare
from kubeplace.sandbox.credentials import kubeconfig_of
from kubeplace.sandbox.files import Folder
from kubeplace.simulator.replay import Replay
from kubeplace.simulator.trace import Trace, read_trace

IN_FLIGHT = 8
STANDING = 16
OFFERED = 8
# Deleted pods whose Allocations the operator has yet to release. It shares the cores with this.
MOST_UNRELEASED = 100
# Growth after the first tenth. Of 100,000 pods and 110 MB that is 37 bytes a pod, less than its key takes.
FLAT_PERCENT = 3


class Churn:
    def __init__(self, client, extender, nodes):
        self._client, self._extender, self._nodes = client, extender, [node.name for node in nodes]
        self._pods, self._serials, self._standing = read_trace(*trace_files()).pods, count(), deque()
        self._shapes = set()
        self.bound = self.refused = 0

    async def until(self, goal):
        """Ends with every pod deleted, and returns how many Allocations stay."""

        async def work():
            while self.bound < goal:
                await self._one(next(self._serials))

        await asyncio.gather(*(work() for _ in range(IN_FLIGHT)))
        while self._standing:
            await self._delete(self._standing.popleft())
        return await self._allocations_above(0)

    async def _one(self, serial):
        wanted = replace(self._pods[serial % len(self._pods)], name=f"churn-{serial}")
        pod = await self._client.create(path("pods", namespace="default"), wanted.manifest())
        few = [self._nodes[(serial // OFFERED + step) % len(self._nodes)] for step in range(OFFERED)]
        offered = few if (shape := replace(wanted, name="")) in self._shapes else self._nodes
        self._shapes.add(shape)
        if await self._schedule(pod, offered) or await self._schedule(pod, self._nodes):
            self.bound += 1
        else:
            self.refused += 1
            assert self.refused < 100 + self.bound, "the extender refuses most pods"
        self._standing.append(pod["metadata"])
        if len(self._standing) > STANDING:
            await self._delete(self._standing.popleft())
        if serial % MOST_UNRELEASED == 0:
            await self._allocations_above(MOST_UNRELEASED)

    async def _schedule(self, pod, nodes):
        passed = (await ask(self._extender, "filter", {"Pod": pod, "NodeNames": nodes})).get("NodeNames")
        if not passed:
            return False
        metadata = pod["metadata"]
        bind = {"PodName": metadata["name"], "PodNamespace": "default", "PodUID": metadata["uid"]}
        return not (await ask(self._extender, "bind", bind | {"Node": passed[0]}))["Error"]

    async def _delete(self, metadata):
        address = path("pods", metadata["name"], "default")
        await self._client.delete(address, metadata["uid"], gracePeriodSeconds=0)

    async def _allocations_above(self, most):
        """Waits up to a minute for there to be no more than that."""
        deadline = time.monotonic() + 60
        while True:
            page = await self._client.call("GET", path("allocations"), params={"limit": "1"})
            left = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)
            if left <= most or time.monotonic() > deadline:
                return left
            await asyncio.sleep(0.2)


async def measure(stack, options, targets):
    nodes = fleet(options.nodes)
    if options.feed:
        pids, kubeconfig = {}, stack.enter_context(feed(options.nodes)).kubeconfig
        accounts = dict.fromkeys(("extender", "operator"), kubeconfig)
    else:
        folder = Folder(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        programs, kubeconfig = prepare(folder, print, fresh=True), folder.kubeconfig
        # The API server compacts only every five minutes, and a fast machine writes 2 GB sooner.
        os.environ["ETCD_QUOTA_BACKEND_BYTES"] = str(8 * 2**30)
        await stack.enter_async_context(control_plane(folder, programs, render(programs / "helm")))
        pids = {name: int(folder.private(f"{name}.pid").read_text()) for name in ("etcd", "kube-apiserver")}
        accounts = {name: kubeconfig_of(folder, name) for name in ("extender", "operator")}
    client = await stack.enter_async_context(Client(kubeconfig))
    operator = stack.enter_context(serving("operator", accounts["operator"]))
    if not options.feed:
        await Replay(client, Trace(nodes, [], []), "default", lambda *_: None).run()
    wait_until_quiet(operator.pid)
    extender = stack.enter_context(serving("extender", accounts["extender"], "--best-node-only"))
    servers = {"extender": extender.pid, "operator": operator.pid}
    pids |= servers | {"benchmark": os.getpid()}
    churn = Churn(client, await stack.enter_async_context(aiohttp.ClientSession(extender.url)), nodes)

    began, spent = time.monotonic(), {name: cpu_seconds(pid) for name, pid in pids.items()}
    written = None if options.feed else await writes(client)
    history = {name: [] for name in servers}
    for tenth in range(1, 11):
        left = await churn.until(options.pods * tenth // 10)
        for name, pid in servers.items():
            history[name].append(own_megabytes(pid))
        sizes = ", ".join(f"{name} {sizes[-1]:.1f} MB" for name, sizes in history.items())
        targets.report(f"{churn.bound} pods after {time.monotonic() - began:.0f} s: {sizes}")

    costs = {name: (cpu_seconds(pid) - spent[name]) * 1000 / churn.bound for name, pid in pids.items()}
    shares = ", ".join(f"{name} {cost:.1f}" for name, cost in costs.items())
    targets.report(f"{sum(costs.values()):.1f} CPU ms a pod ({shares}); {churn.refused} more were refused")
    if written:
        targets.report(f"writes a pod: {listed(await writes(client) - written, churn.bound)}")
    for name, (first, *later) in history.items():
        growth = 100 * (max(later) - first) / first
        figure = f"the {name}: {first:.1f} MB after a tenth, then at most {max(later):.1f}, {growth:+.1f}%"
        targets.report(figure, f"flat, within {FLAT_PERCENT}%", growth < FLAT_PERCENT)
    targets.report(f"{left} Allocations are left", "none", not left)


async def main(options, targets):
    async with AsyncExitStack() as stack:
        await measure(stack, options, targets)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=100_000)
    parser.add_argument("--nodes", type=int, default=1213)
    parser.add_argument("--feed", action="store_true", help="against the feed, where a pod costs far less")
    targets = Targets()
    uvloop.run(main(parser.parse_args(), targets))
    sys.exit(targets.missed)
