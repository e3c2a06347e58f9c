"""GET /allocation_candidates, from `kubeplace rest` and from Placement: python -m benchmarks.candidates

Both hold the same fleet and get the same calls in turn. A time runs from connecting to the last byte. Before
each timed query both take the same claim, so that no answer can be replayed, and their answers must agree.
Linux only.
"""

import argparse
import asyncio
import http.client
import random
import resource
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
import requests
import yaml

from benchmarks.harness import KUBEPLACE, Targets, peak_megabytes, wait_for
from kubeplace.cluster.client import Client, path
from kubeplace.rest.records import stable_uuid
from kubeplace.sandbox.control import running
from tests import manifests
from tests.rest import original
from tests.rest.api import Api
from tests.rest.arbiter import listed

HOST, CARD, TRAIT = {"VCPU": 96, "MEMORY_MB": 786_432}, {"PGPU": 1}, "HW_GPU_API_VULKAN"
ONE_CARD = "resources=VCPU:{cpus},MEMORY_MB:16384&resources_g=PGPU:1&required_g=" + TRAIT
EIGHT_CARDS = "".join(f"resources_{i}=PGPU:1&" for i in range(8)) + "group_policy=isolate&limit=1000"
# What Placement's manual advises for hosts with many cards.
WIDE_TREES = """
[placement]
max_allocation_candidates = 1000
[workarounds]
optimize_for_wide_provider_trees = true
"""
PATIENCE_SECONDS, ADDRESS_SPACE = 30, 2 * 2**30
CRDS = Path(__file__).parents[1] / "crds"


class Provider(NamedTuple):
    name: str
    parent: str | None
    totals: dict


def uuid_of(name):
    return stable_uuid("provider", name)


def host(name, cards):
    return [Provider(name, None, HOST), *(Provider(f"{name}.gpu-{i}", name, CARD) for i in range(cards))]


def fleet(hosts):
    """Each host has a tenant with up to 4 cards and 48 cores, so that the hosts are in many states."""
    rng, providers, tenants = random.Random(1), [], {}
    for name in (f"host-{number:04}" for number in range(hosts)):
        providers += (tree := host(name, 8))
        cards = rng.sample(tree[1:], rng.randint(0, 4))
        tenants[name] = [(name, "VCPU", rng.randint(1, 48)), *((card.name, "PGPU", 1) for card in cards)]
    return providers, tenants


def objects_of(providers, tenants):
    for name, parent, totals in providers:
        spec = {"parent": parent, "traits": [TRAIT]} if parent else {}
        yield path("resourceproviders"), manifests.provider(name, **spec)
        for resource_class, total in totals.items():
            yield path("inventories"), manifests.inventory(name, resource_class, total)
    for name, uses in tenants.items():
        yield path("allocations", namespace="default"), manifests.allocation(name, *uses)


async def store(kubeconfig, objects):
    async def some(client):
        for address, manifest in objects:
            await client.create(address, manifest)

    async with Client(kubeconfig) as client:
        await asyncio.gather(*(some(client) for _ in range(8)))


def store_in_original(folder, providers, tenants):
    """Straight into its tables: its API would take a call for each row."""
    ids = {provider.name: number for number, provider in enumerate(providers, start=1)}
    with closing(sqlite3.connect(folder / "placement.db")) as database, database:

        def insert(table, **row):
            database.execute(f"INSERT INTO {table} ({','.join(row)}) VALUES (:{',:'.join(row)})", row)

        classes, traits = (
            dict(database.execute(f"SELECT name, id FROM {table}"))
            for table in ("resource_classes", "traits")
        )
        units = {"reserved": 0, "min_unit": 1, "max_unit": 2**31 - 1, "step_size": 1, "allocation_ratio": 1}
        for name, parent, totals in providers:
            place = {"root_provider_id": ids[parent or name], "parent_provider_id": ids.get(parent)}
            insert("resource_providers", id=ids[name], uuid=uuid_of(name), name=name, generation=0, **place)
            if parent:
                insert("resource_provider_traits", resource_provider_id=ids[name], trait_id=traits[TRAIT])
            for resource_class, total in totals.items():
                cell = {"resource_provider_id": ids[name], "resource_class_id": classes[resource_class]}
                insert("inventories", **cell, total=total, **units)
        for tenant, uses in tenants.items():
            for name, resource_class, amount in uses:
                cell = {"resource_provider_id": ids[name], "resource_class_id": classes[resource_class]}
                insert("allocations", **cell, consumer_id=stable_uuid("consumer", tenant), used=amount)


