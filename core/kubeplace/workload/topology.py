"""Reads how close together a gang's members should run, from our annotations, Kueue's and KAI's."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from kubeplace.api import names
from kubeplace.placement.errors import InputError, quote

MAX_GANG = 4096
# As in Kueue's Topology.
MAX_LEVELS = 16
# The longest key of a label.
_MAX_KEY = names.MAX_NAME + 1 + names.MAX_LABEL

_KUEUE, _KAI = f"{names.KUEUE}/podset-", "kai.scheduler/"
# The annotations for each wish. The first that is given counts.
_REQUIRED = names.GANG_TOPOLOGY, f"{_KAI}topology-required-placement"
_PREFERRED = names.GANG_TOPOLOGY_PREFERRED, f"{_KAI}topology-preferred-placement"
_SEGMENT_REQUIRED = (
    names.GANG_SEGMENT_TOPOLOGY,
    f"{_KUEUE}slice-required-topology",
    f"{_KAI}segment-topology-required-placement",
)
_SEGMENT_PREFERRED = (f"{_KAI}segment-topology-preferred-placement",)
_SEGMENT_SIZE = names.GANG_SEGMENT_SIZE, f"{_KUEUE}slice-size", f"{_KAI}segment-size"
_SET_REQUIRED, _SET_PREFERRED, _SET_NAME = (
    (f"{_KUEUE}{key}",) for key in ("required-topology", "preferred-topology", "group-name")
)
ANNOTATIONS = frozenset(
    _REQUIRED
    + _PREFERRED
    + _SEGMENT_REQUIRED
    + _SEGMENT_PREFERRED
    + _SEGMENT_SIZE
    + _SET_REQUIRED
    + _SET_PREFERRED
    + _SET_NAME
)


@dataclass(frozen=True, slots=True)
class Topology:
    """A level is `host`, or the key of a node label. Nodes with the same value of it are one domain."""

    # The whole gang shares one domain of this level, and if it can, of the first of these that holds it.
    required: str = ""
    preferred: tuple[str, ...] = ()
    # Every `segment_size` members, in the order of their ranks, share one. Size 0 stands for one Job.
    segment_required: str = ""
    segment_preferred: str = ""
    segment_size: int = 0
    # Kueue's levels are for one pod set: the pods of one role, or those with the same `set_name`.
    set_required: str = ""
    set_preferred: str = ""
    set_name: str = ""

    def over(self, other: "Topology") -> "Topology":
        """Return these wishes, with the other's wherever these say nothing."""
        if self == ANYWHERE or other == ANYWHERE:
            return other if self == ANYWHERE else self
        return Topology(*(getattr(self, part.name) or getattr(other, part.name) for part in fields(self)))


ANYWHERE = Topology()


def topology_of(annotations: Mapping[str, str]) -> Topology:
    """Return what the annotations of a pod or of its owner ask for. Raises InputError."""
    if annotations.keys().isdisjoint(ANNOTATIONS):
        return ANYWHERE

    def given(keys: tuple[str, ...]) -> tuple[str, str]:
        return next(((key, annotations[key]) for key in keys if key in annotations), ("", ""))

    def level(keys: tuple[str, ...]) -> str:
        return "".join(_levels(*given(keys), most=1))

    size_key, size = given(_SEGMENT_SIZE)
    return Topology(
        level(_REQUIRED),
        _levels(*given(_PREFERRED), most=MAX_LEVELS),
        level(_SEGMENT_REQUIRED),
        level(_SEGMENT_PREFERRED),
        count_of(size_key, size) if size_key else 0,
        level(_SET_REQUIRED),
        level(_SET_PREFERRED),
        given(_SET_NAME)[1][:_MAX_KEY],
    )


def _levels(key: str, text: str, *, most: int) -> tuple[str, ...]:
    levels = tuple(text[: (_MAX_KEY + 2) * (most + 1)].replace(",", " ").split())
    if len(levels) > most or any(len(level) > _MAX_KEY for level in levels):
        wanted = "one node label" if most == 1 else f"up to {most} node labels, with commas between them"
        raise InputError(f"{key}: {quote(text)} must be {wanted}")
    return levels


def count_of(key: str, text: str) -> int:
    """Return the number of pods that an annotation gives. Raises InputError."""
    if not (len(text) < 10 and text.strip().isdecimal() and 1 <= int(text.strip()) <= MAX_GANG):
        raise InputError(f"{key}: {quote(text)} must be a whole number from 1 to {MAX_GANG}")
    return int(text.strip())
