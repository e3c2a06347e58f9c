"""Gives the heap's free pages back to the system.

As pods come and go, the heap grows although what it holds does not: it fills with holes, and each read from a
TLS connection wants 256 KiB in one piece. By itself, glibc returns only what is free at the heap's end.
"""

import asyncio
import ctypes

_SECONDS_BETWEEN_TRIMS = 60


async def keep_trimming() -> None:
    # Only glibc has it.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.sleep(_SECONDS_BETWEEN_TRIMS)
        trim(ctypes.c_size_t(0))
