"""Compares what pods were promised with what they use: who holds each card, and who fills its memory."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubeplace.agent.hardware import Hardware
from kubeplace.agent.sysfs import attribute
from kubeplace.agent.view import NodeView
from kubeplace.api import names
from kubeplace.api.reports import CONFIRM_SECONDS, FRESH_SECONDS, Card, Holder, Overdraft
from kubeplace.api.resources import AllocationSpec
from kubeplace.api.schema import read_spec
from kubeplace.cluster.claims import allocation_path
from kubeplace.cluster.client import Client
from kubeplace.cluster.clock import now, read_stamp, stamp
from kubeplace.discovery.values import MIB
from kubeplace.placement.amounts import ONE
from kubeplace.placement.names import GPU_MEMORY
from kubeplace.state.claims import Holding
from kubeplace.state.pods import LivePod

IDLE = timedelta(minutes=10)
# As the cgroupfs and the systemd driver write a pod's UID; a static pod's has no dashes.
_POD = re.compile(r"pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})")
# Outside use is reported in such steps, so that its small changes cause no writes.
_STEP_MIB = 256
_TOLERANCE_MIB = 64


def _may_hold_cards(pod: LivePod) -> bool:
    return bool(pod.cards or pod.needs.cards.containers or pod.needs.flavor)


class Meter(Collector):
    """If it `confirms` idleness, pods are preempted on its word, so it vouches for no time that it missed."""

    def __init__(
        self, client: Client, view: NodeView, hardware: Hardware, procfs: Path, *, confirms: bool = False
    ) -> None:
        self._confirms = confirms
        self._last_look: datetime | None = None
        # For the report. It changes seldom, and only while a held card is idle, since each change is a write.
        self.measured_at: str | None = None
        self._client, self._view, self._hardware, self._procfs = client, view, hardware, procfs
        # By a pod's key: what it holds, and whether that can still change.
        self._holdings: dict[str, tuple[Holding, bool]] = {}
        # The MiB in use, by pod UID and card provider. The UID is empty for a process outside Kubernetes.
        self._used = Counter[tuple[str, str]]()
        # By a card's id: since when it is not busy.
        self._idle_since: dict[str, datetime] = {}
        self._holders: tuple[list[Holder], list[Holder]] = [], []
        self._suspects: set[str] = set()
        self.overdrafts: dict[str, Overdraft] = {}

    async def measure(self) -> None:
        """Update use, idleness and overdrafts. Call it after each probe of the hardware."""
        await self._read_holdings()
        used = Counter[tuple[str, str]]()
        idle_since = {}
        reported = self._view.report.cards if self._view.report else ()
        stored = {card.id: datetime.fromisoformat(card.idle_since) for card in reported if card.idle_since}
        if self._confirms:
            stored = self._vouched_for(stored)
        for name, found in self._hardware.present.items():
            card = found.card
            card_id = card.id or ""
            usage = self._hardware.usage.get(card_id)
            if found.unit is not card or card.partitioned or not usage:
                continue
            for pid, mib in usage.processes:
                cgroups = attribute(self._procfs / str(pid) / "cgroup")
                # A process that has ended since is nobody's.
                if cgroups:
                    pod = _POD.search(cgroups)
                    used[pod[1].replace("_", "-") if pod else "", name] += mib
            if usage.busy_percent == 0:
                idle_since[card_id] = self._idle_since.get(card_id) or stored.get(card.id) or now()
        self._used, self._idle_since, self._last_look = used, idle_since, now()
        if self._confirms:
            self._confirm()
        over = dict(self._over())
        # One probe may catch a pod between two allocations of memory, so an overdraft must be seen twice.
        self.overdrafts = {key: one for key, one in over.items() if key in self._suspects}
        self._suspects = set(over)

    def _vouched_for(self, stored: dict[str | None, datetime]) -> dict[str | None, datetime]:
        """Return the stored idle times for a new agent with a fresh report. A gap starts all times anew."""
        report, is_new = self._view.report, self._last_look is None
        last = read_stamp(report.measured_at) if report and is_new else self._last_look
        if last is None or (now() - last).total_seconds() > FRESH_SECONDS:
            self._idle_since = {}
            return {}
        return stored if is_new else {}

    def _confirm(self) -> None:
        held = {card for holding, _ in self._holdings.values() for card in holding.cards}
        cards = (found.unit for name, found in self._hardware.present.items() if name in held)
        last = read_stamp(self.measured_at)
        if not any(self._reported_idle(card.id) for card in cards):
            self.measured_at = None
        elif last is None or abs((now() - last).total_seconds()) >= CONFIRM_SECONDS:
            self.measured_at = stamp(now())

    def _reported_idle(self, card_id: str | None) -> str | None:
        since = self._idle_since.get(card_id or "")
        return stamp(since) if since and now() - since > IDLE else None

    async def _read_holdings(self) -> None:
        pods = {k: p for k, p in self._view.pods.items() if _may_hold_cards(p)}
        # On a vendor's node, the operator corrects Allocations after each change of who has which card.
        holders = self._view.report.holders if self._view.report else []
        settled = self._holders[0] == holders
        self._holders = self._holders[1], holders
        self._holdings = {key: entry for key, entry in self._holdings.items() if key in pods and settled}
        for key in [key for key in pods if self._holdings.get(key, (None, True))[1]]:
            stored = await self._client.get(allocation_path(key))
            if stored:
                guessed = names.UNCONFIRMED in stored["metadata"].get("labels", ())
                self._holdings[key] = Holding.stored(read_spec(AllocationSpec, stored["spec"])), guessed

    def _shares(self) -> Iterator[tuple[LivePod, str, int, int | None]]:
        """Yield each pod and card, with the MiB that it uses there and its share if that is known."""
        pods = {pod.uid: pod for pod in self._view.pods.values()}
        held = {
            (pod.uid, card)
            for pod in pods.values()
            if pod.key in self._holdings
            for card in self._holdings[pod.key][0].cards
        }
        for uid, card in sorted(held | self._used.keys()):
            pod = pods.get(uid)
            if pod and card in self._hardware.present:
                holding, guessed = self._holdings.get(pod.key, (None, True))
                share = holding.uses.get((card, GPU_MEMORY)) if holding and not guessed else None
                share = 0 if self._trespasses(pod, card) else share
                yield pod, card, self._used[uid, card], None if share is None else share // ONE

    def _trespasses(self, pod: LivePod, card: str) -> bool:
        """Return whether it certainly holds none of the card. A privileged pod can use it all the same."""
        holding, guessed = self._holdings.get(pod.key, (None, _may_hold_cards(pod)))
        return self._view.managed and not guessed and not (holding and card in holding.cards)

    def _foreign_mib(self, card: str) -> int:
        """Return the memory in use that no Allocation accounts for, rounded up to a step."""
        pods = {pod.uid: pod for pod in self._view.pods.values()}
        mib = sum(
            mib
            for (uid, own), mib in self._used.items()
            if own == card and (uid not in pods or self._trespasses(pods[uid], card))
        )
        return -(-mib // _STEP_MIB) * _STEP_MIB if mib > _TOLERANCE_MIB else 0

    def _over(self) -> Iterator[tuple[str, Overdraft]]:
        for pod, card, used, share in self._shares():
            if share is not None and self._view.managed and used > share + _TOLERANCE_MIB:
                message = f"it uses more of the memory of {card} than its share of {share} MiB"
                yield pod.key, Overdraft(namespace=pod.namespace, pod_uid=pod.uid, message=message)

    def described(self, card: Card) -> Card:
        name = next((name for name, found in self._hardware.present.items() if found.unit.id == card.id), "")
        idle, foreign = self._reported_idle(card.id), self._foreign_mib(name)
        return card.model_copy(update={"foreign_mib": foreign or None, "idle_since": idle})

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the gauges. `UUID` is spelt as by DCGM, and Prometheus would rename `pod` and `namespace`."""
        labels, present = ["card", "UUID", "holder_namespace", "holder_pod"], self._hardware.present
        families: Mapping[str, GaugeMetricFamily] = {
            name: GaugeMetricFamily(f"kubeplace_card_{name}", text, labels=labels)
            for name, text in (
                ("holder", "1 for each pod that holds the card, or a part of it."),
                ("memory_used_bytes", "What the pod's processes hold of the card's memory."),
                ("memory_share_bytes", "What the pod was promised of the card's memory."),
            )
        }
        for pod, card, used, share in self._shares():
            values = [card, present[card].unit.id or "", pod.namespace, pod.name]
            if pod.key in self._holdings and card in self._holdings[pod.key][0].cards:
                families["holder"].add_metric(values, 1)
            if present[card].unit.id in self._hardware.usage:
                families["memory_used_bytes"].add_metric(values, used * MIB)
            if share is not None:
                families["memory_share_bytes"].add_metric(values, share * MIB)
        yield from families.values()
