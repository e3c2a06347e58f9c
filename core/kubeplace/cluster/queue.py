"""A controller's work queue."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from itertools import islice

from kubeplace.cluster.client import ClusterError

log = logging.getLogger(__name__)

_MAX_BACKOFF = 30.0
_BATCH = 256


class WorkQueue:
    """A key waits once however often it is added, has one worker at a time, and is retried on failure."""

    def __init__(self, name: str, work: Callable[[str], Awaitable[None]], workers: int) -> None:
        self._name, self._work, self._workers = name, work, workers
        self._queue: asyncio.Queue[str | asyncio.Event] = asyncio.Queue()
        self._waiting: set[str] = set()
        self._active: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}

    def add(self, key: str) -> None:
        if key not in self._waiting:
            self._waiting.add(key)
            if key not in self._active:
                self._queue.put_nowait(key)

    def add_after(self, key: str, seconds: float) -> None:
        """The earliest of several such calls holds."""
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(seconds, self._due, key)

    async def caught_up(self) -> None:
        """Wait until all that waits now has had its turn."""
        reached = asyncio.Event()
        self._queue.put_nowait(reached)
        await reached.wait()

    async def add_slowly(self, keys: Iterable[str]) -> None:
        """A few at a time, so that a key that is added meanwhile does not wait behind them all."""
        left = iter(keys)
        while batch := list(islice(left, _BATCH)):
            for key in batch:
                self.add(key)
            await self.caught_up()

    def busy_with(self, key: str) -> bool:
        return key in self._waiting or key in self._active

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._workers):
                tasks.create_task(self._worker())

    def _due(self, key: str) -> None:
        del self._timers[key]
        self.add(key)

    async def _worker(self) -> None:
        while True:
            key = await self._queue.get()
            if isinstance(key, asyncio.Event):
                key.set()
                continue
            self._waiting.remove(key)
            self._active.add(key)
            try:
                await self._work(key)
                self._failures.pop(key, None)
            except Exception as error:  # one bad object must not stop the others
                failures = self._failures[key] = self._failures.get(key, 0) + 1
                expected = isinstance(error, ClusterError | TimeoutError)
                log.warning("%s %s: %s", self._name, key, error or "timed out", exc_info=not expected)
                self.add_after(key, min(0.1 * 2 ** min(failures, 10), _MAX_BACKOFF))
            finally:
                self._active.remove(key)
                if key in self._waiting:
                    self._queue.put_nowait(key)
            # Work that had nothing to wait for must not starve the watches.
            await asyncio.sleep(0)
