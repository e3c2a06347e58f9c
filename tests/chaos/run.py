"""A seeded fault run: python -m tests.chaos.run [--pods N] [--kills N] [--seed N] [--no-verify]

Three schedulers, each with its own extender, compete for the same cards and one pool while pods come and
go. Extenders, the operator and the API server are killed with SIGKILL. The seed fixes the workload and the
order of the victims; the interleaving is the machine's.
"""

import argparse
import asyncio
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import yaml

from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.sandbox.components import Component, python, reserved_port
from kubeplace.sandbox.control import running
from kubeplace.sandbox.gates import NO_GATES
from kubeplace.sandbox.process import Process
from tests.chaos.history import History
from tests.e2e.cluster import scheduler_config
from tests.manifests import GPU, MILLI, SPECS, inventory, node, pod, provider

NODES, CARDS, SEATS = 4, 4, 5
# (cards, thousandths of each)
SHAPES = [(1, 100), (1, 250), (1, 250), (1, 500), (1, 500), (1, 700), (1, 1000), (2, 500), (2, 1000)]
# Together they ask for a little more than there is.
LIVING = 28
RIVALS = ("kubeplace-0", "kubeplace-1", "kubeplace-2")
# All three schedulers serve this name, and so race for the same pod.
CONTESTED = "kubeplace-contested"


@dataclass
class Result:
    history: History
    kills: Counter = field(default_factory=Counter)
    # Pairs of jobs of which one preempted the other.
    evictions: int = 0
    # By the kind of their owner: the gangs that have run whole.
    gangs: Counter = field(default_factory=Counter)

    def summary(self):
        return [
            f"{self.evictions} times, one job preempted another",
            f"{self.gangs.total()} gangs of other controllers ran whole: {dict(self.gangs)}",
        ]


async def until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return met


def etcd_of(folder):
    flags = psutil.Process(int(folder.private("etcd.pid").read_text())).cmdline()
    return next(flag.partition("=")[2] for flag in flags if flag.startswith("--listen-client-urls"))


