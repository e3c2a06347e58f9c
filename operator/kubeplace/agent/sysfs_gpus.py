"""AMD's and Intel's GPUs, from the attributes of their kernel drivers."""

from collections.abc import Sequence
from pathlib import Path

from kubeplace.agent.sysfs import ACCELERATOR, DISPLAY, Findings, Function, attribute
from kubeplace.api.reports import Card, Slice
from kubeplace.discovery.values import MIB, number

_AMD, _INTEL = "0x1002", "0x8086"
_VGA = "0x0300"
_KFD = "/dev/kfd"


def amd_gpus(functions: Sequence[Function], sysfs: Path) -> Findings:
    gpus = [f for f in functions if f.vendor == _AMD and f.pci_class.startswith((DISPLAY, ACCELERATOR))]
    cards = [_amd(gpu, sysfs) for gpu in gpus if gpu.driver == "amdgpu" and _renders(gpu)]
    return Findings(cards, _driverless("AMD", gpus))


def intel_gpus(functions: Sequence[Function]) -> Findings:
    gpus = [f for f in functions if f.vendor == _INTEL and f.pci_class.startswith(DISPLAY)]
    # A card that is cut into virtual functions serves through those.
    whole = [gpu for gpu in gpus if not number(gpu.read("sriov_numvfs"))]
    cards = [_intel(gpu) for gpu in whole if gpu.driver in ("i915", "xe") and _renders(gpu)]
    return Findings(cards, _driverless("Intel", gpus))


def _renders(gpu: Function) -> bool:
    return bool(gpu.find("drm/renderD*"))


def _driverless(vendor: str, gpus: Sequence[Function]) -> list[str]:
    """Return a problem for each GPU without a driver, except VGA devices, which are mostly consoles."""
    return [
        f"the {vendor} GPU at {gpu.address} has no render node: its driver is not loaded"
        for gpu in gpus
        if not _renders(gpu) and not gpu.pci_class.startswith(_VGA)
    ]


def _nodes(gpu: Function) -> list[str]:
    return [f"/dev/dri/{node.name}" for node in gpu.find("drm/card*", "drm/renderD*")]


def _mib(size: str) -> int | None:
    return (number(size) or 0) // MIB or None


def _amd(gpu: Function, sysfs: Path) -> Card:
    model = gpu.read("product_name") or f"1002:{gpu.read('device').removeprefix('0x')}"
    modes = [gpu.read(f"current_{what}_partition").lower() for what in ("compute", "memory")]
    profile = "_".join(modes) if all(modes) else None
    partitioned = modes[0] in ("dpx", "tpx", "qpx", "cpx")
    return Card(
        kind="GPU",
        vendor="amd",
        index=0,
        id=gpu.address,
        pci_address=gpu.address,
        model=model,
        memory_mib=_mib(gpu.read("mem_info_vram_total")),
        resources=["amd.com/gpu", *([f"amd.com/{profile}"] if profile and not partitioned else [])],
        paths=[_KFD, *_nodes(gpu)],
        partitioned=partitioned,
        slices=_partitions(gpu, sysfs, model, profile or modes[0]) if partitioned else [],
    )


def _partitions(gpu: Function, sysfs: Path, model: str, profile: str) -> list[Slice]:
    """Return the card's partitions: KFD's nodes at its PCI address, ignoring the function's three bits."""
    domain, bus, device = (int(part, 16) for part in gpu.slot.split(":"))
    found = []
    for node in sysfs.glob("class/kfd/kfd/topology/nodes/*"):
        facts = _properties(node)
        place = number(facts.get("domain")), (number(facts.get("location_id")) or 0) >> 3
        minor = number(facts.get("drm_render_minor"))
        if place == (domain, bus << 5 | device) and minor:
            found.append((minor, _properties(node / "mem_banks/0").get("size_in_bytes", "")))
    return [
        Slice(
            index=index,
            id=f"{gpu.address}/{index}",
            model=f"{model} {profile}",
            profile=profile,
            memory_mib=_mib(size),
            resources=[f"amd.com/{profile}"],
            paths=[_KFD, f"/dev/dri/renderD{minor}"],
        )
        for index, (minor, size) in enumerate(sorted(found))
    ]


def _properties(folder: Path) -> dict[str, str]:
    pairs = (line.partition(" ") for line in attribute(folder / "properties").splitlines())
    return {key: value for key, _, value in pairs}


def _intel(gpu: Function) -> Card:
    # Only Intel's own build of i915 tells the memory.
    sizes = gpu.find("drm/card*/lmem_total_bytes")
    return Card(
        kind="GPU",
        vendor="intel",
        index=0,
        id=gpu.address,
        pci_address=gpu.address,
        model=f"8086:{gpu.read('device').removeprefix('0x')}",
        memory_mib=_mib(attribute(sizes[0])) if sizes else None,
        resources=[f"gpu.intel.com/{gpu.driver}"],
        paths=_nodes(gpu),
    )
