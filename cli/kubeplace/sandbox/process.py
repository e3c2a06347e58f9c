"""One component's process: started, watched, restarted and stopped."""

import asyncio
import ctypes
import os
import signal
import ssl
import subprocess
import sys
from contextlib import suppress

import aiohttp

from kubeplace.placement.errors import InputError
from kubeplace.sandbox.components import Component
from kubeplace.sandbox.files import Folder

_START_SECONDS = 180
_STOP_SECONDS = 2
_PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class Process:
    def __init__(self, component: Component, folder: Folder) -> None:
        self._component, self._folder = component, folder
        self._child = self._spawn()

    def _spawn(self) -> subprocess.Popen[bytes]:
        name = self._component.name
        # A proxy in the environment must not come between processes on loopback.
        environment = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        with self._folder.log(name).open("ab") as log:
            child = subprocess.Popen(
                self._component.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment | {"ETCD_UNSUPPORTED_ARCH": "arm64"},
                preexec_fn=_die_with_parent,
            )
        self._folder.private(f"{name}.pid").write_text(str(child.pid))
        return child

    async def healthy(self, session: aiohttp.ClientSession, tls: ssl.SSLContext) -> None:
        deadline = asyncio.get_running_loop().time() + _START_SECONDS
        while self._child.poll() is None and asyncio.get_running_loop().time() < deadline:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with session.get(self._component.health, ssl=tls) as response:
                    if response.ok:
                        return
            await asyncio.sleep(0.1)
        log = self._folder.log(self._component.name)
        last = (log.read_text(errors="replace").strip().splitlines() or [""])[-1]
        what = "ended" if self._child.poll() is not None else f"was not ready in {_START_SECONDS} seconds"
        raise InputError(f"{self._component.name} {what}. The end of {log}: {last[-300:]}")

    def revive(self) -> None:
        """As a kubelet would."""
        if self._child.poll() is not None:
            self._child = self._spawn()

    def terminate(self) -> None:
        self._child.terminate()

    def reap(self) -> None:
        try:
            self._child.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()
        self._folder.private(f"{self._component.name}.pid").unlink(missing_ok=True)


class Stages:
    """Processes that start in stages, each when the one before is healthy, and stop in reverse."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._stages: list[list[Process]] = []

    async def start(self, *components: Component) -> None:
        stage: list[Process] = []
        self._stages.append(stage)
        for component in components:
            stage.append(Process(component, self._folder))
        tls = ssl.create_default_context(cafile=self._folder.private("ca.crt"))
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5)) as session:
            for process in stage:
                await process.healthy(session, tls)

    def revive(self) -> None:
        for stage in self._stages:
            for process in stage:
                process.revive()

    def stop(self) -> None:
        for stage in reversed(self._stages):
            for process in stage:
                process.terminate()
            for process in stage:
                process.reap()
