"""Writes the UsageRecords: soon after a change, and each hour while anything is held."""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress

from kubeplace.api.names import API_VERSION, Json
from kubeplace.api.usage_records import UsageSpec
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.cluster.usage_records import each_record
from kubeplace.operator.accounts import CARDS, COST, Accounts, Series, Span
from kubeplace.state.history import HOUR, Account, Book, Period, Tally

log = logging.getLogger(__name__)

_TICK_SECONDS = 5.0
# There is one write in this time, and a few more after a quiet spell. A kill loses no more of any pod's time.
_WRITE_SECONDS = 60.0
_BURST = 5
# Neither a release nor the operator's end waits longer for the records.
_PATIENCE_SECONDS = 3.0


class History:
    def __init__(self, client: Client, accounts: Accounts, clock: Clock = SYSTEM_CLOCK) -> None:
        self._client, self._accounts, self._clock = client, accounts, clock
        self._book = Book()
        # Set when the records have been read, or have failed to be.
        self._tried = asyncio.Event()
        self._is_loaded = False
        self._writing = asyncio.Lock()
        # The accounts' version in the stored records, and the time before which no more are written.
        self._version, self._not_before = 0, 0.0
        # Whether the latest stored record shows something as held.
        self._shows_held = False

    async def run(self) -> None:
        await self._load()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            is_new_hour = self._clock.wall() >= Period.around(self._book.until, HOUR).end
            if self._is_outdated() or (is_new_hour and self._shows_held):
                async with self._writing:
                    await self._write_in_pace()

    async def before_release(self) -> None:
        """Bring old records up to date, since a released claim is no longer there to be counted again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._tried.wait()
                if not self._is_fresh():
                    async with self._writing:
                        if not self._is_fresh():
                            await self._write_in_pace()

    async def flush(self) -> None:
        """Write what has changed, as the operator stops."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS), self._writing:
                if self._is_loaded and self._is_outdated():
                    await self._write()

    def _is_outdated(self) -> bool:
        return self._version != self._accounts.version

    def _is_fresh(self) -> bool:
        """Return whether a kill now would lose little, or nothing can be done about it."""
        is_recent = self._clock.wall() - self._book.until <= _WRITE_SECONDS
        return is_recent or not self._is_loaded or not (self._shows_held or self._is_outdated())

    async def _load(self) -> None:
        while True:
            try:
                await each_record(self._client, self._take_in)
                break
            except ClusterError as error:
                if not self._tried.is_set():
                    log.warning("cannot read the history, so none is kept for now: %s", error)
                self._tried.set()
                await asyncio.sleep(_WRITE_SECONDS)
        # What the latest record shows as held may have gone since.
        self._version = -1 if self._shows_held else 0
        await self._accounts.follow(self._add, self._book.until)
        self._is_loaded = True
        self._tried.set()

    def _take_in(self, spec: UsageSpec) -> None:
        if spec.until.timestamp() >= self._book.until:
            self._shows_held = any(line.cards or line.cost_per_hour for line in spec.lines)
        self._book.load(spec)

    def _add(self, span: Span) -> None:
        if span.series.is_item:
            return
        account, rate = _entry(span.series, span.quotas, span.rate)
        self._book.add(account, rate, span.start, span.end, self._clock.wall())
        if not self._is_loaded:
            self._version = -1

    async def _write_in_pace(self) -> None:
        now = self._clock.monotonic()
        if now >= self._not_before:
            self._not_before = max(self._not_before, now - (_BURST - 1) * _WRITE_SECONDS) + _WRITE_SECONDS
            await self._write()

    async def _write(self) -> None:
        version, now = self._accounts.version, self._accounts.settle()
        held = defaultdict[Account, Tally](Tally)
        for account, rate in (_entry(*one) for one in self._accounts.held() if not one[0].is_item):
            held[account].add(rate)
        try:
            for period, spec in self._book.changes(held, now):
                await self._store(period.name, spec)
                self._book.stored(period, now)
            self._version, self._shows_held = version, bool(held)
            for period in self._book.obsolete(now):
                await self._delete(period.name)
                self._book.forget(period)
        except ClusterError as error:
            log.warning("cannot write the history: %s", error)

    async def _store(self, name: str, spec: Json) -> None:
        if await self._client.patch(path("usagerecords", name), {"spec": spec}) is None:
            record = {"apiVersion": API_VERSION, "kind": "UsageRecord", "metadata": {"name": name}}
            await self._client.create(path("usagerecords"), record | {"spec": spec})

    async def _delete(self, name: str) -> None:
        stored = await self._client.get(path("usagerecords", name))
        if stored:
            await self._client.delete(path("usagerecords", name), stored["metadata"]["uid"])


def _entry(series: Series, quotas: tuple[str, ...], rate: float) -> tuple[Account, Tally]:
    tally = Tally(rate if series.measure == CARDS else 0, rate if series.measure == COST else 0)
    return Account(series.namespace, quotas, series.model), tally
