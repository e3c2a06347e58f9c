"""The agent's loops: look at the hardware, write the report, and serve the runtime."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kubeplace.agent import nri, pod_resources
from kubeplace.agent.delivery import Delivery, asks_for_cards
from kubeplace.agent.fpga import Bitstream, Programmer
from kubeplace.agent.hardware import Hardware, maintenance
from kubeplace.agent.metering import Meter
from kubeplace.agent.nri_messages import Synchronize
from kubeplace.agent.runtime import Mps, bypass
from kubeplace.agent.view import NodeView
from kubeplace.api import names
from kubeplace.api.reports import Holder, ReportSpec
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.events import warn
from kubeplace.cluster.monitor import Monitor, MonitorAddress
from kubeplace.cluster.queue import WorkQueue
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import claim_key
from kubeplace.state.pods import LivePod

log = logging.getLogger(__name__)

_MANAGER = "kubeplace-agent"
_RUNNING = 3
_LAST_REPORT_SECONDS = 3


@dataclass(frozen=True)
class Settings:
    """`host` is where the node's root is mounted; the other paths are as the node sees them."""

    node: str
    host: Path = Path("/")
    sysfs: Path = Path("/sys")
    driver_root: Path = Path("/")
    kubelet_dir: Path = Path("/var/lib/kubelet")
    interval: float = 30
    bitstreams: list[Bitstream] = field(default_factory=list)
    monitor: MonitorAddress = field(default_factory=MonitorAddress)
    mps: Mps = field(default_factory=Mps)
    confirm_idle: bool = False

    def on_host(self, absolute: Path) -> Path:
        return self.host / str(absolute).lstrip("/")


