"""Keeps a recent reading of the cluster, and puts the questions to it."""

import asyncio
import logging
import math
import time
from contextlib import AsyncExitStack, suppress
from http import HTTPStatus

from kubeplace.advisor.questions import Advisor
from kubeplace.api.names import SCHEDULER_NAME
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.store import Store
from kubeplace.cluster.visibility import Question
from kubeplace.console.card_use import CardMeter
from kubeplace.console.forking import ForkingSnapshot
from kubeplace.console.reading import Reading
from kubeplace.console.sources import Freshness, Source
from kubeplace.console.turns import Turns

log = logging.getLogger(__name__)

# After a reading, the next waits this many times as long as it took, so readings take a third of a core.
_REST = 2
# A caller waits for a new reading if that takes no longer than this, and else gets the last one.
_PATIENCE_SECONDS = 5
# A changed cluster is read this often while a page is open, and this often while none is.
_FOLLOWED_SECONDS, _UNFOLLOWED_SECONDS = 2, 120
# Expected starts and held room change with the time alone.
_SPOILT_SECONDS = 30
_LOAD_SECONDS = 900


class Readings(Source):
    def __init__(
        self, client: Client, prometheus: str = "", rack_label: str = "", scheduler: str = SCHEDULER_NAME
    ) -> None:
        super().__init__()
        self._store, self._rack_label = Store(client, self._is_in_use), rack_label
        self._meter, self._scheduler = CardMeter(prometheus, self._is_in_use), scheduler
        self._reading: Reading | None = None
        # Of the last reading that was tried: what it was of, when it began, how long it took, and its fault.
        self._version, self._tried_at, self._seconds, self._fault = (-1, -1), 0.0, 0.0, ""
        # When the reading was last known to equal the cluster, and when somebody last asked.
        self._current_at, self._asked_at = time.monotonic(), -math.inf
        self._wanted, self._tried = asyncio.Event(), asyncio.Event()
        self._turns, self._published_trouble = Turns(), ""

    @property
    def is_ready(self) -> bool:
        return self._reading is not None

    def namespaces(self) -> list[str]:
        return self._store.namespaces()

    def freshness(self) -> Freshness:
        self._note_if_current()
        return Freshness(time.monotonic() - self._current_at, self._store.trouble or self._fault)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._store.run())
            tasks.create_task(self._meter.run())
            await self._store.synced.wait()
            try:
                while True:
                    former = await self._read()
                    if former:
                        tasks.create_task(former.close())
                    await asyncio.sleep(_REST * self._seconds)
                    await self._wait_until_due()
            finally:
                if self._reading:
                    await self._reading.close()

    async def catch_up(self) -> None:
        if self._reading and not self._is_in_use():
            # Nobody has looked meanwhile, so a neighbour such as Kueue may have come unnoticed.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._store.look_for_kinds(), _PATIENCE_SECONDS)
        now = self._asked_at = time.monotonic()
        if not self._is_outdated():
            return
        self._wanted.set()
        if self._reading and (1 + _REST) * self._seconds > _PATIENCE_SECONDS:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while self._tried_at < now and self._is_outdated():
                    await self._tried.wait()

    async def ask(self, question: Question, *, is_tenant: bool) -> bytes:
        async with self._turns.take(question, is_tenant=is_tenant):
            if self._reading is None:
                why = self._store.trouble or self._fault or "the cluster is still being read"
                raise ClusterError(HTTPStatus.SERVICE_UNAVAILABLE, why)
            return await self._reading.ask(question, is_tenant=is_tenant)

    def _note_if_current(self) -> None:
        if not (self._store.trouble or self._fault or self._is_outdated()):
            self._current_at = time.monotonic()

    def _is_in_use(self) -> bool:
        return (
            bool(self._followers)
            or time.monotonic() - max(self._asked_at, self._followed_at) < _UNFOLLOWED_SECONDS
        )

    def _present_version(self) -> tuple[int, int]:
        return self._store.version, self._meter.version

    def _is_outdated(self) -> bool:
        is_spoilt = time.monotonic() - self._tried_at > _SPOILT_SECONDS
        return (
            is_spoilt
            or self._version != self._present_version()
            or not self._reading
            or self._reading.has_died
        )

    async def _wait_until_due(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), _FOLLOWED_SECONDS)
            self._note_if_current()
            if self._published_trouble != self._store.trouble:
                self._published_trouble = self._store.trouble
                self._publish()
            is_old = time.monotonic() - self._tried_at > _UNFOLLOWED_SECONDS
            has_changed = self._version != self._present_version()
            is_followed = self._followers or time.monotonic() - self._followed_at < _FOLLOWED_SECONDS
            if self._wanted.is_set() or (is_followed and self._is_outdated()) or (is_old and has_changed):
                return

    async def _read(self) -> Reading | None:
        """Make a new reading, and return the one that it replaces."""
        self._wanted.clear()
        version, began, was_cut_off = self._present_version(), time.monotonic(), bool(self._store.trouble)
        reading, former = await self._loaded(), None
        self._version, self._tried_at, self._seconds = version, began, time.monotonic() - began
        self._fault = "" if reading else "the last reading of the cluster failed, perhaps for lack of memory"
        if reading:
            former, self._reading = self._reading, reading
            self._current_at = self._current_at if was_cut_off else began
        self._tried.set()
        self._tried = asyncio.Event()
        self._publish()
        return former

    async def _loaded(self) -> Reading | None:
        async with AsyncExitStack() as unless_loaded:
            try:
                reading = Reading(self._load)
                unless_loaded.push_async_callback(reading.close)
                if await asyncio.wait_for(reading.wait_loaded(), _LOAD_SECONDS):
                    unless_loaded.pop_all()
                    return reading
            except OSError as error:
                log.error("cannot read the cluster: %s", str(error) or "timed out")
        return None

    def _load(self) -> Advisor:
        world = ForkingSnapshot(self._store.objects())
        world.scheduler = self._scheduler
        advisor = Advisor(world, self._store.usage_records, self._meter.use, self._rack_label)
        try:
            advisor.prepare()
        except Exception:  # the answers that need none of it can still be given
            log.exception("cannot prepare the answers")
        return advisor
