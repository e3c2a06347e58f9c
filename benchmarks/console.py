"""What the console's pages, tabs and readings cost: python -m benchmarks.console [--nodes 5000]

The real console runs against the feed of a busy cluster, and then against one of ten times that size. CPU and
memory are those of the server and all its forks.
"""

import argparse
import asyncio
import resource
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http import HTTPStatus
from itertools import cycle, islice
from typing import NamedTuple

import aiohttp
from yarl import URL

from benchmarks import generated
from benchmarks.feed import feed
from benchmarks.harness import Targets, kubeplace
from benchmarks.processes import (
    age_seconds,
    children,
    cpu_seconds,
    family_cpu_seconds,
    family_megabytes,
    serving,
)
from kubeplace.sandbox.components import reserved_port

LIMIT_BYTES, TABS, REPEATS = 10**6, 50, 10
PAGES = "/", "/queue", "/teams"
WAITING_POD = "team-0/waiting-1"
# As in live.js.
PAUSE_SECONDS = 0.5
# For so long the server may go on working for a tab that has closed.
HELD_SECONDS = 25
REPLACED_A_SECOND = 5
LEAST_SECONDS = 20


class Cost(NamedTuple):
    seconds: float
    cpu: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.cpu:.3f} CPU seconds"


class FirstPage(NamedTuple):
    from_a_reading: Cost
    with_its_reading: Cost


@contextmanager
def memory_samples(pid):
    """Gives a list that gains the megabytes of the process and its forks every second."""
    samples, done = [family_megabytes(pid)], threading.Event()

    def sample():
        while not done.wait(1):
            samples.append(family_megabytes(pid))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


