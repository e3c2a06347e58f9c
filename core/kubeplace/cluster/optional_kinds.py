"""Follows other projects' kinds while the cluster serves them. Each may come or go at any time."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum, auto
from http import HTTPStatus
from typing import NamedTuple

from msgspec import Raw

from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.watch import Watch

log = logging.getLogger(__name__)

_DISCOVERY_SECONDS = 10.0
_ANSWER_SECONDS = 5.0
# An API server that is starting tells its clients to ask again in 5 seconds. The first look waits for that.
_FIRST_ANSWER_SECONDS = 8.0
_UNKNOWN = "(not known yet)"


class OptionalKind(NamedTuple):
    group: str
    plural: str
    # Without one, the version that the cluster prefers is read.
    version: str = ""

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}"


class Presence(Enum):
    ABSENT = auto()
    # The kind is served, but this process has never been allowed to list it.
    FORBIDDEN = auto()
    SERVED = auto()


async def served_version(client: Client, kind: OptionalKind) -> str:
    """Return the `apiVersion` under which the cluster serves the kind; empty if it does not."""
    group = await client.get(f"/apis/{kind.group}") or {}
    for version in group.get("versions") or ():
        if kind.version in ("", version["version"]):
            served = await client.get(f"/apis/{version['groupVersion']}") or {}
            if any(resource["name"] == kind.plural for resource in served.get("resources") or ()):
                return str(version["groupVersion"])
    return ""


async def served_groups(client: Client) -> set[str]:
    return {group["name"] for group in (await client.call("GET", "/apis"))["groups"]}


class OptionalWatch:
    """A watch that runs while its kind is served. Its troubles are logged, and stop nothing else.

    A kind that has come is reported to `present` once its first list has ended, well or badly, or has taken
    `list_seconds`. No answer is not a denial: after a first look that fails, the kind counts as served until
    the cluster says that it is not. One that is `presumed` counts as served before that look too.
    """

    def __init__(
        self,
        client: Client,
        kind: OptionalKind,
        sink: Callable[[str, Raw | None], None],
        present: Callable[[Presence], None],
        list_seconds: float | None = None,
        *,
        presumed: bool = False,
    ) -> None:
        self._client, self.kind, self._present, self._list_seconds = client, kind, present, list_seconds
        self._watch = Watch(client, str(kind), sink, listed=self._listed, failed=self._failed)
        self.presence = Presence.SERVED if presumed else Presence.ABSENT
        self._version, self._trouble = _UNKNOWN, ""
        self._has_listed = False
        # These say that a look is due, that the next one has ended, and that a list has.
        self._wanted, self._looked, self._tried = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @property
    def is_known_absent(self) -> bool:
        """Whether the last look got an answer, which was that the kind is not served."""
        return self.presence is Presence.ABSENT and not self._trouble

    @property
    def is_in_trouble(self) -> bool:
        return bool(self._trouble)

    def is_listing(self) -> bool:
        return self._watch.listing

    def awaits_first_list(self) -> bool:
        return self.presence is Presence.SERVED and not self._has_listed

    def look_soon(self) -> None:
        self._wanted.set()

    async def look(self) -> None:
        """Wait for a look at the cluster that begins after this call. Callers share one."""
        self.look_soon()
        await self._looked.wait()

    async def run(self) -> None:
        following: asyncio.Task[None] | None = None
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._wanted.wait()
                self._wanted.clear()
                looked, self._looked = self._looked, asyncio.Event()
                version = await self._current_version()
                if version != self._version:
                    self._version = version
                    if following:
                        following.cancel()
                        await asyncio.wait([following])
                    if version:
                        self._watch.move_to(f"/apis/{version}/{self.kind.plural}")
                        following = tasks.create_task(self._watch.run())
                        await self._wait_for_list()
                    else:
                        self._forget()
                elif version == _UNKNOWN:
                    self._report(Presence.SERVED)
                looked.set()

    async def _current_version(self) -> str:
        """Return the last known one while the API server does not say."""
        seconds = _FIRST_ANSWER_SECONDS if self._version == _UNKNOWN else _ANSWER_SECONDS
        try:
            async with asyncio.timeout(seconds):
                version = await served_version(self._client, self.kind)
        except (ClusterError, TimeoutError) as error:
            trouble = str(error) or "timed out"
            if trouble != self._trouble:
                log.warning("cannot find out whether the cluster has %s: %s", self.kind, trouble)
            self._trouble = trouble
            return self._version
        self._trouble = ""
        return version

    async def _wait_for_list(self) -> None:
        self._tried.clear()
        try:
            async with asyncio.timeout(self._list_seconds):
                await self._tried.wait()
        except TimeoutError:
            self._report(Presence.SERVED)

    def _forget(self) -> None:
        self._has_listed = False
        self._report(Presence.ABSENT)
        self._watch.clear()

    def _listed(self) -> None:
        self._has_listed = True
        self._report(Presence.SERVED)
        self._tried.set()

    def _failed(self, status: int) -> None:
        # An API server that is starting forbids everything for a moment, so what was listed stays.
        forbidden = status == HTTPStatus.FORBIDDEN and not self._has_listed
        self._report(Presence.FORBIDDEN if forbidden else Presence.SERVED)
        if forbidden:
            self._watch.clear()
        self._tried.set()
        if status == HTTPStatus.NOT_FOUND:
            self.look_soon()

    def _report(self, presence: Presence) -> None:
        if presence is not self.presence:
            log.info("%s: %s", self.kind, presence.name.lower())
            self.presence = presence
            self._present(presence)


class OptionalWatches:
    """The cluster is asked for its kinds every few seconds, but only if `could_matter` says so then."""

    def __init__(
        self,
        client: Client,
        watches: Iterable[OptionalWatch],
        could_matter: Callable[[], bool] = lambda: True,
    ) -> None:
        self._client, self._watches, self._could_matter = client, tuple(watches), could_matter

    async def look(self) -> None:
        """Wait until each kind is known to be absent, or has been listed if it can be. `run` must run."""
        await asyncio.gather(*(watch.look() for watch in self._watches))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches:
                tasks.create_task(watch.run())
            while True:
                await asyncio.sleep(_DISCOVERY_SECONDS)
                if not (self._could_matter() or any(watch.is_in_trouble for watch in self._watches)):
                    continue
                with suppress(ClusterError):
                    groups = await served_groups(self._client)
                    for watch in self._watches:
                        if watch.kind.group in groups or watch.presence is not Presence.ABSENT:
                            watch.look_soon()
