"""The characters that a pod states. The parsers load only when a pod has one, which spares the agent."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from kubeplace.api import names
from kubeplace.placement.amounts import ONE, Amount
from kubeplace.placement.errors import InputError
from kubeplace.placement.names import MEMORY, VCPU
from kubeplace.policy.characters import Character

_NONE = frozenset[str]()
# A longer text is refused unread, and would only fill the cache's memory.
_MAX_CACHED = 8192


@dataclass(frozen=True, slots=True)
class Stated:
    """A pod's unparsed texts. `characters` say what kind of load it is, and `levels` its service levels."""

    characters: str = ""
    levels: str = ""

    def read(self) -> tuple[tuple[Character, ...], tuple[Character, ...]]:
        return read(names.CHARACTER, self.characters), read(names.SERVICE_LEVEL, self.levels)

    def kinds(self, native: Mapping[str, Amount]) -> frozenset[str]:
        """Return the kinds of its characters, except those that its CPU and memory requests contradict.

        A pod that has not run has no metrics to check the rest against.
        """
        if not (self.characters or self.levels):
            return _NONE
        values = requested(native)
        likely = (one.kinds for one in self.read()[0] if one.condition.evaluate(values) is not False)
        return frozenset[str]().union(*likely)


def requested(native: Mapping[str, Amount]) -> dict[str, float]:
    """Return the metrics that are known from a pod's requests alone."""
    return {"vcpus": native.get(VCPU, 0) / ONE, "memory": native.get(MEMORY, 0) / ONE}


def read(source: str, text: str) -> tuple[Character, ...]:
    """Return the characters in the text. `source` names the text in an error."""
    if not text:
        return ()
    outcome = _cached_outcome(text) if len(text) <= _MAX_CACHED else _outcome(text)
    if isinstance(outcome, str):
        raise InputError(f"{source}: {outcome}")
    return outcome


def _outcome(text: str) -> tuple[Character, ...] | str:
    """Return the characters or the error's message, so that a cache keeps either."""
    from kubeplace.workload.characters.forms import read_characters

    try:
        return read_characters(text)
    except InputError as error:
        return str(error)


_cached_outcome = lru_cache(maxsize=512)(_outcome)
