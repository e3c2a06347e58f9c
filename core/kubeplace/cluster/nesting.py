"""Decodes the API server's JSON however deeply a tenant has nested a part of it.

The API server stores 10,000 levels in a pod's managedFields or a claim's parameters, and Python decodes far
fewer. We read nothing that deep, so it is cut off.
"""

import re
from collections.abc import Callable
from typing import TypeVar

from msgspec import Raw

MAX_DEPTH = 200

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')

_Value = TypeVar("_Value")


def within_depth(read: Callable[[Raw], _Value], data: bytes | Raw) -> _Value:
    """Return what `read` makes of the JSON, if need be with null for all that is nested too deeply."""
    try:
        return read(Raw(data))
    except RecursionError:
        return read(Raw(_cut(bytes(data))))


def _cut(data: bytes) -> bytes:
    kept, start, depth = list[bytes](), 0, 0
    for token in _TOKEN.finditer(data):
        if token[1]:
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept += data[start : token.start()], b"null"
        elif token[2]:
            depth -= 1
            if depth == MAX_DEPTH:
                start = token.end()
    # Text that ends at such a depth is no JSON, and stays none.
    return b"".join(kept if depth > MAX_DEPTH else (*kept, data[start:]))
