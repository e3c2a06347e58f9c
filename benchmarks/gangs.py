"""A large gang against as many single pods, through the real kube-scheduler: python -m benchmarks.gangs

Each run starts a control plane on a copy of the trace's nodes, with all its servers idle. The clock runs from
the creation of the first pod to the Binding of the last. There are no kubelets.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.api_writes import writes
from benchmarks.harness import Targets, trace_files
from benchmarks.throughput import CONTENDERS, PODS, faults_of, planes_with, servers
from kubeplace.api import names
from kubeplace.cluster.client import path
from kubeplace.cluster.watch import Watch
from kubeplace.simulator.trace import TracePod, read_trace

KUBEPLACE, PATIENCE_SECONDS = CONTENDERS["kubeplace"], 600


def pods_of(count, cards, *, as_gang):
    for number in range(count):
        manifest = TracePod(f"p{number}", 4000 * cards, 16384 * cards, cards, 1000).manifest()
        if as_gang:
            manifest["metadata"]["labels"] = manifest["metadata"]["labels"] | {names.GANG: "large"}
            manifest["metadata"]["annotations"] = {names.GANG_SIZE: str(count)}
        yield manifest


async def seconds_to_bind(plane, chart, pods, targets):
    await plane.stages.start(plane.parts.controller_manager(), *servers(KUBEPLACE, plane))
    await plane.stages.start(plane.parts.scheduler(chart.scheduler_config))
    bound, all_bound = {}, asyncio.Event()

    def note(key, _):
        bound.setdefault(key, time.monotonic())
        if len(bound) == len(pods):
            all_bound.set()

    watch = Watch(plane.client, "pods", note, selectors={"fieldSelector": "spec.nodeName!="})
    task = asyncio.create_task(watch.run())
    await watch.synced.wait()
    await plane.quiet(6)
    written, cpu, began = await writes(plane.client), plane.cpu_seconds(), time.monotonic()
    await plane.create((PODS, pod) for pod in pods)
    created = time.monotonic() - began
    await asyncio.wait_for(all_bound.wait(), PATIENCE_SECONDS)
    cpu, first, last = plane.cpu_seconds() - cpu, min(bound.values()) - began, max(bound.values()) - began
    task.cancel()
    targets.report(f"  created after {created:.1f} s, the first bound after {first:.1f}, the last {last:.1f}")
    targets.report(f"  CPU seconds: {_listed(cpu)}")
    targets.report(f"  writes: {_listed(await writes(plane.client) - written)}")
    async with asyncio.timeout(PATIENCE_SECONDS):
        while len(await plane.items(path("allocations"))) > len(pods):  # noqa: ASYNC110
            await asyncio.sleep(1)
    targets.report(f"  no room is held any more after {time.monotonic() - began:.0f} s")
    faults = await faults_of(KUBEPLACE, plane)
    targets.report(f"  {len(faults)} faults {faults[:3]}", "no fault", not faults)
    return last


def _listed(counts):
    return ", ".join(f"{name} {count:.4g}" for name, count in counts.most_common() if count >= 0.1)


async def main(options, scratch, targets):
    nodes = read_trace(*trace_files()).nodes
    chart, fresh_plane = await planes_with(nodes, scratch)
    for cards in options.cards:
        seconds = {False: [], True: []}
        # In turns, since a shared machine's speed drifts.
        for as_gang in (False, True) * options.rounds:
            kind = "a gang" if as_gang else "single pods"
            targets.report(f"{len(nodes)} nodes, {options.pods} pods of {cards} cards, as {kind}")
            async with fresh_plane() as plane:
                pods = list(pods_of(options.pods, cards, as_gang=as_gang))
                seconds[as_gang].append(await seconds_to_bind(plane, chart, pods, targets))
        single, gang = median(seconds[False]), median(seconds[True])
        figure = (
            f"pods of {cards} cards: the gang takes {gang:.1f} s to {single:.1f}, {gang / single:.2f} times"
        )
        targets.report(figure, "at most 1.5 times", gang <= 1.5 * single)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=512)
    parser.add_argument("--cards", type=int, nargs="+", default=[1, 8], help="of each pod, in one run each")
    parser.add_argument("--rounds", type=int, default=3, help="the ratios are of their medians")
    parser.add_argument("--dir", type=Path, help="keeps the logs, and the stored fleet for another run")
    options, targets = parser.parse_args(), Targets()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(options, Path(options.dir or scratch).resolve(), targets))
    sys.exit(targets.missed)
