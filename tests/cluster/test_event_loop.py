"""What the commands' event loop says of errors that nobody awaits."""

import asyncio
import socket

import pytest

from tests.cluster.mocks import on_uvloop


@on_uvloop
async def test_only_a_write_to_an_abandoned_connection_goes_unreported(caplog):
    loop, (ours, theirs) = asyncio.get_running_loop(), socket.socketpair()
    with theirs:
        _, writer = await asyncio.open_connection(sock=ours)
        writer.close()
        await writer.wait_closed()
    with pytest.raises(RuntimeError) as late:
        writer.write(b"the end of a handshake")
    for context in (
        {"message": "abandoned", "exception": late.value, "transport": writer.transport},
        {"message": "a task's own write", "exception": late.value},
        {"message": "another fault", "exception": RuntimeError("broken"), "transport": writer.transport},
    ):
        loop.call_exception_handler(context)
    assert [message.splitlines()[0] for message in caplog.messages] == ["a task's own write", "another fault"]
