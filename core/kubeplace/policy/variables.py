"""The facts of a host that JsonFilter and ComputeCapabilities can name."""

from collections.abc import Callable

from kubeplace.placement.names import DISK, FPGA, GPU_MEMORY, MEMORY, PGPU, VCPU
from kubeplace.policy.hosts import Column, Hosts

_FREE, _TOTAL = range(2)


def _amount(resource_class: str, which: int, scale: int = 1) -> Callable[[Hosts], Column]:
    return lambda hosts: hosts.amounts(resource_class)[which] * scale


NUMBERS: dict[str, Callable[[Hosts], Column]] = {
    "free_ram_mb": _amount(MEMORY, _FREE),
    "total_usable_ram_mb": _amount(MEMORY, _TOTAL),
    "free_disk_mb": _amount(DISK, _FREE, 1024),
    "vcpus_total": _amount(VCPU, _TOTAL),
    "cpus": _amount(VCPU, _TOTAL),
    "vcpus_used": lambda hosts: (hosts.amounts(VCPU)[_TOTAL] - hosts.amounts(VCPU)[_FREE]).round(3),
    "num_instances": Hosts.pods,
    "num_io_ops": lambda hosts: hosts.pods(starting=True),
    "gpus_total": _amount(PGPU, _TOTAL),
    "gpus_free": _amount(PGPU, _FREE),
    "free_gpu_memory_mb": _amount(GPU_MEMORY, _FREE),
    "fpgas_total": _amount(FPGA, _TOTAL),
    "fpgas_free": _amount(FPGA, _FREE),
}
# The variables that change as pods come and go.
PASSING = frozenset(name for name in NUMBERS if "total" not in name and name != "cpus")
HOST, LABELS, METRICS = "host", "labels.", "metrics."


def text_of(hosts: Hosts, variable: str, node: str) -> str | None:
    return node if variable == HOST else hosts.label(node, variable.removeprefix(LABELS))
