"""Reads FPGAs from the host report of `xbutil examine --format JSON`."""

import msgspec

from kubeplace.api.reports import Card
from kubeplace.discovery.values import bounded, pci_address, reading
from kubeplace.placement.errors import InputError, quote


class _Device(msgspec.Struct):
    bdf: str
    vbnv: str = ""
    is_ready: str | bool = False


class _Host(msgspec.Struct):
    # XRT writes an empty list as an empty string.
    devices: list[_Device] | str = ""


class _System(msgspec.Struct):
    host: _Host


class _Report(msgspec.Struct):
    system: _System


def read_xbutil(text: str) -> list[Card]:
    """Return the boards without resource names, since the report lacks the shell's timestamp."""
    with reading("xbutil examine"):
        try:
            devices = msgspec.json.decode(text, type=_Report).system.host.devices
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(str(error)) from None
        if isinstance(devices, str) or not bounded(len(devices)):
            raise InputError("it lists no device")
        return [_card(index, device) for index, device in enumerate(devices)]


def _card(index: int, device: _Device) -> Card:
    address = pci_address(device.bdf)
    if not address:
        raise InputError(f"bdf: {quote(device.bdf)} is not a PCI address")
    shell = None if device.vbnv.lower() in ("", "n/a") else device.vbnv
    cause = "it is on its factory image" if "GOLDEN" in device.vbnv else "it has no working shell"
    return Card(
        kind="FPGA",
        vendor="xilinx",
        index=index,
        id=address,
        pci_address=address,
        model=shell,
        shell=shell,
        problem=None if device.is_ready in (True, "true") else f"the board is not ready: {cause}",
    )
