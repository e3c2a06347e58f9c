"""The event loop on which commands and servers talk to the API server."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

from kubeplace.cluster.heap import keep_trimming

_Result = TypeVar("_Result")


def run(main: Coroutine[object, object, _Result]) -> _Result:
    """Return its result, and keep the heap small for as long as it runs."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        loop = runner.get_loop()
        loop.set_exception_handler(_report)
        trimming = loop.create_task(keep_trimming())
        try:
            return runner.run(main)
        finally:
            trimming.cancel()


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log an error that nobody awaits, unless it only says that an abandoned connection is closed.

    If a call is cancelled just as its TLS handshake ends, uvloop closes the socket and then writes to it.
    """
    is_of_a_connection = "transport" in context
    if not (is_of_a_connection and str(context.get("exception")).endswith("the handler is closed")):
        loop.default_exception_handler(context)
