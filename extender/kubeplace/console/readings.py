"""Keeps a recent reading of the cluster, and lets the tenants take turns in asking it."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from weakref import WeakValueDictionary

from kubeplace.advisor.questions import Advisor
from kubeplace.api.names import SCHEDULER_NAME
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.store import Store
from kubeplace.cluster.visibility import Question
from kubeplace.console.card_use import CardMeter
from kubeplace.console.reading import Reading
from kubeplace.console.sources import Freshness, Source
from kubeplace.scheduling.snapshot import Snapshot

log = logging.getLogger(__name__)

# After a reading, the next waits this many times as long as it took, so readings take a third of a core.
_REST = 2
# A caller waits for a new reading if that takes no longer than this, and else gets the last one.
_PATIENCE_SECONDS = 5
# A changed cluster is read this often while a page is open, and this often while none is.
_FOLLOWED_SECONDS, _UNFOLLOWED_SECONDS = 2, 120
# Expected starts and held room change with the time alone.
_SPOILT_SECONDS = 30
AT_ONCE, WAITING_A_TENANT = 4, 32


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
        self._read_at = self._asked_at = self._whole_at = 0.0
        self._wanted, self._tried = asyncio.Event(), asyncio.Event()
        self._answering = asyncio.Semaphore(AT_ONCE)
        self._turns, self._waiting = WeakValueDictionary[Hashable, asyncio.Lock](), Counter[Hashable]()

    @property
    def is_ready(self) -> bool:
        return self._reading is not None

    def namespaces(self) -> list[str]:
        return self._store.namespaces()

    def freshness(self) -> Freshness:
        trouble = self._store.trouble or self._fault
        if self._fault or self._version != self._present_version():
            return Freshness(time.monotonic() - min(self._read_at, self._whole_at), trouble)
        return Freshness(time.monotonic() - self._whole_at if trouble else 0, trouble)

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
        # A slow what-if keeps not even its own tenant's pages waiting.
        async with self._turn((question.namespace if is_tenant else "", question.resource == "fits")):
            if self._reading is None:
                why = self._store.trouble or self._fault or "the cluster is still being read"
                raise ClusterError(HTTPStatus.SERVICE_UNAVAILABLE, why)
            return await self._reading.ask(question, is_tenant=is_tenant)

    @asynccontextmanager
    async def _turn(self, asker: Hashable) -> AsyncIterator[None]:
        """Each asker has one question answered at a time, so none can take all the places."""
        if self._waiting[asker] >= WAITING_A_TENANT:
            raise ClusterError(HTTPStatus.TOO_MANY_REQUESTS, "too many of your questions wait for an answer")
        self._waiting += Counter([asker])
        try:
            async with self._turns.setdefault(asker, asyncio.Lock()), self._answering:
                yield
        finally:
            self._waiting -= Counter([asker])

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
        told = self._store.trouble
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), _FOLLOWED_SECONDS)
            if not self._store.trouble:
                self._whole_at = time.monotonic()
            if told != self._store.trouble:
                told = self._store.trouble
                self._publish()
            is_old = time.monotonic() - self._tried_at > _UNFOLLOWED_SECONDS
            has_changed = self._version != self._present_version()
            is_followed = self._followers or time.monotonic() - self._followed_at < _FOLLOWED_SECONDS
            if self._wanted.is_set() or (is_followed and self._is_outdated()) or (is_old and has_changed):
                return

    async def _read(self) -> Reading | None:
        """Make a new reading, and return the one that is of no more use."""
        self._wanted.clear()
        version, began = self._present_version(), time.monotonic()
        if not self._store.trouble:
            self._whole_at = began
        reading = Reading(self._load)
        try:
            is_loaded = await reading.wait_loaded()
        except asyncio.CancelledError:
            await reading.close()
            raise
        self._version, self._tried_at, self._seconds = version, began, time.monotonic() - began
        self._fault = (
            "" if is_loaded else "the last reading of the cluster failed, perhaps for lack of memory"
        )
        former: Reading | None = reading
        if is_loaded:
            former, self._reading, self._read_at = self._reading, reading, began
        self._tried.set()
        self._tried = asyncio.Event()
        self._publish()
        return former

    def _load(self) -> Advisor:
        world = Snapshot(self._store.objects())
        world.scheduler = self._scheduler
        advisor = Advisor(world, self._store.usage_records, self._meter.use, self._rack_label)
        try:
            advisor.prepare()
        except Exception:  # the answers that need none of it can still be given
            log.exception("cannot prepare the answers")
        return advisor
