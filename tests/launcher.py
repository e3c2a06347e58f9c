"""Stands in for `python`, and has the server of tests/forked.py run kubeplace's programs.

Its arguments are the server's socket, and then Python's. It passes on its streams, environment and signals,
and ends as the program does. For anything else it becomes a real interpreter.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress

_PROGRAMS = "kubeplace.cli.main", "kubeplace.sandbox.supervisor", "kubeplace.agent.probe"
# These keep real interpreters, so that some tests start every server as a user does.
_UNFORKED = ["sandbox"], ["demo"]


def run_forked(address, module, arguments):
    """Return the program's exit status, or None if the server declines."""
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], [0, 1, 2])
        request = [os.getpid(), module, arguments, dict(os.environ), os.getcwd()]  # noqa: PTH109
        server.sendall(json.dumps(request).encode() + b"\n")

        def pass_on(number, _):
            with suppress(BrokenPipeError):
                server.send(bytes([number]))

        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, pass_on)
        return json.loads(server.recv(64))


def main(address, *given):
    status = None
    if given[:2] == ("-P", "-m") and given[2] in _PROGRAMS and list(given[3:4]) not in _UNFORKED:
        status = run_forked(address, given[2], given[3:])
    if status is None:
        os.execv(sys.executable, [sys.executable, *given])
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
