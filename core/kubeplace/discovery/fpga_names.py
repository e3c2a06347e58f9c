"""FPGA plugins put a board's shell and function into its resource name. This goes both ways."""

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
    """Without dashes. A driver prints zeros or a word while nothing is loaded."""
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
    """A name that an administrator has made up says no more than the vendor."""
    name = resource.partition("/")[2]
    if not resource.startswith(_INTEL):
        return Board("xilinx", re.sub(r"-\d+$", "", name.removeprefix("fpga-")) or None)
    if match := re.fullmatch(r"af-[0-9a-f]{3}\.[0-9a-f]{3}\.([A-Za-z0-9_-]{43})", name):
        both = base64.urlsafe_b64decode(match[1] + "=").hex()
        return Board("intel", both[:32], both[32:])
    mode, _, value = name.partition("-")
    if mode == "region":
        return Board("intel", shell=identifier(value))
    return Board("intel", function=identifier(value) if mode == "af" else None)
