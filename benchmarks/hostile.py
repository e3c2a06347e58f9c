"""What the costliest pods cost a server's watch, against a plain pod of as many bytes.

Each pod's events go through the watch and the cache that the extender and the operator run, from the bytes of
a line to a settled ledger. Every pod differs from those before it, so no cache helps at its first event. The
plain pod asks for one card, waits or is bound as the other does, and is padded with environment variables.
"""

import asyncio
import gc
import json
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from copy import deepcopy
from itertools import count
from types import SimpleNamespace
from typing import Any

from kubeplace.api import names
from kubeplace.api.names import Json
from kubeplace.cluster.cache import Cache
from kubeplace.discovery.nodes import read_node
from kubeplace.placement.errors import InputError
from kubeplace.state.unclaimed import MAX_UNLIKE_CARDS
from kubeplace.workload.cards import MAX_CONTAINERS

FIRST, LATER = 20, 2
PODS = 40
GPU = names.NVIDIA_GPU


def _container(number: int, limits: Json) -> Json:
    # The API server writes each limit as a request too.
    amounts = {name: str(amount) for name, amount in limits.items()}
    return {
        "name": f"c{number}",
        "image": "x",
        "resources": {"limits": amounts, "requests": amounts},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "Always",
    }


def _init(many: int, limits: Callable[[int], Json]) -> Json:
    return {"spec": {"initContainers": [_container(number + 1, limits(number)) for number in range(many)]}}


def _apps(many: int, limits: Callable[[int], Json]) -> Json:
    return {"spec": {"containers": [_container(number, limits(number)) for number in range(many)]}}


def _annotated(key: str, text: str) -> Json:
    return {"metadata": {"annotations": {key: text}}}


