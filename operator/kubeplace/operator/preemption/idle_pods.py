"""Warns the pods whose cards are idle, and then has them count as spot until a card is busy again.

The mark is in the pod's Allocation, which its tenant cannot write. Vetting then makes a spot pod of it.
"""

import asyncio
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from kubeplace.api.names import Json
from kubeplace.api.reports import FRESH_SECONDS, ReportSpec, card_name
from kubeplace.api.resources import SPOT
from kubeplace.cluster.claims import allocation_path
from kubeplace.cluster.client import Client, path
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock, read_stamp, stamp
from kubeplace.cluster.events import warn
from kubeplace.cluster.queue import WorkQueue
from kubeplace.operator.stored import FIELD_MANAGER
from kubeplace.planning.obstacles import controller_of
from kubeplace.scheduling.idleness import IdleSpan, idle_span, judged_with, workload_of
from kubeplace.state.mirror import Mirror

_LOOK_SECONDS = 30.0
_SETTLE_SECONDS = 0.2


class IdleLimits(NamedTuple):
    # A pod is warned when its cards have been idle for this long. With 0, none is.
    seconds: float = 0
    # It counts as spot this long after the warning.
    notice_seconds: float = 600


class _Start(NamedTuple):
    time: float
    controller: str


class IdlePods:
    """The keys of its `queue` are nodes. Add a node whenever its report changes."""

    def __init__(
        self,
        client: Client,
        mirror: Mirror,
        reports: Mapping[str, ReportSpec],
        limits: IdleLimits,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._client, self._mirror, self._reports = client, mirror, reports
        self._limits, self._clock = limits, clock
        # By a pod's key, so that each pod is fetched once.
        self._starts: dict[str, _Start] = {}
        self.queue = WorkQueue("idle pods on", self._sync, 1)

    async def run(self) -> None:
        self._mirror.watchers.append(self._consumer_changed)
        for node in {*self._reports, *(claim.node for claim in self._mirror.claims.values() if claim.idle)}:
            self.queue.add(node)
        await self.queue.run()

    async def wait_until_true(self) -> None:
        """Wait until the marks that lapsed while no operator ran are gone. Nobody may preempt before that."""
        marked = [key for key, claim in self._mirror.claims.items() if claim.idle and claim.idle.spot]
        while marked:
            marked = list(self._lapsed(marked))
            await asyncio.sleep(_SETTLE_SECONDS)

    def _lapsed(self, keys: list[str]) -> Iterator[str]:
        for unit in self._units(keys):
            span = self._span(unit)
            yield from (key for key in unit if self._mirror.claims[key].idle and not self._holds(key, span))

    def _consumer_changed(self, key: str) -> None:
        if key not in self._mirror.pods:
            self._starts.pop(key, None)

    def _units(self, keys: list[str]) -> Iterator[list[str]]:
        """Yield each of these bound pods, or its gang, once. One that is leaving keeps its mark."""
        seen = set[str]()
        for key in keys:
            if key not in seen and self._is_judged(key):
                unit = [member for member in judged_with(self._mirror, key) if self._is_judged(member)]
                seen.update(unit)
                yield unit

    def _is_judged(self, key: str) -> bool:
        pod = self._mirror.pods.get(key)
        return bool(pod and pod.node and not pod.standing.leaving) and key in self._mirror.claims

    def _spans_on(self, node: str) -> dict[str, IdleSpan]:
        """Return the node's idle cards. There are none if its reading is missing or stale."""
        report = self._reports.get(node) if self._limits.seconds else None
        measured = read_stamp(report.measured_at) if report else None
        if not (report and measured) or abs(self._clock.wall() - measured.timestamp()) > FRESH_SECONDS:
            return {}
        spans = {}
        for card in report.cards:
            since = read_stamp(card.idle_since)
            if since and not card.problem:
                spans[card_name(node, card)] = IdleSpan(since.timestamp(), measured.timestamp())
        return spans

    def _span(self, unit: list[str]) -> IdleSpan | None:
        spans: dict[str, IdleSpan] = {}
        for node in {self._mirror.claims[key].node for key in unit}:
            spans |= self._spans_on(node)
        return idle_span(self._mirror, unit, spans)

    def _holds(self, key: str, span: IdleSpan | None) -> bool:
        """Return whether the pod has a mark, and no card has been busy since the time in that."""
        mark = self._mirror.claims[key].idle
        return bool(mark and span and span.since <= mark.since <= span.until - self._limits.seconds)

    async def _sync(self, node: str) -> None:
        keys = self._mirror.keys_on(node)
        claims = filter(None, map(self._mirror.claims.get, keys))
        if self._spans_on(node) or any(claim.idle for claim in claims):
            # No event tells of a reading that goes stale.
            self.queue.add_after(node, _LOOK_SECONDS)
            for unit in self._units(keys):
                await self._judge(node, unit)

    async def _judge(self, node: str, unit: list[str]) -> None:
        """Take the pods one step on: drop lapsed marks, or warn, or make them spot after the notice."""
        span, claims = self._span(unit), self._mirror.claims
        marks = {key: claims[key].idle for key in unit if claims[key].holding.supply != SPOT}
        lapsed = [key for key, mark in marks.items() if mark and not self._holds(key, span)]
        for key in lapsed:
            await self._write(key, None)
        if lapsed or span is None or span.until - span.since < self._limits.seconds:
            return
        unwarned = [key for key, mark in marks.items() if mark is None]
        if unwarned:
            await self._warn(unit, unwarned, span)
            self.queue.add_after(node, self._limits.notice_seconds)
            return
        warned = {key: mark for key, mark in marks.items() if mark and not mark.spot}
        left = max((mark.spot_at for mark in warned.values()), default=0) - self._clock.wall()
        if left > 0:
            self.queue.add_after(node, left)
            return
        for key, mark in warned.items():
            await self._write(key, mark.model_copy(update={"spot": True}).manifest())

    async def _warn(self, unit: list[str], unwarned: list[str], span: IdleSpan) -> None:
        """Warn the pods, if they have also been running for long enough."""
        starts = {key: await self._start_of(key) for key in unit}
        since = int(max(span.since, *(start.time for start in starts.values())))
        if span.until - since < self._limits.seconds:
            return
        whose = "Its gang's" if len(unit) > 1 else "Its"
        message = (
            f"{whose} cards have been idle since {stamp(datetime.fromtimestamp(since, UTC))}. "
            f"In {self._limits.notice_seconds:g} seconds it counts as spot, so other pods may preempt it, "
            "until a card is busy again"
        )
        for key in unwarned:
            pod = self._mirror.pods.get(key)
            if pod:
                # The Event comes first, so that no pod counts as spot without one.
                await warn(self._client, pod.reference, "IdleCards", message, {"component": FIELD_MANAGER})
                spot_at = int(self._clock.wall() + self._limits.notice_seconds)
                workload = workload_of(self._mirror, pod, starts[key].controller)
                await self._write(
                    key, {"since": since, "spotAt": spot_at, "workload": workload, "spot": False}
                )

    async def _start_of(self, key: str) -> _Start:
        """Return when the pod began to run. One that has just gone counts as starting now."""
        pod = self._mirror.pods.get(key)
        if pod and key not in self._starts:
            manifest = await self._client.get(path("pods", pod.name, pod.namespace))
            if manifest and manifest["metadata"]["uid"] == pod.uid and key in self._mirror.pods:
                self._starts[key] = _Start(_began(manifest), (controller_of(manifest) or {}).get("uid", ""))
        return self._starts.get(key, _Start(self._clock.wall(), ""))

    async def _write(self, key: str, mark: Json | None) -> None:
        claim = self._mirror.claims.get(key)
        if claim:
            patch = {"metadata": {"uid": claim.uid}, "spec": {"idle": mark}}
            await self._client.patch(allocation_path(key), patch)


def _began(pod: Json) -> float:
    """Return when its last container first started, so that pulling an image is no idleness."""
    status = pod.get("status", {})
    times = [status.get("startTime") or pod["metadata"].get("creationTimestamp")]
    for container in status.get("containerStatuses", ()):
        if not container.get("restartCount"):
            times.append(container.get("state", {}).get("running", {}).get("startedAt"))
    return max((moment.timestamp() for moment in map(read_stamp, times) if moment), default=0)
