"""The process that owns a sandbox: `python -m kubeplace.sandbox.supervisor FOLDER PROGRAMS GATES [bare]`.

It answers one line on standard output: `ready`, or what went wrong. It stops at SIGTERM, and when its
standard input ends without having said `stay`.
"""

import asyncio
import json
import logging
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from kubeplace.cluster.client import Client, ClusterError
from kubeplace.placement.errors import InputError
from kubeplace.sandbox.aggregation import register, withdraw
from kubeplace.sandbox.chart import install, render
from kubeplace.sandbox.components import Components
from kubeplace.sandbox.control import BARE, READY, STAY
from kubeplace.sandbox.credentials import write_credentials
from kubeplace.sandbox.files import Folder
from kubeplace.sandbox.gates import NO_GATES, Gates, parse_gates
from kubeplace.sandbox.kubelets import Kubelets
from kubeplace.sandbox.process import Stages


class Supervisor:
    def __init__(self, folder: Folder, programs: Path, feature_gates: Gates = NO_GATES) -> None:
        self._folder, self._components = folder, Components(folder, programs, feature_gates)
        self._helm = programs / "helm"
        self._stages = Stages(folder)

    async def run(self, *, bare: bool) -> None:
        parts, folder = self._components, self._folder
        token = write_credentials(folder, parts.url("api", "https"))
        await self._stages.start(parts.etcd())
        await self._stages.start(parts.api_server(real_pods=bare))
        stock = parts.controller_manager(), parts.default_scheduler()
        if bare:
            await self._stages.start(*stock)
            await self._keep_alive()
            return
        chart = render(self._helm)
        async with Client(folder.kubeconfig) as client:
            await withdraw(client, chart.api_service)
            await install(client, chart)
            await self._stages.start(
                parts.extender(),
                parts.operator(),
                parts.rest(),
                parts.console(),
                *stock,
                parts.scheduler(chart.scheduler_config),
            )
            authority = folder.private("ca.crt").read_bytes()
            await register(client, chart.api_service, parts.port("visibility"), authority)
            urls = {name: parts.url(name) for name in ("extender", "operator", "rest", "console")}
            folder.endpoints.touch(mode=0o600)
            folder.endpoints.write_text(json.dumps(urls | {"token": token}) + "\n")
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(Kubelets(client).run())
                await self._keep_alive()

    async def _keep_alive(self) -> None:
        _answer(READY)
        while True:
            await asyncio.sleep(0.5)
            self._stages.revive()

    def stop(self) -> None:
        self._folder.endpoints.unlink(missing_ok=True)
        self._stages.stop()


def _answer(line: str) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{line}\n".encode())


async def _supervise(folder: Folder, programs: Path) -> None:
    loop, supervisor = asyncio.get_running_loop(), Supervisor(folder, programs, parse_gates(sys.argv[3]))
    task = asyncio.create_task(supervisor.run(bare=BARE in sys.argv[4:]))

    def starter_spoke() -> None:
        loop.remove_reader(sys.stdin.fileno())
        if os.read(sys.stdin.fileno(), 64).decode().strip() != STAY:
            task.cancel()

    loop.add_reader(sys.stdin.fileno(), starter_spoke)
    for stop_signal in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(stop_signal, task.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await task
    except (InputError, ClusterError, OSError) as error:
        _answer(" ".join(str(error).split()))
    finally:
        supervisor.stop()


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    folder = Folder(Path(sys.argv[1]))
    lock = folder.try_lock()
    if lock is None:
        _answer(f"a sandbox is already running in {folder.path}")
        return
    lock.truncate(0)
    lock.write(str(os.getpid()))
    lock.flush()
    asyncio.run(_supervise(folder, Path(sys.argv[2])))
    # The lock goes with the process, so whoever gets it next knows that nothing is left.
    os._exit(0)


if __name__ == "__main__":
    main()
