"""A server of kubeplace's in a process of its own, and what a process costs. Linux only."""

import os
import re
import subprocess
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TextIO

import msgspec
import psutil

from benchmarks.harness import KUBEPLACE, wait_for
from kubeplace.sandbox.components import reserved_port

QUIET_SECONDS = 3


class Server(NamedTuple):
    pid: int
    url: str
    # What it prints.
    output: TextIO


@contextmanager
def serving(name, kubeconfig, *flags):
    """The extender, the operator or the console, once it is ready."""
    port = reserved_port()
    listening = f"--port={port}" if name == "extender" else f"--monitor-port={port}"
    command = [*KUBEPLACE, name, f"--kubeconfig={kubeconfig}", listening, *flags]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        server = Server(process.pid, f"http://127.0.0.1:{port}", process.stdout)

        def ready():
            assert process.poll() is None, f"the {name} ended"
            with suppress(OSError):
                return fetch(f"{server.url}/readyz")

        try:
            assert wait_for(ready, 1800, 0.05), f"the {name} did not get ready"
            yield server
        except Exception as error:
            log.seek(0)
            error.add_note(f"The end of the {name}'s log:\n{log.read()[-3000:]}")
            raise
        finally:
            for member in _family(process.pid) if process.poll() is None else ():
                with suppress(psutil.NoSuchProcess):
                    member.kill()


def fetch(url, method="GET"):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, method=method)) as response:
        return response.read().decode()


async def ask(session, verb, body):
    """One of kube-scheduler's calls, on a session whose base is an extender."""
    async with session.post(f"/{verb}", data=msgspec.json.encode(body), raise_for_status=True) as response:
        return msgspec.json.decode(await response.read())


def sweeps(operator_url):
    """How many the operator has finished."""
    found = re.search(r"^kubeplace_sweeps_total (\S+)", fetch(f"{operator_url}/metrics"), re.MULTILINE)
    return float(found[1]) if found else 0


def _stat(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_seconds(pid):
    return sum(map(int, _stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def age_seconds(pid):
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(_stat(pid)[19]) / os.sysconf("SC_CLK_TCK")


def children(pid):
    return sorted(child.pid for child in psutil.Process(pid).children())


def _family(pid):
    return {psutil.Process(pid), *psutil.Process(pid).children(recursive=True)}


def _sum_over_family(pid, figure):
    """Counts again if a member came or went meanwhile, since its part has then moved to another."""
    while True:
        members = _family(pid)
        with suppress(psutil.NoSuchProcess):
            total = sum(map(figure, members))
            if members == _family(pid):
                return total


def family_cpu_seconds(pid):
    """With that of all its descendants. One that has ended counts only if its parent has waited for it."""
    return _sum_over_family(pid, lambda member: sum(member.cpu_times()[:4]))


def family_megabytes(pid):
    """The sum of the PSS of the process and its descendants, in which a shared page counts once."""
    return _sum_over_family(pid, lambda member: member.memory_full_info().pss) / 1e6


def own_megabytes(pid):
    """Leaves out the pages of files, since the kernel drops those at will, which would hide growth."""
    memory = psutil.Process(pid).memory_info()
    return (memory.rss - memory.shared) / 1e6


def wait_until_quiet(pid):
    """Returns since when, by the monotonic clock, the process has been idle."""

    def quiet():
        before = cpu_seconds(pid)
        time.sleep(QUIET_SECONDS)
        return cpu_seconds(pid) - before < 0.035

    assert wait_for(quiet, 900, 0), f"process {pid} stays busy"
    return time.monotonic() - QUIET_SECONDS
