"""Memory and start-up at Kubernetes' own limits: python -m benchmarks.scale [--nodes 5000]

The real extender and operator run, one after the other, against the feed: nodes of 8 cards, each with 30
running pods and their Allocations. Start-up is compared with that at a tenth of the size.
"""

import argparse
import asyncio
import sys
import time
from contextlib import contextmanager

import aiohttp

from benchmarks.feed import feed
from benchmarks.harness import Targets, peak_megabytes, wait_for
from benchmarks.processes import ask, cpu_seconds, serving, sweeps, wait_until_quiet
from kubeplace.simulator.trace import TracePod

PODS_A_NODE = 30
LIMIT_MEGABYTES = 1000


@contextmanager
def started(name, cluster):
    """Also gives the seconds until it was ready, and the CPU seconds until it had nothing left to do."""
    began = time.monotonic()
    with serving(name, cluster.kubeconfig) as server:
        seconds = time.monotonic() - began
        assert wait_for(lambda: cluster.watches()["nodes"], 600, 0.2), f"the {name} does not watch Nodes"
        assert name != "operator" or wait_for(lambda: sweeps(server.url), 600, 5), "no sweep ended"
        wait_until_quiet(server.pid)
        yield server, (seconds, cpu_seconds(server.pid))


async def ask_for_shapes(extender, nodes, shapes):
    async with aiohttp.ClientSession(extender.url) as session:
        for number in range(shapes):
            pod = TracePod(
                f"new-{number}", 100 + number, 1024, 1 + number % 2, 10 + number * 7 % 300
            ).manifest()
            offer = {"Pod": pod, "NodeNames": nodes}
            offer["NodeNames"] = (await ask(session, "filter", offer))["NodeNames"]
            assert any(host["Score"] for host in await ask(session, "prioritize", offer))


def list_again(server, cluster):
    watches, began = cluster.watches(), cpu_seconds(server.pid)
    cluster.expire()
    assert wait_for(lambda: cluster.watches() == watches, 600, 0.2), "a watch did not come back"
    wait_until_quiet(server.pid)
    return cpu_seconds(server.pid) - began


def report_memory(name, server, cluster, after, targets):
    before, seconds = peak_megabytes(server.pid), list_again(server, cluster)
    peak = peak_megabytes(server.pid)
    figure = (
        f"the {name}'s peak memory: {before:.0f} MB {after}, and {peak:.0f} MB after "
        f"listing everything again, which took {seconds:.1f} CPU seconds"
    )
    targets.report(figure, f"under {LIMIT_MEGABYTES} MB", peak < LIMIT_MEGABYTES)


def report_start(name, small, large, targets):
    for what, tenth, whole in zip(
        ("seconds until ready", "CPU seconds until idle"), small, large, strict=True
    ):
        figure = (
            f"the {name}'s start: {whole:.1f} {what}, {whole / tenth:.1f} times the {tenth:.1f} of a tenth"
        )
        targets.report(figure, "at most 10 times", whole <= 10 * tenth)


def measure(size, shapes, targets):
    tenth = {}
    with feed(size // 10, pods=size // 10 * PODS_A_NODE, eight_cards=True) as cluster:
        for name in ("extender", "operator"):
            with started(name, cluster) as (_, tenth[name]):
                pass
    with feed(size, pods=size * PODS_A_NODE, eight_cards=True) as cluster:
        targets.report(f"{size} nodes, {size * 8} cards, {size * PODS_A_NODE} pods and their Allocations")
        with started("extender", cluster) as (extender, cost):
            report_start("extender", tenth["extender"], cost, targets)
            asyncio.run(ask_for_shapes(extender, [node.name for node in cluster.nodes], shapes))
            report_memory("extender", extender, cluster, f"after answering for {shapes} new shapes", targets)
        with started("operator", cluster) as (operator, cost):
            report_start("operator", tenth["operator"], cost, targets)
            report_memory("operator", operator, cluster, "after a sweep", targets)
        targets.report(f"writes by both: {dict(cluster.writes()) or 0}", "none", not cluster.writes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--shapes", type=int, default=150, help="how many the extender answers for")
    options, targets = parser.parse_args(), Targets()
    measure(options.nodes, options.shapes, targets)
    sys.exit(targets.missed)
