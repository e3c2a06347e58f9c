"""The production trace on a real control plane: python -m benchmarks.production_trace

It replays the trace, checks the ledger, deletes the pods, checks again, and then measures the verbs.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import check, latency
from benchmarks.harness import KUBEPLACE, Targets, kubeplace, peak_megabytes, trace_files, wait_for
from kubeplace.sandbox.control import running
from kubeplace.simulator.trace import read_trace


def replay(folder, kubectl, targets):
    nodes, pods = trace_files()
    trace = "--nodes", nodes, "--pods", pods, "-o", "json"
    started = time.monotonic()
    real = json.loads(kubeplace("replay", *trace, f"--kubeconfig={folder.kubeconfig}"))
    targets.report(
        f"{real['nodes']} nodes became providers in {time.monotonic() - started - real['seconds']:.0f} s"
    )
    targets.report(
        f"{real['placed']} of {real['pods']} pods bound in {real['seconds']:.0f} s, "
        f"{real['placed'] / real['seconds']:.0f} a second; {real['gpuAllocatedPercent']}% of GPUs allocated"
    )
    targets.report(
        f"the simulator allocates {json.loads(kubeplace('simulate', *trace))['gpuAllocatedPercent']}%"
    )
    check_ledger(kubectl, targets)


def check_ledger(kubectl, targets):
    objects = check.fetch(kubectl)
    faults = check.faults(*objects)
    targets.report(
        f"{len(objects[2])} Allocations, {len(faults)} faults {faults[:3]}", "no fault", not faults
    )


def explain(folder, kubectl, targets):
    """The slowest of the first, a middle and the last of the pods that wait."""

    def seconds(*command):
        started = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - started

    waiting = subprocess.check_output(
        [*kubectl, "get", "pods", "--field-selector=spec.nodeName=", "-o", "name"], text=True
    ).split()
    base = seconds(*kubectl, "get", "pods,rp,inv,alloc", "-A", "-o", "json")
    chosen = waiting[0], waiting[len(waiting) // 2], waiting[-1]
    ours = max(seconds(*KUBEPLACE, "explain", pod, f"--kubeconfig={folder.kubeconfig}") for pod in chosen)
    figure = f"explain: {ours:.1f} s against {base:.1f} s for kubectl get, {ours / base:.2f} times"
    targets.report(figure, "under 3 times", ours < 3 * base)


def delete_pods(kubectl, targets):
    def left(address):
        return len(json.loads(subprocess.check_output([*kubectl, "get", "--raw", address]))["items"])

    pods, allocations = "/api/v1/namespaces/default/pods", "/apis/kubeplace.io/v1alpha1/allocations"
    started = time.monotonic()

    def gone():
        # The API server ends a collection's deletion after a minute, done or not.
        subprocess.run(
            [*kubectl, "delete", "--raw", f"{pods}?limit=500&gracePeriodSeconds=0"], capture_output=True
        )
        return not left(f"{pods}?limit=1")

    assert wait_for(gone, 900, 0)
    wait_for(lambda: not left(f"{allocations}?limit=1"), 600)
    count, seconds = left(allocations), time.monotonic() - started
    targets.report(f"{count} Allocations {seconds:.0f} s after the pods' deletion began", "none", not count)


if __name__ == "__main__":
    targets, trace = Targets(), read_trace(*trace_files())
    with tempfile.TemporaryDirectory() as scratch, running(Path(scratch)) as folder:
        kubectl = [folder.kubectl, f"--kubeconfig={folder.kubeconfig}", f"--cache-dir={scratch}"]
        pids = {name: folder.private(f"{name}.pid").read_text() for name in ("extender", "operator")}
        replay(folder, kubectl, targets)
        explain(folder, kubectl, targets)
        delete_pods(kubectl, targets)
        extender, operator = map(peak_megabytes, pids.values())
        targets.report(f"the extender's peak memory: {extender:.0f} MB", "under 300 MB", extender < 300)
        targets.report(f"the operator's peak memory: {operator:.0f} MB")
        asyncio.run(latency.measure(folder.kubeconfig, trace, targets))
        check_ledger(kubectl, targets)
    sys.exit(targets.missed)
