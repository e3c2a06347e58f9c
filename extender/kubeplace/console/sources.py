"""Where the console's answers come from: its own readings of the cluster, or the cluster's visibility API."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import NamedTuple

import msgspec

from kubeplace.cluster import visibility
from kubeplace.cluster.client import Client
from kubeplace.cluster.visibility import Question

_ASK_AGAIN_SECONDS = 5


class Freshness(NamedTuple):
    """The answers may be `age` seconds behind the cluster. `trouble` says why they cannot catch up."""

    age: float = 0
    trouble: str = ""


class Source(ABC):
    def __init__(self) -> None:
        # Grows whenever the answers or their freshness may have changed.
        self.edition = 0
        self._next_edition = asyncio.Event()
        # How many pages wait for the next edition, and when the last one stopped.
        self._followers, self._followed_at = 0, -math.inf

    @abstractmethod
    async def run(self) -> None: ...

    @abstractmethod
    async def ask(self, question: Question, *, is_tenant: bool) -> bytes:
        """Return the answer as JSON. Raises InputError, or ClusterError with the status to reply with."""

    @abstractmethod
    async def catch_up(self) -> None:
        """Wait until the answers are up to date, unless that would take more than a moment."""

    @abstractmethod
    def freshness(self) -> Freshness: ...

    @property
    def is_ready(self) -> bool:
        return True

    def namespaces(self) -> list[str]:
        return []

    async def follow(self, edition: int, seconds: float) -> None:
        """Wait for a later edition than this, for so many seconds at most."""
        self._followers += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self.edition == edition:
                        await self._next_edition.wait()
        finally:
            self._followers, self._followed_at = self._followers - 1, time.monotonic()

    def _publish(self) -> None:
        self.edition += 1
        self._next_edition.set()
        self._next_edition = asyncio.Event()


class RemoteSource(Source):
    """For a user who may not list the cluster. The visibility API decides what they see."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client, self._age = client, 0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_ASK_AGAIN_SECONDS)
            self._publish()

    async def ask(self, question: Question, *, is_tenant: bool) -> bytes:
        body, self._age = await visibility.ask(self._client, question)
        return msgspec.json.encode(body)

    async def catch_up(self) -> None:
        self.edition += 1

    def freshness(self) -> Freshness:
        return Freshness(self._age)
