"""The values that several sources spell in their own ways."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from kubeplace.api.reports import MAX_CARDS
from kubeplace.placement.errors import InputError

MIB = 2**20

_PCI_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_ANSI = re.compile(r"\x1b\[[0-9;]*m")


def pci_address(text: object) -> str | None:
    """Return the address as sysfs writes it, in lower case with a domain of four digits, or None."""
    match = _PCI_ADDRESS.fullmatch(str(text).strip().lower())
    return f"{int(match[1], 16):04x}:{match[2]}" if match else None


def number(text: object) -> int | None:
    """Return a whole number, or None for a word such as N/A and for the -1 of sysfs."""
    return int(str(text)) if re.fullmatch(r"[0-9]{1,18}", str(text)) else None


def terminal_lines(text: str) -> list[str]:
    return [line.strip() for line in _ANSI.sub("", text).splitlines() if line.strip()]


def bounded(count: int) -> int:
    if count > MAX_CARDS:
        raise InputError(f"{count} cards are more than the limit of {MAX_CARDS} on one node")
    return count


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Name the source in an InputError, and turn a model's ValidationError into one."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        where = [".".join(map(str, first["loc"]))] if first["loc"] else []
        raise InputError(": ".join([source, *where, first["msg"]])) from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
