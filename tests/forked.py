"""Starts kubeplace's programs as forks of a process that has their imports, which are most of their time.

Within `forking()`, `sys.executable` is tests/launcher.py, also for the programs themselves. So the sandbox's
servers and the operator's planner are forks too. A fork is killed when its launcher is.
"""

import atexit
import gc
import importlib
import json
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from unittest.mock import patch

_PRELOADED = (
    "cli.main",
    "cli.explaining",
    "advisor.examination",
    "advisor.page",
    "advisor.usage",
    "agent.main",
    "agent.probe",
    "cluster.auditing",
    "console.server",
    "extender.server",
    "operator.main",
    "rest.server",
    "sandbox.supervisor",
    "simulator.simulate",
)
# Variables that begin so are read when a process starts. One that has other values gets a real interpreter.
_READ_AT_START = "PYTHON", "LD_", "LC_", "LANG", "TZ", "SSL_"


@contextmanager
def forking():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as name, socket.socket(socket.AF_UNIX) as listener:
        address, python = Path(name, "socket"), Path(name, "python")
        listener.bind(str(address))
        listener.listen()
        launcher = sys.executable, "-IS", Path(__file__).with_name("launcher.py"), address
        python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, launcher))} "$@"\n')
        python.chmod(0o700)
        command = [sys.executable, "-P", __file__, python, str(listener.fileno())]
        options = {"stdin": subprocess.PIPE, "pass_fds": [listener.fileno()], "start_new_session": True}
        with subprocess.Popen(command, **options), patch.object(sys, "executable", str(python)):
            # If the server fails, launchers must be refused, and not wait for it.
            listener.close()
            yield


def real_pid(pid):
    """Return the id of the process that does the work of this one. A launcher cannot pass SIGSTOP on."""
    noted = Path(sys.executable).with_name(f"{pid}.pid")
    return int(noted.read_text()) if noted.exists() else pid


@cache
def _preload():
    for name in _PRELOADED:
        importlib.import_module(f"kubeplace.{name}")
    models = [sys.modules["kubeplace.api.schema"].Model]
    for model in models:
        model.model_rebuild()
        models += model.__subclasses__()
    gc.freeze()


def _accept(listener):
    """Return in a new process for each launcher, with its connection. The server ends with its input."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        _preload()
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def _attend(connection, reader, child, noted):
    """Pass the launcher's signals on to the child, and the child's end on to the launcher."""

    def pass_signals():
        with suppress(OSError):
            while number := reader.read(1):
                os.kill(child, number[0])
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)

    noted.write_text(str(child))
    threading.Thread(target=pass_signals, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    noted.unlink(missing_ok=True)
    connection.sendall(str(status).encode())


def _at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


def _serve(python, listener):
    connection = _accept(socket.socket(fileno=int(listener)))
    streams, reader = socket.recv_fds(connection, 1, 3)[1], connection.makefile("rb")
    line = reader.readline()
    if not line:
        os._exit(0)
    launcher, module, arguments, environment, directory = json.loads(line)
    if _at_start(environment) != _at_start(os.environ):
        connection.sendall(b"null")
        os._exit(0)
    child = os.fork()
    if child:
        with suppress(OSError):
            _attend(connection, reader, child, Path(python).with_name(f"{launcher}.pid"))
        os._exit(0)
    reader.close()
    connection.close()
    _take_streams(streams)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.executable, sys.argv = python, [module, *arguments]
    _run(sys.modules[module].main)


def _run(main):
    """End as Python would, but without taking the modules apart, which would copy all of their memory."""
    status = 0
    try:
        main()
    except SystemExit as end:
        status = end.code or 0
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


def _take_streams(streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115


if __name__ == "__main__":
    _serve(*sys.argv[1:])
