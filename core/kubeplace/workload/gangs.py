"""Reads which gang a pod or a Job belongs to."""

from collections.abc import Mapping
from dataclasses import dataclass

from kubeplace.api import names
from kubeplace.placement.errors import quote

MAX_GANG = 4096


@dataclass(frozen=True, slots=True)
class Gang:
    """Pods that start together. Size 0 leaves the size to a PodGroup. `domain` is `host` or a label's key."""

    name: str
    size: int = 0
    domain: str = ""
    error: str = ""

    @classmethod
    def stated(cls, name: str, size: str, domain: str) -> "Gang":
        if not (size.strip().isdecimal() and len(size) < 10 and 1 <= int(size.strip()) <= MAX_GANG):
            return cls(
                name, error=f"{names.GANG_SIZE}: {quote(size)} must be a whole number from 1 to {MAX_GANG}"
            )
        return cls(name, int(size.strip()), domain.strip())


def gang_of_job(name: str, annotations: Mapping[str, str]) -> Gang | None:
    size = annotations.get(names.GANG_SIZE)
    return None if size is None else Gang.stated(name, size, annotations.get(names.GANG_TOPOLOGY, ""))