class Agent:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._settings = client, settings
        self._reports = WorkQueue("report of", self._report, 1)
        self._warnings = WorkQueue("warning on", self._warn_unserved, 1)
        self._view = view = NodeView(client, settings.node, self._view_changed)
        roots = map(settings.on_host, (settings.sysfs, settings.driver_root))
        self._hardware = Hardware(settings.node, settings.host, *roots)
        self._programmer = Programmer(settings.bitstreams, self._probe)
        delivery = Delivery(
            client, view, self._hardware, self._programmer, settings.host, self._obstacle, settings.mps
        )
        self._plugin = nri.Plugin(names.NRI_PLUGIN, "10", delivery.create, self._connected)
        self._monitor = Monitor(client, settings.monitor, lambda: view.trouble or self._starting)
        self._meter = Meter(
            client, view, self._hardware, settings.host / "proc", confirms=settings.confirm_idle
        )
        self._monitor.registry.register(self._meter)
        self._overdrafts = WorkQueue("overdraft of", self._warn_overdrawn, 1)
        self._starting = "the agent is starting"
        self._runtime_problem = "the agent has not reached the container runtime yet"
        self._probing, self._probe_now = asyncio.Lock(), asyncio.Event()
        self._pause = ""
        self._stopping = False

    async def serve(self, stop: asyncio.Event) -> None:
        async with self._monitor.serving(), asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(self._view.run()), tasks.create_task(self._work())]
            await stop.wait()
            for task in background:
                task.cancel()
        if not self._starting:
            self._stopping = True
            with suppress(ClusterError, TimeoutError):
                await asyncio.wait_for(self._report(self._settings.node), _LAST_REPORT_SECONDS)

    async def _work(self) -> None:
        """Probe, report and serve the runtime. Until then, the gate keeps containers with cards waiting."""
        await self._view.wait_synced()
        await self._probe()
        self._starting = ""
        log.info("ready, with %d cards", len(self._hardware.cards))
        socket = str(self._settings.host / nri.SOCKET)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(nri.stay_connected(self._plugin, socket, self._set_runtime_problem))
            tasks.create_task(self._reports.run())
            tasks.create_task(self._warnings.run())
            tasks.create_task(self._overdrafts.run())
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._probe_now.wait(), self._settings.interval)
                await self._probe()

    async def _probe(self) -> None:
        async with self._probing:
            self._probe_now.clear()
            self._pause = maintenance(self._view.labels)
            report = self._view.report
            await self._hardware.look(report.cards if report else [], self._pause)
            known = set(self._meter.overdrafts)
            try:
                await self._meter.measure()
            except (ClusterError, InputError) as error:
                log.warning("cannot compare the cards' use with their Allocations: %s", error)
            for key in self._meter.overdrafts.keys() - known:
                self._overdrafts.add(key)
        self._reports.add(self._settings.node)

    def _view_changed(self) -> None:
        if self._view.report is None:
            self._hardware.forget_vanished()
        if maintenance(self._view.labels) != self._pause:
            self._probe_now.set()
        self._reports.add_after(self._settings.node, 0.2)

    def _obstacle(self) -> str:
        if not self._view.managed:
            return f"the node is not labelled {names.DEVICES}=managed"
        if self._view.advertised:
            return f"a vendor's device plugin still hands out {self._view.advertised[0]} on this node"
        return ""

    def _set_runtime_problem(self, problem: str) -> None:
        if problem != self._runtime_problem:
            log.info(problem or "serving the container runtime")
            self._runtime_problem = problem
            self._reports.add(self._settings.node)

    def _connected(self, existing: Synchronize) -> None:
        self._set_runtime_problem("")
        if not self._view.managed:
            return
        keys = {pod.id: claim_key(pod.namespace, pod.uid) for pod in existing.pods}
        for container in existing.containers:
            if container.state == _RUNNING and not nri.was_served(container):
                self._warnings.add(f"{keys.get(container.sandbox_id)} {container.name}")

    async def _warn_unserved(self, item: str) -> None:
        key, _, container = item.partition(" ")
        pod = self._view.pods.get(key)
        if pod and asks_for_cards(pod.needs, container):
            message = f"container {container} started while the agent was away, and got no card from it"
            await self._warn(pod, "StartedWithoutAgent", message)

    async def _warn_overdrawn(self, key: str) -> None:
        pod, overdraft = self._view.pods.get(key), self._meter.overdrafts.get(key)
        if pod and overdraft:
            await self._warn(pod, "OverShare", overdraft.message)

    async def _warn(self, pod: LivePod, reason: str, message: str) -> None:
        source = {"component": _MANAGER, "host": self._settings.node}
        await warn(self._client, pod.reference, reason, message, source)

    async def _report(self, node: str) -> None:
        view, hardware = self._view, self._hardware
        cards = hardware.deliverable() if view.managed else hardware.cards
        problem = "the agent has stopped" if self._stopping else self._obstacle() or self._runtime_problem
        spec = ReportSpec(
            cards=[self._meter.described(self._programmer.described(card)) for card in cards],
            discovery_problem=hardware.problem or None,
            delivery_problem=problem[:1000] if view.managed and problem else None,
            holders=[] if view.managed else await self._holders(),
            overdrafts=list(self._meter.overdrafts.values()),
            runtime_bypass=bypass(self._settings.host),
            measured_at=self._meter.measured_at,
        )
        if view.uid and spec != view.report:
            owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": view.uid}
            manifest = {
                "apiVersion": names.API_VERSION,
                "kind": "DeviceReport",
                "metadata": {"name": node, "ownerReferences": [owner]},
                "spec": spec.model_dump(mode="json", by_alias=True, exclude_defaults=True),
            }
            await self._client.apply(path("devicereports", node), manifest, _MANAGER)

    async def _holders(self) -> list[Holder]:
        pods = [pod for pod in self._view.pods.values() if pod.needs.vendor_cards.containers]
        socket = self._settings.on_host(self._settings.kubelet_dir) / "pod-resources" / "kubelet.sock"
        try:
            return await pod_resources.holders(socket, pods, self._hardware.cards) if pods else []
        except OSError as error:
            log.warning("the kubelet does not say which cards its pods have: %s", error)
            return self._view.report.holders if self._view.report else []
