"""Intel's and Xilinx's FPGAs, from the attributes of their kernel drivers.

A board's management node, through which it is flashed, is never among its paths.
"""

from collections import defaultdict
from collections.abc import Sequence

from kubeplace.agent.sysfs import ACCELERATOR, Findings, Function, attribute
from kubeplace.api.reports import Card
from kubeplace.discovery.fpga_names import identifier, intel_resources, xilinx_resources

_INTEL, _XILINX = "0x8086", "0x10ee"
# Intel's class of accelerators has NPUs too, so without a driver only these ids are known to be FPGAs.
_INTEL_BOARDS = ("0x09c4", "0x0b2b", "0x0b30", "0xbcce")
_ENGINES = "fpga_region/region*/dfl-fme.*", "fpga/intel-fpga-dev.*/intel-fpga-fme.*"
_PORTS = "fpga_region/region*/dfl-port.*", "fpga/intel-fpga-dev.*/intel-fpga-port.*"
_INTERFACES = (
    f"{_ENGINES[0]}/dfl-fme-region.*/fpga_region/region*/compat_id",
    f"{_ENGINES[1]}/pr/interface_id",
)


def _boards(functions: Sequence[Function], vendor: str) -> list[list[Function]]:
    slots = defaultdict(list)
    for function in functions:
        if function.vendor == vendor:
            slots[function.slot].append(function)
    return list(slots.values())


def intel_fpgas(functions: Sequence[Function]) -> Findings:
    cards, problems = [], []
    for board in _boards(functions, _INTEL):
        main = next((function for function in board if function.find(*_ENGINES, *_PORTS)), None)
        if main:
            cards.append(_intel(main, board))
        elif board[0].read("device") in _INTEL_BOARDS:
            problems.append(f"the Intel FPGA at {board[0].address} has no region: its driver is not loaded")
    return Findings(cards, problems)


def _intel(main: Function, board: list[Function]) -> Card:
    interface = next(filter(None, (identifier(attribute(file)) for file in main.find(*_INTERFACES))), None)
    ports = [port for function in board for port in function.find(*_PORTS)]
    loaded = sorted(set(filter(None, (identifier(attribute(port / "afu_id")) for port in ports))))
    return Card(
        kind="FPGA",
        vendor="intel",
        index=0,
        id=main.address,
        pci_address=main.address,
        model=f"8086:{main.read('device').removeprefix('0x')}",
        shell=interface,
        functions=loaded,
        resources=intel_resources(interface, loaded),
        paths=[f"/dev/{port.name}" for port in ports],
    )


def xilinx_fpgas(functions: Sequence[Function]) -> Findings:
    cards, problems = [], []
    for board in _boards(functions, _XILINX):
        users, managers = ([f for f in board if f.find(role)] for role in ("user_pf", "mgmt_pf"))
        if users or managers:
            cards.append(_xilinx((users or managers)[0], usable=bool(users)))
        elif board[0].pci_class.startswith(ACCELERATOR):
            problems.append(f"the Xilinx FPGA at {board[0].address} has no XRT driver")
    return Findings(cards, problems)


def _xilinx(function: Function, *, usable: bool) -> Card:
    shell = next(map(attribute, function.find("rom*/VBNV")), "")
    timestamp = next(map(attribute, function.find("rom*/timestamp")), "")
    paths = [f"/dev/dri/{node.name}" for node in function.find("drm/renderD*")]
    ready = usable and shell and paths and function.read("ready") != "0x0"
    loaded = identifier(function.read("xclbinuuid"))
    return Card(
        kind="FPGA",
        vendor="xilinx",
        index=0,
        id=function.address,
        pci_address=function.address,
        model=shell or None,
        shell=shell or None,
        functions=[loaded] if loaded else [],
        resources=xilinx_resources(shell, timestamp or "0") if shell else [],
        paths=paths,
        problem=None if ready else "the board is not ready: it has no working shell",
    )
