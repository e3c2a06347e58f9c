"""The production trace on a real control plane: python -m benchmarks.production_trace [--every 1]

It adds the trace's nodes, replays its pods, checks the ledger, and counts the writes of the idle cluster.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from benchmarks import check
from benchmarks.api_writes import listed, writes
from benchmarks.harness import KUBEPLACE, Targets, kubeplace, peak_megabytes, trace_files, wait_for
from benchmarks.processes import cpu_seconds, sweeps, wait_until_quiet
from kubeplace.cluster.client import STRATEGIC, Client, path
from kubeplace.sandbox.control import running
from kubeplace.simulator.replay import Replay
from kubeplace.simulator.trace import Trace, read_trace

# kube-scheduler tries the pods that wait again every five minutes, and reports on them. kubeplace makes
# neither kind of write.
SCHEDULERS = ("pods/status", "events.events.k8s.io")
# The visibility API asks this about a caller. It stores nothing.
REVIEWS = "subjectaccessreviews.authorization.k8s.io"
LEASES = "leases.coordination.k8s.io"
IDLE_SECONDS = 70


def thinned(file, every, folder):
    header, *rows = file.read_text().splitlines(keepends=True)
    (folder / file.name).write_text("".join([header, *rows[::every]]))
    return folder / file.name


def written(folder):
    async def read():
        async with Client(folder.kubeconfig) as client:
            return await writes(client)

    return asyncio.run(read())


def without(counts, *kinds):
    return Counter({write: count for write, count in counts.items() if write.split()[1] not in kinds})


def first_sync(folder, nodes, pids, targets):
    async def add_nodes():
        async with Client(folder.kubeconfig) as client:
            await Replay(client, Trace(nodes, [], []), "default", lambda *_: None).run()

    wait_until_quiet(pids["operator"])
    before, began = written(folder), time.monotonic()
    spent = {name: cpu_seconds(pid) for name, pid in pids.items()}
    asyncio.run(add_nodes())
    usable = time.monotonic() - began
    reported = wait_until_quiet(pids["operator"]) - began
    costs = ", ".join(f"{name} {cpu_seconds(pid) - spent[name]:.0f}" for name, pid in pids.items())
    ours = without(written(folder) - before, "nodes", LEASES)
    targets.report(
        f"first sync: {len(nodes)} nodes were created and had their providers in {usable:.0f} s, "
        f"and every status in {reported:.0f} s (CPU seconds: {costs})"
    )
    targets.report(f"its writes: {ours.total()} ({listed(ours)})")


def replay(folder, files, targets):
    trace = "--nodes", files[0], "--pods", files[1], "-o", "json"
    real = json.loads(kubeplace("replay", *trace, f"--kubeconfig={folder.kubeconfig}"))
    targets.report(
        f"{real['placed']} of {real['pods']} pods bound in {real['seconds']:.0f} s, "
        f"{real['placed'] / real['seconds']:.0f} a second"
    )
    ours, simulated = (
        outcome["gpuAllocatedPercent"] for outcome in (real, json.loads(kubeplace("simulate", *trace)))
    )
    figure = f"{ours}% of GPUs allocated, and {simulated}% by the simulator"
    targets.report(figure, "within 0.3 points", round(abs(ours - simulated), 6) <= 0.3)


def check_ledger(kubectl, targets):
    objects = check.fetch(kubectl)
    faults = check.faults(*objects)
    targets.report(
        f"{len(objects[2])} Allocations, {len(faults)} faults {faults[:3]}", "no fault", not faults
    )


def explain(folder, kubectl, targets):
    """The slowest of the first, a middle and the last of the pods that wait: by listing, and by the API."""

    def seconds(*command):
        started = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - started

    waiting = subprocess.check_output(
        [*kubectl, "get", "pods", "--field-selector=spec.nodeName=", "-o", "name"], text=True
    ).split()
    if not waiting:
        targets.report("explain: no pod waits", "at most 0.25 times", met=False)
        return
    base = seconds(*kubectl, "get", "pods,rp,inv,alloc", "-A", "-o", "json")
    chosen = waiting[0], waiting[len(waiting) // 2], waiting[-1]
    for command in (["explain", "--fresh"], ["explain"]):
        ours = max(seconds(*KUBEPLACE, *command, pod, f"--kubeconfig={folder.kubeconfig}") for pod in chosen)
        figure = f"{ours:.1f} s against {base:.1f} s for kubectl get, {ours / base:.2f} times"
        targets.report(f"{' '.join(command)}: {figure}", "at most 0.25 times", ours <= 0.25 * base)


def idle(folder, operator, meanwhile, targets):
    """Until the operator has been through a whole sweep. `meanwhile` only reads, and shortens the wait."""
    url = json.loads(folder.endpoints.read_text())["operator"]
    wait_until_quiet(operator)
    swept, before, began = sweeps(url), written(folder), time.monotonic()
    meanwhile()
    time.sleep(max(began + IDLE_SECONDS - time.monotonic(), 0))
    assert wait_for(lambda: sweeps(url) > swept, 900, 2), "the operator does not sweep"
    wait_until_quiet(operator)
    found = without(written(folder) - before, LEASES, REVIEWS)
    ours = without(found, *SCHEDULERS)
    figure = (
        f"writes in {time.monotonic() - began:.0f} idle seconds and {sweeps(url) - swept:g} sweeps: "
        f"{listed(ours)}; by kube-scheduler: {listed(found - ours)}"
    )
    targets.report(figure, "none but leases", not ours)


def heartbeats(folder, nodes, operator, targets):
    """A kubelet renews its Lease, which nothing of ours watches, and the time in its Node's conditions."""

    async def beat():
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        patch = {"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": now}]}}
        async with Client(folder.kubeconfig) as client:
            for node in nodes:
                assert await client.patch(path("nodes", node.name, "", "status"), patch, STRATEGIC)

    before = written(folder)
    asyncio.run(beat())
    wait_until_quiet(operator)
    caused = without(written(folder) - before, LEASES, *SCHEDULERS)
    caused["PATCH nodes/status"] -= len(nodes)
    targets.report(f"writes caused by {len(nodes)} heartbeats: {listed(+caused)}", "none", not +caused)


def measure(scratch, every, targets):
    files = [thinned(file, every, scratch) for file in trace_files()]
    nodes = read_trace(*files).nodes
    with running(scratch / "sandbox") as folder:
        kubectl = [folder.kubectl, f"--kubeconfig={folder.kubeconfig}", f"--cache-dir={scratch}"]
        parts = "etcd", "kube-apiserver", "operator", "extender"
        pids = {name: int(folder.private(f"{name}.pid").read_text()) for name in parts}

        def look():
            check_ledger(kubectl, targets)
            explain(folder, kubectl, targets)

        first_sync(folder, nodes, pids, targets)
        replay(folder, files, targets)
        idle(folder, pids["operator"], look, targets)
        heartbeats(folder, nodes, pids["operator"], targets)
        extender, operator = peak_megabytes(pids["extender"]), peak_megabytes(pids["operator"])
        targets.report(f"the extender's peak memory: {extender:.0f} MB", "under 300 MB", extender < 300)
        targets.report(f"the operator's peak memory: {operator:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth node and pod")
    options, targets = parser.parse_args(), Targets()
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), options.every, targets)
    sys.exit(targets.missed)
