"""A process that has loaded the cluster as it was at one moment, and forks to answer each question.

A fork costs milliseconds. It may change the snapshot as it likes, and is killed if it takes too much time or
memory, at no cost to any other question.
"""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import msgspec

from kubeplace.advisor.questions import Advisor
from kubeplace.cluster.client import ClusterError
from kubeplace.cluster.visibility import Question
from kubeplace.console.forking import run_to_the_end
from kubeplace.placement.errors import InputError

log = logging.getLogger(__name__)

# The API server gives an aggregated API a minute.
ANSWER_SECONDS = 40
# A question may take as much memory again as the snapshot has, and at least this much.
_LEAST_BYTES = 512 * 2**20
# The server holds and renders an answer, and aliases let a small manifest stand for an enormous one.
_TENANT_BYTES, _TENANT_BYTES_FOR_MANIFESTS = 32 * 2**20, 2 * 2**20
_LONGEST_REFUSAL = 2000
# The first byte of a reply.
_ANSWERED, _REFUSED, _FAILED = b"A", b"R", b"F"

_decode = msgspec.json.Decoder(tuple[Question, bool]).decode


class Reading:
    """`load` runs in the new process, which has a copy of all that this one has now."""

    def __init__(self, load: Callable[[], Advisor]) -> None:
        # Each question's socket is passed through this one. Either side learns by it that the other has gone.
        self._line, theirs = socket.socketpair()
        with theirs:
            self._pid = os.fork()
            if not self._pid:
                run_to_the_end(lambda: _serve(theirs, load))
        self._line.setblocking(False)
        self._is_loaded = False

    async def wait_loaded(self) -> bool:
        """Return whether the process has lived to load the snapshot."""
        self._is_loaded = bool(await asyncio.get_running_loop().sock_recv(self._line, 1))
        return self._is_loaded

    @property
    def has_died(self) -> bool:
        try:
            return not self._line.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    async def ask(self, question: Question, *, is_tenant: bool) -> bytes:
        """Return the answer as JSON. Raises InputError, or ClusterError with the status to reply with."""
        ours, theirs = socket.socketpair()
        reply = b""
        with ours, suppress(OSError):
            with theirs:
                socket.send_fds(self._line, [b"?"], [theirs.fileno()])
            loop = asyncio.get_running_loop()
            ours.setblocking(False)
            await loop.sock_sendall(ours, msgspec.json.encode((question, is_tenant)))
            ours.shutdown(socket.SHUT_WR)
            chunks = []
            while chunk := await loop.sock_recv(ours, 2**20):
                chunks.append(chunk)
            reply = b"".join(chunks)
        if reply.startswith(_ANSWERED):
            return reply[1:]
        if reply.startswith(_REFUSED):
            raise InputError(reply[1:].decode())
        if reply.startswith(_FAILED):
            raise ClusterError(
                HTTPStatus.INTERNAL_SERVER_ERROR, "the answer failed; the server's log says why"
            )
        if self.has_died:
            raise ClusterError(
                HTTPStatus.SERVICE_UNAVAILABLE, "the reading of the cluster has died; try again"
            )
        raise ClusterError(
            HTTPStatus.GATEWAY_TIMEOUT,
            f"the answer was given up: it may take {ANSWER_SECONDS} seconds at most",
        )

    async def close(self) -> None:
        """End the process, once it has answered what it was asked."""
        if not self._is_loaded:
            os.kill(self._pid, signal.SIGKILL)
        with self._line, suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
            while await asyncio.get_running_loop().sock_recv(self._line, 1):
                pass
        # It has closed its files, so it is past the slow part of its end.
        os.waitpid(self._pid, 0)  # noqa: ASYNC222


def _serve(line: socket.socket, load: Callable[[], Advisor]) -> None:
    # To collect the parent's objects would copy its pages, and close what its garbage takes for its files.
    gc.disable()
    gc.freeze()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # If this signal were ignored, the forks' CPU time would be counted for no process.
    signal.signal(signal.SIGCHLD, lambda *_: _reap(os.WNOHANG))
    # The server's connections must end when the server closes them.
    os.closerange(3, line.fileno())
    os.closerange(line.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    advisor = load()
    gc.freeze()
    line.sendall(b"!")
    while handles := socket.recv_fds(line, 1, 1)[1]:
        with socket.socket(fileno=handles[0]) as asker:
            if not os.fork():
                line.close()
                run_to_the_end(lambda: _answer(asker, advisor))
    _reap()


def _reap(options: int = 0) -> None:
    """Wait for all forks to end, or with WNOHANG only clear away those that have."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def _answer(asker: socket.socket, advisor: Advisor) -> None:
    gc.enable()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(ANSWER_SECONDS)
    _limit_memory()
    question, is_tenant = _decode(asker.makefile("rb").read())
    try:
        reply = _ANSWERED + msgspec.json.encode(advisor.answer(question, is_tenant=is_tenant))
        most = _TENANT_BYTES_FOR_MANIFESTS if question.manifests else _TENANT_BYTES
        if is_tenant and len(reply) > most:
            raise InputError(f"the answer is above the limit of {most >> 20} MiB")
    except InputError as error:
        reply = _REFUSED + str(error)[:_LONGEST_REFUSAL].encode(errors="backslashreplace")
    except TimeoutError:
        reply = b""
    except MemoryError:
        reply = _REFUSED + b"the answer needs more memory than one question may take"
    except Exception:
        log.exception("cannot answer for %s in the namespace %r", question.resource, question.namespace)
        reply = _FAILED
    # Half a reply would pass for a whole one.
    signal.alarm(0)
    asker.sendall(reply)


def _limit_memory() -> None:
    if sys.platform == "linux":
        held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (held + max(held, _LEAST_BYTES),) * 2)
