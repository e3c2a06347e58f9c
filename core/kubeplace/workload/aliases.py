"""Other schedulers' names for part of a card, such as HAMi's `nvidia.com/gpumem`, and what each means."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import msgspec

from kubeplace.api.names import NVIDIA_GPU, PREFIX, VENDOR_GPUS
from kubeplace.placement.amounts import parse_quantity
from kubeplace.placement.errors import InputError

# `share` is both compute and memory.
Meaning = Literal["cards", "share", "compute", "memory-share", "memory", "fpgas"]


class Alias(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a name asks for. `unit` is what 1 stands for: bytes for `memory`, and cards for all else.

    A `total` is divided among the container's cards. `vendor` is the resource name of those cards.
    """

    means: Meaning
    unit: str | int = 1
    vendor: str | None = None
    total: bool = False
    annotation: bool = False


TABLE = {
    # HAMi
    "nvidia.com/gpumem": Alias("memory", "1Mi", NVIDIA_GPU),
    "nvidia.com/gpumem-percentage": Alias("memory-share", "10m", NVIDIA_GPU),
    "nvidia.com/gpucores": Alias("compute", "10m", NVIDIA_GPU),
    # KAI
    "gpu-fraction": Alias("share", 1, NVIDIA_GPU, annotation=True),
    "gpu-memory": Alias("memory", "1Mi", NVIDIA_GPU, annotation=True),
    "gpu-fraction-num-devices": Alias("cards", 1, NVIDIA_GPU, annotation=True),
    "volcano.sh/vgpu-number": Alias("cards", 1, NVIDIA_GPU),
    "volcano.sh/vgpu-memory": Alias("memory", "1Mi", NVIDIA_GPU),
    "volcano.sh/vgpu-memory-percentage": Alias("memory-share", "10m", NVIDIA_GPU),
    "volcano.sh/vgpu-cores": Alias("compute", "10m", NVIDIA_GPU),
    "aliyun.com/gpu-mem": Alias("memory", "1Gi", NVIDIA_GPU),
    "koordinator.sh/gpu": Alias("share", "10m", total=True),
    "koordinator.sh/gpu-core": Alias("compute", "10m", total=True),
    "koordinator.sh/gpu-memory-ratio": Alias("memory-share", "10m", total=True),
    "koordinator.sh/gpu-memory": Alias("memory", 1, total=True),
    "koordinator.sh/gpu.shared": Alias("cards"),
    "koordinator.sh/fpga": Alias("fpgas", "10m"),
}
# Names the container that the annotations above are for. Without it, they are for the first.
CONTAINER = "gpu-fraction-container-name"

# Listed by name: kube-scheduler cannot ignore all of nvidia.com, which has network cards too.
_MIG_GIGABYTES = {
    1: (5, 6, 10, 12, 18, 20, 23, 24, 35, 45, 47),
    2: (10, 12, 20, 24, 35, 45, 47, 48),
    3: (20, 40, 47, 48, 71, 90, 93),
    4: (20, 24, 40, 47, 48, 71, 90, 93, 96),
    7: (40, 80, 94, 96, 141, 180, 186),
}


@dataclass(frozen=True, slots=True)
class Stated:
    """An amount that a container gave under an alias."""

    name: str
    text: object
    alias: Alias
    value: Fraction


def extend(text: str) -> None:
    """Add a JSON map of names to aliases to `TABLE`. Call it before any pod is read."""
    try:
        entries = msgspec.json.decode(text, type=dict[str, Alias])
        for name, alias in entries.items():
            if name.startswith(PREFIX) or not parse_quantity(alias.unit):
                raise InputError(f"{name} is under {PREFIX}, or has a unit of 0")
    except (msgspec.DecodeError, InputError) as error:
        raise InputError(f"KUBEPLACE_REQUEST_NAMES: {error}") from None
    TABLE.update(entries)


def counted_resources() -> list[str]:
    """Return the resource names that kube-scheduler must leave to us, besides whole groups."""
    slices = [f"nvidia.com/mig-{g}g.{size}gb" for g, sizes in _MIG_GIGABYTES.items() for size in sizes]
    return [*VENDOR_GPUS, *(name for name, alias in TABLE.items() if not alias.annotation), *slices]


if __name__ == "__main__":
    print("# Generated from kubeplace.workload.aliases by `make crds`.", *counted_resources(), sep="\n- ")
