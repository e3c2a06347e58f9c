"""A trace through a cluster: create its Nodes, wait for their providers, then create its pods in order."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import msgspec
from msgspec import Raw

from kubeplace.api import names
from kubeplace.api.names import Json, derived
from kubeplace.cluster.cache import decode_pod
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.watch import Watch
from kubeplace.discovery.nodes import read_node
from kubeplace.placement.errors import InputError
from kubeplace.simulator.outcome import Outcome, Placement, Report
from kubeplace.simulator.trace import LABELS, Trace
from kubeplace.workload.pods import Pod

SELECTOR = ",".join(f"{key}={value}" for key, value in LABELS.items())

# Pods that are created but not yet decided. Few, so that the scheduler sees them in the trace's order.
_IN_FLIGHT = 64
_STALL_SECONDS = 120.0


class Replay:
    def __init__(self, client: Client, trace: Trace, namespace: str, report: Report) -> None:
        self._client, self._trace, self._namespace, self._report = client, trace, namespace, report
        self._providers: dict[str, int] = {}
        self._pods: dict[str, Pod] = {}
        self._decided: set[str] = set()
        self._changed = asyncio.Event()

    async def run(self) -> Outcome:
        selectors = {"labelSelector": SELECTOR}
        watches = [
            Watch(self._client, "resourceproviders", self._set_provider, spec_only=True),
            Watch(self._client, "pods", self._set_pod, namespace=self._namespace, selectors=selectors),
        ]
        for watch in watches:
            await watch.relist()
        if self._pods:
            hint = f"kubectl delete pods -n {self._namespace} -l {SELECTOR}"
            raise InputError(f"{len(self._pods)} pods of an earlier replay are still there; run `{hint}`")
        tasks = [asyncio.create_task(watch.run()) for watch in watches]
        try:
            await self._create_nodes()
            started = time.monotonic()
            await self._create_pods()
            return Outcome(self._trace, self._placements(), time.monotonic() - started)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _create_nodes(self) -> None:
        manifests = [node.manifest() for node in self._trace.nodes]
        existing: dict[str, Json] = {}

        def note(name: str, raw: Raw | None) -> None:
            existing[name] = msgspec.json.decode(raw or b"{}", type=Json)

        await Watch(self._client, "nodes", note).relist()
        for manifest in manifests:
            node = existing.get(name := manifest["metadata"]["name"])
            if node and not LABELS.items() <= node["metadata"].get("labels", {}).items():
                raise InputError(f"the cluster has a Node {name} already, and it is not from a replay")
        # The operator writes a node's root last, so the root says that the tree is whole.
        awaited = {
            part["metadata"]["name"]
            for manifest in manifests
            for part in read_node(manifest).manifests
            if part["kind"] == "ResourceProvider"
        }

        def arrived() -> int:
            return len(awaited & self._providers.keys())

        for done, manifest in enumerate(manifests, start=1):
            name = manifest["metadata"]["name"]
            if name not in existing:
                await self._client.apply(path("nodes", name), manifest, "kubeplace-replay")
            elif read_node(existing[name]) != read_node(manifest):
                for part in ("", "status"):
                    await self._client.apply(path("nodes", name, "", part), manifest, "kubeplace-replay")
            self._report("Nodes", done, len(manifests))
        await self._until(
            "Providers", arrived, len(awaited), len(awaited), "is the kubeplace operator running?"
        )

    async def _create_pods(self) -> None:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self._namespace}}
        if await self._client.get(path("namespaces", self._namespace)) is None:
            await self._client.create(path("namespaces"), namespace)
        total, hint = len(self._trace.pods), f"is a scheduler named {names.SCHEDULER_NAME} running?"
        for created, pod in enumerate(self._trace.pods):
            await self._until("Pods", self._decided.__len__, created - _IN_FLIGHT, total, hint)
            try:
                await self._client.create(path("pods", namespace=self._namespace), pod.manifest())
            except ClusterError as error:
                if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY):
                    raise
                self._trace.problems.append(f"pod {pod.name}: {error}")
                self._decided.add(f"{self._namespace}/{derived(pod.name)}")
        await self._until("Pods", self._decided.__len__, total, total, hint)

    async def _until(self, stage: str, count: Callable[[], int], goal: int, total: int, hint: str) -> None:
        last, since = -1, time.monotonic()
        while True:
            self._report(stage, done := count(), total)
            if done >= goal:
                return
            if done != last:
                last, since = done, time.monotonic()
            elif time.monotonic() - since > _STALL_SECONDS:
                raise ClusterError(
                    0, f"{stage} stuck at {done} of {total} for {_STALL_SECONDS:g} seconds; {hint}"
                )
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), 0.25)

    def _set_provider(self, name: str, raw: Raw | None) -> None:
        if raw is None:
            del self._providers[name]
        else:
            self._providers[name] = (
                msgspec.json.decode(raw, type=Json)["spec"].get("device", {}).get("index", 0)
            )

    def _set_pod(self, key: str, raw: Raw | None) -> None:
        pod = None if raw is None else decode_pod(raw)
        if pod:
            self._pods[key] = pod
        if pod is None or pod.spec.node_name or (pod.refusal and pod.refusal.reason == "Unschedulable"):
            self._decided.add(key)
            self._changed.set()

    def _placements(self) -> list[Placement]:
        node_names = {derived(node.name): node.name for node in self._trace.nodes}
        placements = []
        for wanted in self._trace.pods:
            pod = self._pods.get(f"{self._namespace}/{derived(wanted.name)}", Pod())
            cards = filter(None, pod.metadata.annotations.get(names.CARDS, "").split(","))
            indexes = tuple(sorted(self._providers[card] for card in cards if card in self._providers))
            node = node_names.get(pod.spec.node_name, pod.spec.node_name)
            placements.append(Placement(wanted, node, indexes, pod.refusal.message if pod.refusal else ""))
        return placements
