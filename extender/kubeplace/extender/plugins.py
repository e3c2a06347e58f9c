"""Asks a policy's plugins. Each runs outside this process, so none can hang or crash a decision."""

import asyncio
import logging
import math
import sys
from collections.abc import Iterable, Mapping

import aiohttp
import msgspec

from kubeplace.api.names import Json
from kubeplace.api.policy_kinds import Plugin
from kubeplace.cluster.fetching import MAX_REPLY, fetch
from kubeplace.extender.metrics import Metrics

log = logging.getLogger(__name__)

# kube-scheduler decides on one pod at a time, so a broken plugin must not cost each its time-out.
REST_SECONDS = 10.0
_START_SECONDS = 10.0
_MAX_REASON = 200

Answer = Mapping[str, str | float]


class _Reply(msgspec.Struct, forbid_unknown_fields=True):
    refused: dict[str, str] | None = None
    values: dict[str, float] | None = None
    error: str | None = None


class _Worker:
    """A process that serves one entry point, a line of JSON at a time."""

    def __init__(self, entry_point: str) -> None:
        self._entry_point, self._turn = entry_point, asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None

    async def ask(self, question: bytes, seconds: float) -> bytes:
        async with self._turn:
            try:
                if self._process is None:
                    command = sys.executable, "-P", "-m", "kubeplace.extender.plugin_host", self._entry_point
                    pipe = asyncio.subprocess.PIPE
                    self._process = await asyncio.create_subprocess_exec(
                        *command, stdin=pipe, stdout=pipe, limit=MAX_REPLY
                    )
                    if (greeting := await self._exchange(b"", _START_SECONDS)).strip():
                        raise OSError(msgspec.json.decode(greeting)["error"])
                return await self._exchange(question + b"\n", seconds)
            except BaseException:
                self.stop()
                raise

    async def _exchange(self, line: bytes, seconds: float) -> bytes:
        assert self._process
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(line)
        if not (reply := await asyncio.wait_for(self._process.stdout.readline(), seconds)):
            raise OSError("its process ended")
        return reply

    def stop(self) -> None:
        if self._process and self._process.returncode is None:
            self._process.kill()
        self._process = None


class Plugins:
    def __init__(self, session: aiohttp.ClientSession, metrics: Metrics) -> None:
        self._session, self._metrics = session, metrics
        self._workers: dict[str, _Worker] = {}
        # By plugin: until when it is left alone, and why.
        self._resting: dict[str, tuple[float, str]] = {}

    async def ask(
        self, plugins: Mapping[str, tuple[str, Plugin]], pod: object, nodes: list[Json]
    ) -> dict[str, Answer]:
        """All at once, so a decision waits for the slowest at most."""
        answers = await asyncio.gather(*(self._answer(name, *plugins[name], pod, nodes) for name in plugins))
        return dict(zip(plugins, answers, strict=True))

    def keep_only(self, plugins: Iterable[Plugin]) -> None:
        for entry_point in self._workers.keys() - {plugin.entry_point for plugin in plugins}:
            self._workers.pop(entry_point).stop()

    async def _answer(self, name: str, role: str, plugin: Plugin, pod: object, nodes: list[Json]) -> Answer:
        now, key = asyncio.get_running_loop().time(), plugin.model_dump_json()
        self._resting = {other: rest for other, rest in self._resting.items() if rest[0] > now}
        if key in self._resting:
            failure = self._resting[key][1]
        else:
            question = msgspec.json.encode({"pod": pod, "nodes": nodes, "args": plugin.args})
            try:
                return _read(await self._call(plugin, question), role, {node["name"] for node in nodes})
            except (TimeoutError, aiohttp.ClientError, OSError) as error:
                timed_out = isinstance(error, TimeoutError)
                failure = f"no answer within {plugin.timeout_seconds:g} s" if timed_out else str(error)
                self._resting[key] = asyncio.get_running_loop().time() + REST_SECONDS, failure
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                # It answered, so this may be about the one pod.
                failure = str(error)
            log.warning("plugin %s failed: %s", name, failure)
        self._metrics.plugin_failures.labels(role).inc()
        if (plugin.on_failure or ("Refuse" if role == "filter" else "Ignore")) == "Ignore":
            return {}
        return dict.fromkeys((node["name"] for node in nodes), _line(f"failed: {failure}"))

    async def _call(self, plugin: Plugin, question: bytes) -> bytes:
        if plugin.entry_point:
            worker = self._workers.setdefault(plugin.entry_point, _Worker(plugin.entry_point))
            return await worker.ask(question, plugin.timeout_seconds)
        headers = {"Content-Type": "application/json"}
        return await fetch(
            self._session, plugin.url or "", plugin.timeout_seconds, data=question, headers=headers
        )


def _read(body: bytes, role: str, nodes: set[str]) -> Answer:
    reply = msgspec.json.decode(body, type=_Reply)
    if reply.error is not None:
        raise ValueError(reply.error)
    answer: Answer | None = reply.refused if role == "filter" else reply.values
    if answer is None:
        raise ValueError(f"its answer has no {'refused' if role == 'filter' else 'values'}")
    if strangers := answer.keys() - nodes:
        raise ValueError(f"its answer names {min(strangers)}, which was not offered")
    if any(not isinstance(value, str) and not math.fabs(value) < 1e100 for value in answer.values()):
        raise ValueError("its answer has a value beyond 1e100")
    return {node: _line(value) if isinstance(value, str) else value for node, value in answer.items()}


def _line(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text[:_MAX_REASON]) or "refused"
