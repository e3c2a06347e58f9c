"""What every source of NVIDIA's cards agrees on: the names of slices, and what makes a card unhealthy."""

from collections import Counter

from kubeplace.api.reports import Slice

LOST = "the GPU is lost: the driver cannot reach it"
SHARED = ".shared"
MIG_PREFIX = "nvidia.com/mig-"


def mig_resource(profile: str) -> str:
    """Return the resource name of a MIG profile, with a dot for the + of `1g.10gb+me`."""
    return MIG_PREFIX + profile.replace("+", ".")


def with_profile(part: Slice, model: str | None, profile: str | None) -> Slice:
    if not profile:
        return part
    named = {"profile": profile, "model": f"{model or ''} MIG {profile}".lstrip()}
    return Slice.model_validate(part.model_dump() | named | {"resources": [mig_resource(profile)]})


def dividing_memory(slices: list[Slice]) -> list[Slice]:
    """Return the slices with each GPU instance's memory divided among them, since each reports all of it."""
    sharers = Counter(part.gpu_instance for part in slices)

    def divided(part: Slice) -> Slice:
        ways = 1 if part.gpu_instance is None else sharers[part.gpu_instance]
        amounts = {"memory_mib": part.memory_mib, "reserved_mib": part.reserved_mib}
        return part.model_copy(update={key: mib and mib // ways for key, mib in amounts.items()})

    return [divided(part) for part in slices]


def ailment(*, uncorrectable: bool, remapping_failed: bool, recovery: str | None) -> str | None:
    """Return why a card is unhealthy, or None. It has no counts, since each new text is a new event."""
    signs = {
        "uncorrectable ECC errors since the driver was loaded": uncorrectable,
        "a memory row could not be remapped": remapping_failed,
        f"the driver asks for recovery: {recovery}": recovery,
    }
    return "; ".join(sign for sign, seen in signs.items() if seen) or None
