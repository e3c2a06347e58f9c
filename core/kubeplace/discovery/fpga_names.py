"""Builds and parses the resource names of FPGA plugins, which hold a board's shell and function."""

import base64
import re
from typing import NamedTuple

_INTEL = "fpga.intel.com/"
_ID = re.compile(r"[0-9a-f]{32}")


class Board(NamedTuple):
    vendor: str
    shell: str | None = None
    function: str | None = None


def identifier(text: str) -> str | None:
    """Return a UUID's 32 hex digits, or None for the zeros or word that a driver prints for none loaded."""
    digits = text.replace("-", "").lower()
    return digits if _ID.fullmatch(digits) and digits.strip("0") else None


def intel_resources(interface: str | None, functions: list[str]) -> list[str]:
    found = [f"region-{interface}"] if interface else []
    for function in functions:
        if interface:
            both = base64.urlsafe_b64encode(bytes.fromhex(interface + function)).decode().rstrip("=")
            found.append(f"af-{interface[:3]}.{function[:3]}.{both}")
        found.append(f"af-{function}")
    return [_INTEL + name for name in found]


def xilinx_resources(shell: str, timestamp: str) -> list[str]:
    return [f"amd.com/{shell}-{timestamp}", f"xilinx.com/fpga-{shell}-{timestamp}"]


def board_of(resource: str) -> Board:
    """Return what a resource name says of its board. Of an administrator's alias, only the vendor is sure."""
    name = resource.partition("/")[2]
    if not resource.startswith(_INTEL):
        return Board("xilinx", re.sub(r"-\d+$", "", name.removeprefix("fpga-")) or None)
    match = re.fullmatch(r"af-[0-9a-f]{3}\.[0-9a-f]{3}\.([A-Za-z0-9_-]{43})", name)
    if match:
        both = base64.urlsafe_b64decode(match[1] + "=").hex()
        return Board("intel", both[:32], both[32:])
    mode, _, value = name.partition("-")
    if mode == "region":
        return Board("intel", shell=identifier(value))
    return Board("intel", function=identifier(value) if mode == "af" else None)