@contextmanager
def ours(folder):
    """A new `kubeplace rest`, once it has read the cluster, and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    (admin,) = yaml.safe_load(folder.kubeconfig.read_text())["users"]
    api = Api(f"http://127.0.0.1:{port}", admin["user"]["token"])

    def ready():
        with suppress(requests.ConnectionError):
            return api.call("GET", "/traits").ok

    command = [*KUBEPLACE, "rest", f"--port={port}", f"--kubeconfig={folder.kubeconfig}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            assert wait_for(ready, 300, 0.5), "kubeplace rest did not get ready"
            yield api, process.pid
        finally:
            process.terminate()


@contextmanager
def theirs(providers, tenants, settings=""):
    with tempfile.TemporaryDirectory() as scratch, original.running(Path(scratch), settings) as api:
        api.get("/traits")
        store_in_original(Path(scratch), providers, tenants)
        pid = original.worker(Path(scratch))
        resource.prlimit(pid, resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
        yield api, pid


def timed(api, query, patience=300):
    """Milliseconds, and the body."""
    headers = {"X-Auth-Token": api.token, "OpenStack-API-Version": "placement 1.39"}
    with closing(http.client.HTTPConnection(urlsplit(api.url).netloc, timeout=patience)) as connection:
        started = time.perf_counter()
        connection.request("GET", f"/allocation_candidates?{query}", headers=headers)
        response = connection.getresponse()
        body = response.read()
        milliseconds = (time.perf_counter() - started) * 1000
    if response.status != 200:
        raise http.client.HTTPException(f"status {response.status}")
    return milliseconds, msgspec.json.decode(body)


def cpu_milliseconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e6


def many_hosts(folder, hosts, rounds, targets):
    providers, tenants = fleet(hosts)
    asyncio.run(store(folder.kubeconfig, objects_of(providers, tenants)))
    busy = {name for uses in tenants.values() for name, *_ in uses}
    idle = [provider.name for provider in providers if provider.name not in busy]
    # Some claims fall on the first hosts, which are all that a query with a limit sees.
    first, later = idle[:rounds], random.Random(2).sample(idle[rounds:], 2 * rounds + 1)

    with ours(folder) as (mine, pid), theirs(providers, tenants) as (base, its_pid):

        def compare(queries, cards):
            times = []
            for query in queries:
                card = uuid_of(cards.pop())
                assert all(api.claim(card, PGPU=1).ok for api in (mine, base))
                started = cpu_milliseconds(pid), cpu_milliseconds(its_pid)
                (fast, answer), (slow, expected) = timed(mine, query), timed(base, query)
                spent = cpu_milliseconds(pid) - started[0], cpu_milliseconds(its_pid) - started[1]
                times.append((fast, slow, *spent))
                found, wanted = listed(answer), listed(expected)
                assert len(set(found)) == len(found) == len(wanted) > 0
                if "limit" in query:
                    # Which ones a limit keeps is open, so these are looked up in the whole list.
                    assert {*found, *wanted} <= set(listed(timed(mine, query.partition("&limit")[0])[1]))
                else:
                    assert set(found) == set(wanted)
                    assert answer["provider_summaries"] == expected["provider_summaries"]
            fast, slow, light, heavy = map(median, zip(*times, strict=True))
            figure = (
                f"{len(found)} candidates in {fast:.1f} ms against {slow:.0f} ms, {slow / fast:.0f} times"
            )
            return f"{figure} (the servers' CPU: {light:.1f} ms against {heavy:.0f} ms)", slow >= 100 * fast

        usual, what = ONE_CARD.format(cpus=4), f"{hosts} hosts of 8 cards"
        targets.report(f"{what}, the first query since the start: {compare([usual], later)[0]}")
        for name, queries, cards in (
            ("the full list", usual, later),
            ("limit=10", f"{usual}&limit=10", first),
        ):
            figure, met = compare([queries] * rounds, cards)
            targets.report(f"{what}, {name}, median of {rounds}: {figure}", "at least 100 times", met)
        figure, _ = compare([ONE_CARD.format(cpus=5 + i) for i in range(rounds)], later)
        targets.report(f"{what}, the full list for a new shape, median of {rounds}: {figure}")
        targets.report(f"peak memory: {peak_megabytes(pid):.0f} MB against {peak_megabytes(its_pid):.0f} MB")


def eight_cards(api, providers, patience=300):
    """Of 518,918,400 candidates any 1,000 are right, if each gives the 8 groups 8 of the cards."""
    assert api.claim(uuid_of(providers[0].name), MEMORY_MB=1).ok
    milliseconds, answer = timed(api, EIGHT_CARDS, patience)
    cards, found = {uuid_of(card.name) for card in providers[1:]}, listed(answer)
    assert len(set(found)) == len(found) == 1000
    for uses, mappings in found:
        chosen = {uuid for _, (uuid,) in mappings}
        assert len(chosen & cards) == len(mappings) == 8
        assert uses == {((uuid, "PGPU"), 1000) for uuid in chosen}
    return milliseconds, answer["provider_summaries"]


def wide_host(folder, rounds, targets):
    providers, what = host("wide", 16), "8 groups on 16 cards, the first 1,000 candidates"
    asyncio.run(store(folder.kubeconfig, objects_of(providers, {})))
    with ours(folder) as (mine, pid), theirs(providers, {}, WIDE_TREES) as (base, _):
        before = peak_megabytes(pid)
        pairs = [(eight_cards(mine, providers), eight_cards(base, providers)) for _ in range(rounds)]
        assert all(summaries == expected for (_, summaries), (_, expected) in pairs)
        fast, slow = (median(milliseconds for milliseconds, _ in side) for side in zip(*pairs, strict=True))
        targets.report(f"{what}: {fast:.1f} ms", "milliseconds, taken as under 100", fast < 100)
        early, started = peak_megabytes(pid), cpu_milliseconds(pid)
        for _ in range(10 * rounds):
            eight_cards(mine, providers)
        late, spent = peak_megabytes(pid), (cpu_milliseconds(pid) - started) / (10 * rounds)
        targets.report(f"  the server's CPU for a claim and a query: {spent:.1f} ms")
        targets.report(
            f"  peak memory: {before:.0f} MB before, {early:.0f} MB after {rounds} queries, "
            f"{late:.0f} MB after {11 * rounds}",
            "flat, taken as within 10%",
            late <= 1.1 * before,
        )
        targets.report(f"  Placement, set up for wide trees: {slow:.0f} ms, {slow / fast:.1f} times as long")
    with theirs(providers, {}) as (base, pid):
        try:
            outcome = f"{eight_cards(base, providers, PATIENCE_SECONDS)[0]:.0f} ms"
        except TimeoutError:
            outcome = f"no answer in {PATIENCE_SECONDS} s, by when it had {peak_megabytes(pid):.0f} MB"
        except (http.client.HTTPException, ConnectionError) as error:
            outcome = f"failed within {ADDRESS_SPACE >> 30} GiB: {error}"
        targets.report(f"  Placement as it comes: {outcome}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=1200)
    parser.add_argument("--rounds", type=int, default=9)
    arguments, targets = parser.parse_args(), Targets()
    # Without the operator, which would spend minutes on the status of each object.
    with tempfile.TemporaryDirectory() as scratch, running(Path(scratch), bare=True) as folder:
        kubectl = [folder.kubectl, f"--kubeconfig={folder.kubeconfig}", f"--cache-dir={scratch}"]

        def run(*words):
            subprocess.run([*kubectl, *words], check=True, stdout=subprocess.DEVNULL)

        run("create", "-f", CRDS)
        run("wait", "--for=condition=Established", "crds", "--all")
        wide_host(folder, arguments.rounds, targets)
        for address in (
            path("allocations", namespace="default"),
            path("inventories"),
            path("resourceproviders"),
        ):
            run("delete", "--raw", address)
        many_hosts(folder, arguments.hosts, arguments.rounds, targets)
    sys.exit(targets.missed)
