"""NVIDIA's cards, asked of the driver's own library."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

from kubeplace.agent.sysfs import Findings
from kubeplace.api.names import NVIDIA_GPU
from kubeplace.api.reports import Card, Slice, Usage
from kubeplace.discovery.nvidia import LOST, ailment, dividing_memory, with_profile
from kubeplace.discovery.values import MIB, pci_address, reading
from kubeplace.placement.errors import InputError

_RECOVERIES = {1: "Reset", 2: "Reboot", 3: "Drain P2P", 4: "Drain and Reset"}


def read_nvml(library: Path | None) -> Findings:
    """Return the cards and their usage. One that the driver cannot even name is a problem, not a card."""
    with reading("NVML"):
        try:
            if library:
                pynvml.nvmlLib = ctypes.CDLL(str(library))
            pynvml.nvmlInit()
            try:
                return _read()
            finally:
                with suppress(pynvml.NVMLError):
                    pynvml.nvmlShutdown()
        except (pynvml.NVMLError, OSError) as error:
            raise InputError(str(error)) from None


def _read() -> Findings:
    devices, problems = {}, []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            devices[pynvml.nvmlDeviceGetUUID(handle)] = index, _Device(handle)
        except pynvml.NVMLError as error:
            problems.append(f"NVML: GPU {index}: {error}")
    handles = {uuid: device.handle for uuid, (_, device) in devices.items()}
    cards = [_card(index, uuid, device, handles) for uuid, (index, device) in devices.items()]
    return Findings(cards, problems, {uuid: _usage(_Device(handle)) for uuid, handle in handles.items()})


def _usage(device: "_Device") -> Usage:
    """Return the card's usage by PID, since a process that both computes and draws is listed twice."""
    lists = (
        pynvml.nvmlDeviceGetComputeRunningProcesses_v3,
        pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3,
        pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3,
    )
    held = {
        one.pid: one.usedGpuMemory // MIB
        for call in lists
        for one in device.ask(call) or ()
        if one.usedGpuMemory
    }
    rates = device.ask(pynvml.nvmlDeviceGetUtilizationRates)
    return Usage(busy_percent=rates.gpu if rates else None, processes=list(held.items()))


class _Device:
    """A handle whose failed calls give None, since each driver lacks some. `errors` can show a sick card."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.errors: set[int] = set()

    def ask(self, call: Callable[..., Any], *arguments: object) -> Any:
        try:
            return call(self.handle, *arguments)
        except pynvml.NVMLError as error:
            self.errors.add(error.value)
            return None

    def memory(self) -> dict[str, Any]:
        memory = self.ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2)
        if memory:
            return {"memory_mib": memory.total // MIB or None, "reserved_mib": -(-memory.reserved // MIB)}
        memory = self.ask(pynvml.nvmlDeviceGetMemoryInfo)
        return {"memory_mib": memory and (memory.total // MIB or None)}


def _card(index: int, uuid: str, device: _Device, handles: dict[str, Any]) -> Card:
    model = device.ask(pynvml.nvmlDeviceGetName) or None
    minor = device.ask(pynvml.nvmlDeviceGetMinorNumber)
    pci = device.ask(pynvml.nvmlDeviceGetPciInfo)
    capability = device.ask(pynvml.nvmlDeviceGetCudaComputeCapability)
    paths = [] if minor is None else [f"/dev/nvidia{minor}"]
    mig = (device.ask(pynvml.nvmlDeviceGetMigMode) or [None])[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    # A second _Device keeps these errors apart, since a neighbour that is lost fails these calls too.
    pair = _Device(device.handle)
    others = {other: handle for other, handle in handles.items() if other != uuid}
    return Card(
        kind="GPU",
        vendor="nvidia",
        index=index,
        id=uuid,
        model=model,
        **device.memory(),
        pci_address=pci and pci_address(pci.busId),
        compute_capability=capability and "{}.{}".format(*capability),
        resources=[NVIDIA_GPU],
        paths=paths,
        partitioned=mig,
        slices=_slices(device, model, paths) if mig else [],
        # Unlike the far ends of its links, this sees through an NVSwitch.
        nvlink_peers=[
            other
            for other, handle in others.items()
            if pair.ask(pynvml.nvmlDeviceGetP2PStatus, handle, pynvml.NVML_P2P_CAPS_INDEX_NVLINK)
            == pynvml.NVML_P2P_STATUS_OK
        ],
        pcie_peers=[
            other
            for other, handle in others.items()
            if pair.ask(pynvml.nvmlDeviceGetTopologyCommonAncestor, handle)
            in (pynvml.NVML_TOPOLOGY_INTERNAL, pynvml.NVML_TOPOLOGY_SINGLE, pynvml.NVML_TOPOLOGY_MULTIPLE)
        ],
        problem=_problem(device),
    )


def _slices(device: _Device, model: str | None, paths: list[str]) -> list[Slice]:
    slices = []
    for index in range(device.ask(pynvml.nvmlDeviceGetMaxMigDeviceCount) or 0):
        handle = device.ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, index)
        instance = _Device(handle)
        uuid = None if handle is None else instance.ask(pynvml.nvmlDeviceGetUUID)
        if uuid:
            part = Slice(
                index=index,
                id=uuid,
                **instance.memory(),
                gpu_instance=instance.ask(pynvml.nvmlDeviceGetGpuInstanceId),
                compute_instance=instance.ask(pynvml.nvmlDeviceGetComputeInstanceId),
                paths=paths,
            )
            name = instance.ask(pynvml.nvmlDeviceGetName) or ""
            slices.append(with_profile(part, model, name.partition(" MIG ")[2]))
    return dividing_memory(slices)


def _problem(device: _Device) -> str | None:
    errors = device.ask(
        pynvml.nvmlDeviceGetTotalEccErrors,
        pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
        pynvml.NVML_VOLATILE_ECC,
    )
    rows = device.ask(pynvml.nvmlDeviceGetRemappedRows)
    fields = device.ask(pynvml.nvmlDeviceGetFieldValues, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    action = fields[0].value.uiVal if fields and fields[0].nvmlReturn == pynvml.NVML_SUCCESS else 0
    if pynvml.NVML_ERROR_GPU_IS_LOST in device.errors:
        return LOST
    action = action or int(pynvml.NVML_ERROR_RESET_REQUIRED in device.errors)
    return ailment(
        uncorrectable=bool(errors),
        remapping_failed=bool(rows and rows[3]),
        recovery=_RECOVERIES.get(action, f"action {action}") if action else None,
    )