def _lines(line: Callable[[int], str], joint: str, most: int) -> str:
    return joint.join(map(line, range(most // 8)))[:most].rpartition(joint)[0]


# By name: what the pod with that serial number has beside a plain pod's fields.
HOSTILE: dict[str, Callable[[int], Json]] = {
    "1,000 init containers of 128 cards": lambda n: _init(1000, lambda _: {GPU: 128, "cpu": f"{n}m"}),
    "511 of 128 cards, unlike in CPU": lambda n: _init(
        MAX_CONTAINERS - 1, lambda i: {GPU: 128, "cpu": f"{n * 999 + i}m"}
    ),
    "4,000 containers, unlike in CPU": lambda n: _apps(
        4000, lambda i: {"cpu": f"{n * 9999 + i}m", "memory": i + 1}
    ),
    "7 init containers of 128 unlike shares": lambda n: _init(
        7, lambda i: {GPU: 128, names.GPU_MILLI: n + 99 * i}
    ),
    "128 containers of unlike shares": lambda n: _apps(128, lambda i: {names.GPU_MILLI: n + i}),
    "16 unlike shares that do not pack": lambda n: _apps(
        MAX_UNLIKE_CARDS, lambda i: {names.GPU_MILLI: 470 + n % 7 + 2 * i, "cpu": f"{n}m"}
    ),
    "128 cards": lambda n: _apps(1, lambda _: {GPU: 128, "cpu": f"{n}m"}),
    "64 models": lambda n: _annotated(names.GPU_MODELS, ",".join(f"m{n}x{i}" for i in range(64))),
    "16 kB of extra specs": lambda n: _annotated(
        names.EXTRA_SPECS, _lines(lambda i: f"resources_{i % 100}:CUSTOM_{i // 100}: {n}", "\n", 16384)
    ),
    "16 kB of query": lambda n: _annotated(
        names.QUERY, json.dumps(["in", "$free_ram_mb", *[n + 0.1234567890123] * 500])
    ),
    "8 kB of characters": lambda n: _annotated(names.CHARACTER, _lines(lambda i: f"m{i}>{n}", " or ", 8192)),
    "20,000 annotations": lambda n: {"metadata": {"annotations": {f"k{i}": str(n) for i in range(20_000)}}},
    "20,000 labels": lambda n: {"metadata": {"labels": {f"k{i}": str(n) for i in range(20_000)}}},
}


def _pod(serial: int, node: str, more: Json) -> Json:
    metadata = {
        "name": f"p{serial}",
        "namespace": "default",
        "uid": f"u{serial}",
        "labels": {},
        "annotations": {},
    }
    spec = {"schedulerName": "kubeplace", "nodeName": node, "containers": [_container(0, {GPU: 1})]}
    return {
        "metadata": metadata | {"creationTimestamp": "2026-01-01T00:00:00Z"} | more.get("metadata", {}),
        "spec": spec | more.get("spec", {}),
        "status": {"phase": "Pending"},
    }


def _padded(serial: int, node: str, size: int) -> Json:
    pod, entry = _pod(serial, node, {}), {"name": "SOME_VARIABLE", "value": "some value"}
    lacking = size - len(_line("ADDED", pod, 0))
    pod["spec"]["containers"][0]["env"] = [entry] * max(lacking // (len(json.dumps(entry)) - 2), 0)
    return pod


def _line(kind: str, pod: Json, version: int) -> bytes:
    stored = pod | {"metadata": pod["metadata"] | {"resourceVersion": str(version)}}
    return json.dumps({"type": kind, "object": stored}, separators=(",", ":")).encode() + b"\n"


class _Server:
    """A cache whose watch of pods gets its lines from here, and the time that it spends on each."""

    def __init__(self) -> None:
        self._line = b""
        client: Any = self
        self.cache = Cache(client)
        labels = {names.DEVICES: "managed", names.GPU_COUNT_LABEL: "8", names.GPU_MEMORY_LABEL: "81559"}
        node = {"metadata": {"name": "n", "labels": labels}, "status": {"allocatable": {"cpu": "64"}}}
        for manifest in read_node(node).manifests:
            mirror = self.cache.mirror
            store = mirror.set_inventory if manifest["kind"] == "Inventory" else mirror.set_provider
            store(manifest["metadata"]["name"], manifest)
        (self._watch,) = (one for one in self.cache._rest._watches if one._plural == "pods")

    @asynccontextmanager
    async def open(self, *_: object, **__: object) -> AsyncIterator[object]:
        async def chunks() -> AsyncIterator[bytes]:
            yield self._line

        yield SimpleNamespace(content=SimpleNamespace(iter_any=chunks))

    async def seconds(self, line: bytes) -> float:
        self._line, began = line, time.process_time()
        await self._watch._follow()
        self.cache.mirror.ledger.settle()
        return time.process_time() - began

    async def life_of(self, pod: Json) -> list[float]:
        """Return the seconds for its creation, a new status, a new annotation, and reading its request."""
        refused = pod | {
            "status": {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False"}]}
        }
        touched = deepcopy(refused)
        touched["metadata"]["annotations"]["touched"] = "1"
        lines = [_line("ADDED", pod, 1), _line("MODIFIED", refused, 2), _line("MODIFIED", touched, 3)]
        gc.collect()
        times = [await self.seconds(line) for line in lines]
        (live,), began = self.cache.mirror.pods.values(), time.process_time()
        with suppress(InputError):
            self.cache.mirror.catalogue.case("default", live.name, live.needs)
        times.append(time.process_time() - began)
        await self.seconds(_line("DELETED", pod, 4))
        return times


async def _measure() -> bool:
    server, serials, met = _Server(), count(1), True
    gc.freeze()
    print(f"{'':40} {'':8} {'kB':>5} {'first':>16} {'new status':>16} {'new annotation':>16} {'request':>10}")
    for name, fields in HOSTILE.items():
        for node in ("", "n"):
            hostile, plain = [], []
            for number in range(1, PODS + 1):
                pod = _pod(next(serials), node, fields(number + PODS * bool(node)))
                size = len(_line("ADDED", pod, 0))
                hostile.append(await server.life_of(pod))
                plain.append(await server.life_of(_padded(next(serials), node, size)))
            theirs, ours = (
                [statistics.median(times) for times in zip(*runs, strict=True)] for runs in (hostile, plain)
            )
            ratios = [a / b for a, b in zip(theirs[:3], ours, strict=False)]
            missed = ratios[0] >= FIRST or max(ratios[1:]) >= LATER
            cells = " ".join(
                f"{a * 1000:7.2f} ms {ratio:4.1f}x" for a, ratio in zip(theirs, ratios, strict=False)
            )
            state = "bound" if node else "waiting"
            print(
                f"{name:40} {state:8} {size / 1000:5.0f} {cells} {theirs[3] * 1000:7.2f} ms",
                "MISSED" * missed,
            )
            met = met and not missed
    print(f"Targets: under {FIRST} times a plain pod's at the first event, and {LATER} times at later ones.")
    return met


if __name__ == "__main__":
    sys.exit(not asyncio.run(_measure()))