class Browser:
    def __init__(self, session, pid):
        self._session, self._pid, self._visits = session, pid, 0

    async def open_anew(self, address, times=1):
        """Returns the page and its mean cost. Each visit has its own address, which no cache has seen."""
        readings, began, cpu = children(self._pid), time.monotonic(), family_cpu_seconds(self._pid)
        for _ in range(times):
            self._visits += 1
            async with self._session.get(address, params={"visit": self._visits}) as response:
                page = await response.read()
        seconds = time.monotonic() - began
        # A fork still has its memory to give back after it has answered.
        while any(map(children, readings)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        assert children(self._pid) == readings, "a new reading began, whose cost is not the page's"
        return page, Cost(seconds / times, (family_cpu_seconds(self._pid) - cpu) / times)

    async def keep_open(self, addresses):
        """Returns what it costs to keep these tabs open, and how many readings and updates that takes.

        It is measured from the start of one reading to that of a later one, so no reading counts in part.
        """
        updates, readings = Counter(), 0
        async with asyncio.TaskGroup() as tasks:
            tags = await asyncio.gather(*map(self._tag_of, addresses))
            tabs = [
                tasks.create_task(self._follow(*tab, updates)) for tab in zip(addresses, tags, strict=True)
            ]
            await self.next_reading()
            updates.clear()
            began, cpu = time.monotonic(), family_cpu_seconds(self._pid)
            while time.monotonic() - began < LEAST_SECONDS:
                await self.next_reading()
                readings += 1
            cost = Cost(time.monotonic() - began, family_cpu_seconds(self._pid) - cpu)
            for tab in tabs:
                tab.cancel()
        await asyncio.sleep(HELD_SECONDS)
        return cost, readings, updates.total()

    async def until_read_again(self):
        """Returns when a second reading has replaced the first. Memory is at its peak just before that."""
        (first,), tag = children(self._pid), None
        while first in children(self._pid):
            tag = await self._tag_of(PAGES[0], tag)

    async def next_reading(self):
        known = set(children(self._pid))
        async with asyncio.timeout(1800):
            while known.issuperset(children(self._pid)):  # noqa: ASYNC110
                await asyncio.sleep(0.2)

    async def _tag_of(self, address, known=None):
        async with self._session.get(address, headers={"If-None-Match": known} if known else {}) as response:
            await response.read()
            return known if response.status == HTTPStatus.NOT_MODIFIED else response.headers["ETag"]

    async def _follow(self, address, tag, updates):
        while True:
            known, tag = tag, await self._tag_of(address, tag)
            updates[address] += tag != known
            await asyncio.sleep(PAUSE_SECONDS)


async def come_and_go(cluster):
    while True:
        await asyncio.gather(asyncio.to_thread(cluster.replace_a_pod), asyncio.sleep(1 / REPLACED_A_SECOND))


async def report_pages(browser, server, targets):
    """Must follow the first reading at once, while the server rests before the next."""
    (process,) = children(server.pid)
    reading = Cost(age_seconds(process), family_cpu_seconds(process))
    targets.report(f"  starting and listing: {cpu_seconds(server.pid):.1f} CPU seconds")
    targets.report(f"  a reading: {reading}")
    page, first = await browser.open_anew("/")
    assert b"openb-node-0000" in page, "the first page shows no node"
    _, later = await browser.open_anew("/", REPEATS)
    in_all = Cost(reading.seconds + first.seconds, reading.cpu + first.cpu)
    targets.report(f"  the first page: {len(page) / 1000:.0f} kB", "under 1 MB", len(page) < LIMIT_BYTES)
    targets.report(f"    from a reading: {later}")
    targets.report(f"    with its reading: {in_all}")
    for address in PAGES[1:]:
        targets.report(f"  {address}: {(await browser.open_anew(address))[1]}")
    explained, cost = await browser.open_anew(f"/workloads/{WAITING_POD}")
    assert b"Not enough" in explained, "the pod does not wait for room"
    targets.report(f"  why a pod waits, from the server: {cost}")
    return FirstPage(later, in_all)


async def report_tabs(browser, when, layouts, targets):
    """On a busy machine readings are further apart, which lowers the CPU a second but not that a reading."""

    async def keep_open(what, addresses):
        cost, readings, updates = await browser.keep_open(addresses)
        a_second, a_reading = cost.cpu / cost.seconds, cost.cpu / readings
        targets.report(
            f"  {when}, {what}: {a_second:.1%} of a core over {cost.seconds:.0f} s, {updates} updates, "
            f"{a_reading:.2f} CPU seconds for each of {readings} readings"
        )
        return a_second, a_reading

    one = await keep_open("one tab", PAGES[:1])
    for pages in layouts:
        many = await keep_open(f"{TABS} tabs on {' '.join(pages)}", list(islice(cycle(pages), TABS)))
        a_second, a_reading = many[0] / one[0], many[1] / one[1]
        figure = f"    against one tab: {a_second:.2f} times the CPU a second, {a_reading:.2f} a reading"
        targets.report(figure, "at most twice", max(a_second, a_reading) <= 2)


async def browse(server, cluster, targets, *, with_tabs):
    link = URL(server.output.readline().split()[-1])
    async with aiohttp.ClientSession(
        link.origin(), headers={"Authorization": f"Bearer {link.query['token']}"}, raise_for_status=True
    ) as session:
        browser = Browser(session, server.pid)
        first_page = await report_pages(browser, server, targets)
        if with_tabs:
            await report_tabs(browser, "idle", [PAGES], targets)
        async with asyncio.TaskGroup() as tasks:
            changes = tasks.create_task(come_and_go(cluster))
            if with_tabs:
                await report_tabs(browser, "as pods come and go", [PAGES, PAGES[:1]], targets)
            else:
                await browser.until_read_again()
            changes.cancel()
    return first_page


def explain_from_a_snapshot(cluster):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, before = time.monotonic(), cpu()
    said = kubeplace("explain", WAITING_POD, "--fresh", f"--kubeconfig={cluster.kubeconfig}", check=False)
    assert "Not enough" in said, "the pod does not wait for room"
    return Cost(time.monotonic() - began, cpu() - before)


def measure(size, pods_a_node, targets, *, with_tabs):
    pods, waiting = size * pods_a_node, size // generated.NODES_A_WAITING_POD
    with feed(size, pods=pods, eight_cards=True, busy=True) as cluster:
        targets.report(f"{size} nodes, {size * 8} cards, {pods} running pods and {waiting} that wait")
        with (
            serving("console", cluster.kubeconfig, f"--port={reserved_port()}") as server,
            memory_samples(server.pid) as megabytes,
        ):
            first_page = asyncio.run(browse(server, cluster, targets, with_tabs=with_tabs))
        targets.report(
            f"  memory: {megabytes[0]:.0f} MB with one reading, {max(megabytes):.0f} MB at the peak"
        )
        targets.report(f"  why a pod waits, from the command's snapshot: {explain_from_a_snapshot(cluster)}")
    return first_page


def report_growth(what, tenth, whole, targets):
    figure = f"the first page, {what}: {whole.cpu / tenth.cpu:.1f} times the CPU at a tenth of the size"
    targets.report(figure, "at most 10 times", whole.cpu <= 10 * tenth.cpu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods-a-node", type=int, default=8, help="8 or more, so that no card is free")
    parser.add_argument("--tabs", action=argparse.BooleanOptionalAction, default=True)
    options, targets = parser.parse_args(), Targets()
    tenth = measure(options.nodes // 10, options.pods_a_node, targets, with_tabs=options.tabs)
    # Tabs weigh more beside the cheaper readings of the smaller cluster.
    whole = measure(options.nodes, options.pods_a_node, targets, with_tabs=False)
    report_growth("from a reading", tenth.from_a_reading, whole.from_a_reading, targets)
    report_growth("with its reading", tenth.with_its_reading, whole.with_its_reading, targets)
    sys.exit(targets.missed)
