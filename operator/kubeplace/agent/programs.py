"""Running another program for a limited time."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import suppress


class ProgramError(Exception):
    """It did not start, did not end in time, or failed."""


async def output_of(command: Sequence[str], seconds: float) -> bytes:
    try:
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise ProgramError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        output, errors = await asyncio.wait_for(process.communicate(), seconds)
    except TimeoutError:
        raise ProgramError(f"no result within {seconds:g} seconds") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        last = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise ProgramError(f"exit status {process.returncode}: {last[-300:]}")
    return output
