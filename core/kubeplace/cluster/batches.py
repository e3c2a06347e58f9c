"""Makes many calls to the API server, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

_AT_ONCE = 16

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


async def for_each(items: Sequence[_Item], call: Callable[[_Item], Awaitable[_Result]]) -> list[_Result]:
    """Return the results in order. After an error no more calls begin, and those under way end first."""
    results = []
    for start in range(0, len(items), _AT_ONCE):
        calls = map(call, items[start : start + _AT_ONCE])
        for result in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            results.append(result)
    return results
