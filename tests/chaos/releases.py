"""A source tree's chart and servers on a bare sandbox. Helm installs the chart, and we run its commands."""

import asyncio
import io
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import aiohttp
import yaml

from kubeplace.cluster.client import path
from kubeplace.sandbox.chart import NAMESPACE, RELEASE
from kubeplace.sandbox.components import Component, local_config, reserved_port
from kubeplace.sandbox.process import Process

CHECKOUT = Path(__file__).parents[2]
ROOTS = "core", "extender", "operator", "cli"
# The kubeplace command, which says at its end where each of its modules came from.
TELLING = """
import sys
from kubeplace.cli.main import main
try:
    main()
finally:
    files = [module.__file__ for name, module in list(sys.modules.items()) if name.startswith("kubeplace.")]
    print("\\nloaded:", *files, sep="\\t", flush=True)
"""


def tree_of(commit, folder):
    """Unpacks the commit's sources and chart into the folder. Returns None if the history lacks it."""
    git = ["git", "-C", CHECKOUT]
    if subprocess.run([*git, "cat-file", "-e", f"{commit}^{{commit}}"], capture_output=True).returncode:
        return None
    archive = subprocess.check_output([*git, "archive", commit, *ROOTS, "charts"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


async def helm(folder, *arguments):
    flags = f"--kubeconfig={folder.kubeconfig}", f"--namespace={NAMESPACE}"
    done = await asyncio.to_thread(
        subprocess.run, [folder.helm, *arguments, *flags], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


async def installed_commands(client):
    """Returns the servers' arguments by name, and kube-scheduler's configuration, as the chart has them."""
    arguments = {}
    for server in ("extender", "operator"):
        deployment = await client.get(path("deployments", f"{RELEASE}-{server}", NAMESPACE))
        given = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        arguments[server] = [argument.replace("$(POD_IP)", "127.0.0.1") for argument in given]
    config = await client.get(path("configmaps", f"{RELEASE}-scheduler", NAMESPACE))
    return arguments, yaml.safe_load(config["data"]["config.yaml"])


class Servers:
    """One tree's extender, kube-scheduler and operator, under the chart's accounts.

    The operator waits for its Lease. The scheduler does not, so two of them race for every pod.
    """

    def __init__(self, folder, name, tree, commands):
        self._folder, self.name, self._tree = folder, name, tree
        (arguments, config), port = commands, reserved_port()
        arguments = arguments | {"extender": [*arguments["extender"], f"--port={port}"]}
        self._monitors = {server: reserved_port() for server in arguments}
        self._processes = []
        roots = ":".join(str(tree / root) for root in ROOTS)
        for server, given in arguments.items():
            kubeconfig = folder.private(f"{server}.kubeconfig")
            flags = f"--kubeconfig={kubeconfig}", f"--monitor-port={self._monitors[server]}"
            python = "env", f"PYTHONPATH={roots}", sys.executable, "-P", "-c", TELLING
            self._start(server, [*python, *given, *flags])
        kubeconfig = folder.private("kubeplace-scheduler.kubeconfig")
        self._config = local_config(config, f"http://127.0.0.1:{port}", kubeconfig)

    def _start(self, server, command):
        self._processes.append(Process(Component(f"{server}-{self.name}", command, ""), self._folder))

    def start_scheduler(self):
        file = self._folder.private(f"scheduler-{self.name}.yaml")
        file.write_text(yaml.safe_dump(self._config))
        program = self._folder.kubectl.resolve().with_name("kube-scheduler")
        self._start("scheduler", [str(program), f"--config={file}", "--secure-port=0"])

    async def _get(self, server, page):
        url = f"http://127.0.0.1:{self._monitors[server]}/{page}"
        try:
            async with aiohttp.ClientSession() as session, session.get(url) as response:
                return await response.text() if response.ok else None
        except aiohttp.ClientError:
            return None

    async def are_ready(self):
        return None not in [await self._get(server, "readyz") for server in self._monitors]

    async def have_bound(self):
        page = await self._get("extender", "metrics") or ""
        return re.search(r'^kubeplace_binds_total\{result="bound"\} [1-9]', page, re.MULTILINE)

    async def have_swept(self):
        """Returns whether the operator holds the Lease, and has looked at everything that is stored."""
        page = await self._get("operator", "metrics") or ""
        return re.search(r"^kubeplace_sweeps_total [1-9]", page, re.MULTILINE)

    def log(self, server):
        return self._folder.log(f"{server}-{self.name}").read_text()

    def terminate(self):
        for process in self._processes:
            process.terminate()

    def have_ended(self):
        return all("\nloaded:" in self.log(server) for server in self._monitors)

    def reap(self):
        for process in self._processes:
            process.reap()

    def check_logs(self):
        for server in self._monitors:
            log, _, loaded = self.log(server).partition("\nloaded:\t")
            files = [Path(file) for file in loaded.partition("\n")[0].split("\t")]
            assert any(file.parent.name == server for file in files), log
            assert [file for file in files if not file.is_relative_to(self._tree)] == []
            for words in ("Traceback", "cannot read"):
                assert words not in self.log(server), f"{server}-{self.name}: {log}"