class Run:
    feature_gates = NO_GATES
    _until_violation = False

    def __init__(self, folder, client, seed, verify):
        self._folder, self._client, self._rng, self._verify = folder, client, random.Random(seed), verify
        self._wants, self._processes = {}, []
        self.result = Result(History(self._wants, SEATS))

    async def run(self, pods, kills):
        history, watching = self.result.history, asyncio.Event()
        try:
            async with asyncio.TaskGroup() as tasks:
                background = [
                    tasks.create_task(history.follow(etcd_of(self._folder), watching)),
                    tasks.create_task(self._revive()),
                ]
                await watching.wait()
                await self._build()
                await self._churn(pods, kills)
                for task in background:
                    task.cancel()
        finally:
            for process in self._processes:
                process.terminate()
            for process in self._processes:
                process.reap()

    async def _build(self):
        await self._add_nodes()
        self._start_rivals()

    async def _add_nodes(self):
        for number in range(NODES):
            await self._client.create(path("nodes"), node(f"n{number}", CARDS))
            await self._client.apply(
                path("resourceproviders", f"n{number}"), provider(f"n{number}", aggregates=["all"]), "chaos"
            )
        pool = provider("pool", traits=["MISC_SHARES_VIA_AGGREGATE"], aggregates=["all"])
        await self._client.create(path("resourceproviders"), pool)
        await self._client.create(path("inventories"), inventory("pool", "CUSTOM_SEAT", SEATS))

    def _start_rivals(self):
        program = (
            python("kubeplace.cli.main") if self._verify else [sys.executable, "-m", "tests.chaos.unverified"]
        )
        kubeconfig = self._folder.private("extender.kubeconfig")
        for name in RIVALS:
            port = reserved_port()
            flags = (
                f"--port={port}",
                f"--kubeconfig={kubeconfig}",
                f"--scheduler-name={name}",
                "--best-node-only",
            )
            self._start(f"extender-{name}", [*program, "extender", *flags])
            config = scheduler_config(self._folder, f"http://127.0.0.1:{port}", name, CONTESTED)
            file = self._folder.private(f"{name}.yaml")
            file.write_text(yaml.safe_dump(config))
            scheduler = self._folder.kubectl.resolve().with_name("kube-scheduler")
            self._start(name, [str(scheduler), f"--config={file}", "--secure-port=0"])

    def _start(self, name, command):
        self._processes.append(Process(Component(name, command, ""), self._folder))

    async def _revive(self):
        while True:
            await asyncio.sleep(0.2)
            for process in self._processes:
                process.revive()

    def _pid(self, name):
        return int(self._folder.private(f"{name}.pid").read_text())

    async def _churn(self, pods, kills):
        history, rng, living = self.result.history, self._rng, deque()
        victims = [*(f"extender-{name}" for name in RIVALS * 2), "operator", "operator", "kube-apiserver"]
        order = [name for _ in range(kills) for name in rng.sample(victims, len(victims))][:kills]
        due = dict(zip(sorted(rng.sample(range(LIVING, pods), kills)), order, strict=True))
        for number in range(pods):
            if self._until_violation and any("over capacity" in one for one in history.violations):
                break
            if number in due:
                await self._kill(due[number])
            if len(living) >= LIVING:
                await self._end(living.popleft())
            living.append(await self._create(f"p{number}"))
            # Stay close enough behind the schedulers that most pods are bound before they go.
            await until(lambda: len(history.bound) >= len(living) // 2, 0.5)
        await self._settle()
        while living:
            await self._end(living.popleft())
        if not await until(lambda: not history.bound and not history.claims, 90):
            history.violations.append(f"leaked at the end: {history.claims}")

    async def _settle(self):
        await until(lambda: self.result.history.bound, 60)

    async def _kill(self, name):
        def killed():
            with suppress(ValueError, psutil.NoSuchProcess):
                victim = psutil.Process(self._pid(name))
                if victim.status() != psutil.STATUS_ZOMBIE and str(self._folder.path) in " ".join(
                    victim.cmdline()
                ):
                    os.kill(victim.pid, signal.SIGKILL)
                    return True
            return False

        assert await until(killed, 30), f"{name} did not come back"
        self.result.kills[name.partition("-kubeplace")[0]] += 1

    async def _create(self, name):
        rng = self._rng
        (count, share), seats = rng.choice(SHAPES), int(rng.random() < 0.25)
        self._wants[name] = count, share, seats
        manifest = pod(
            name,
            {GPU: count, MILLI: share},
            annotations={SPECS: f"resources:CUSTOM_SEAT: {seats}"},
            schedulerName=rng.choice([*RIVALS * 3, CONTESTED]),
        )
        await self._insist("POST", path("pods", namespace="default"), manifest)
        return name

    async def _end(self, name):
        policy = self._rng.choice(["Background", "Background", "Foreground"])
        options = {"propagationPolicy": policy, "gracePeriodSeconds": 0}
        await self._insist("DELETE", path("pods", name, "default"), options)

    async def _insist(self, method, address, body):
        """Outlasts a restart of the API server. A write that got no answer may have happened."""
        for _ in range(1200):
            try:
                await self._client.call(method, address, body=body)
                return
            except ClusterError as error:
                if error.status == (409 if method == "POST" else 404):
                    return
                await asyncio.sleep(0.1)
        raise AssertionError("the API server did not come back")


class FailingRun(Run):
    """It stops creating pods once a card is over capacity."""

    _until_violation = True


def fault_run(folder, pods, kills, seed=0, verify=True, kind=Run):
    async def run(sandbox):
        async with Client(sandbox.kubeconfig) as client:
            one = kind(sandbox, client, seed, verify)
            await one.run(pods, kills)
            return one.result

    with running(folder, feature_gates=kind.feature_gates) as sandbox:
        result = asyncio.run(run(sandbox))
    for log in sandbox.log("any").parent.iterdir():
        if log.name.startswith(("extender", "operator")) and "Traceback" in log.read_text():
            result.history.violations.append(f"a traceback in {log}")
    return result


def main(kind, description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-verify", action="store_true")
    options, started = parser.parse_args(), time.monotonic()
    scratch = Path(tempfile.mkdtemp(prefix="kubeplace-chaos-"))
    found = fault_run(scratch, options.pods, options.kills, options.seed, not options.no_verify, kind)
    seen = found.history
    print(f"{options.pods} pods, {seen.ever_claimed} claims, {seen.ever_bound} bound; {found.kills}")
    print(*found.summary(), sep="\n")
    print(*seen.violations[:20], sep="\n")
    print(f"{len(seen.violations)} violations in {time.monotonic() - started:.0f} s; logs: {scratch}/logs")
    sys.exit(bool(seen.violations))


if __name__ == "__main__":
    main(Run, __doc__)
