"""Groups ResourceSlices into pools of devices. As in DRA, only a complete newest generation counts."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError
from kubeplace.workload.native import read_quantity

_GPU_DRIVER = re.compile(r"gpu\.([a-z0-9-]+)\.com")


class Device(Struct):
    name: str
    attributes: dict[str, Json] = {}
    capacity: dict[str, Json] = {}
    taints: list[Json] = []

    def fact(self, *names: str) -> Any:
        """Return the first of these attributes that the device has, whatever its type and its domain."""
        values = {
            key.rpartition("/")[2]: next(iter(typed.values()), None) for key, typed in self.attributes.items()
        }
        return next((values[name] for name in names if name in values), None)

    @property
    def memory(self) -> int:
        """Return its memory in bytes, or 0 if that is unknown."""
        name = next((name for name in ("memory", "addressableMemory") if name in self.capacity), None)
        return int(read_quantity(f"{self.name}: {name}", self.capacity[name].get("value"))) if name else 0


class _Pool(Struct, rename="camel"):
    name: str
    resource_slice_count: int
    generation: int = 0


class SliceSpec(Struct, rename="camel"):
    driver: str
    pool: _Pool
    node_name: str = ""
    devices: list[Device] = []

    @property
    def vendor(self) -> str | None:
        """Return the vendor of a GPU driver such as `gpu.nvidia.com`, or None for any other driver."""
        match = _GPU_DRIVER.fullmatch(self.driver)
        return match[1] if match else None


@dataclass(frozen=True, slots=True)
class Pool:
    driver: str
    name: str
    vendor: str
    devices: list[Device]
    # Why it cannot be read yet.
    gap: str


def read_slice(manifest: Json) -> SliceSpec:
    try:
        return msgspec.convert(manifest.get("spec"), SliceSpec)
    except msgspec.ValidationError as error:
        raise InputError(f"spec: {error}") from None


def pools(slices: Iterable[SliceSpec]) -> list[Pool]:
    """Return the pools of GPU drivers, each with the devices of its newest generation."""
    grouped = defaultdict(list)
    for part in slices:
        if part.vendor:
            grouped[part.driver, part.pool.name, part.vendor].append(part)
    found = []
    for key, parts in sorted(grouped.items()):
        generation = max(part.pool.generation for part in parts)
        newest = [part for part in parts if part.pool.generation == generation]
        expected = newest[0].pool.resource_slice_count
        gap = ""
        if len(newest) < expected:
            gap = f"only {len(newest)} of its {expected} ResourceSlices are there"
        found.append(Pool(*key, [device for part in newest for device in part.devices], gap))
    return found
