"""A workload character: a condition on a pod's size and live metrics, which may be true, false or unknown."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

COMPARISONS = {">": operator.gt, "<": operator.lt, "=": operator.eq, ">=": operator.ge, "<=": operator.le}
# The metrics that a pod's requests give. All others are live.
REQUESTED = frozenset({"vcpus", "memory"})


@dataclass(frozen=True, slots=True)
class Unknown:
    """The result while metrics are missing. It has no truth value, so nothing can act on it by mistake."""

    missing: frozenset[str]

    def __bool__(self) -> bool:
        raise TypeError("an unknown result is neither true nor false")


Truth: TypeAlias = bool | Unknown


@dataclass(frozen=True, slots=True)
class PerformanceUnit:
    """One comparison, such as `cpu_util > 80`. The lower its weight, the higher its priority."""

    metric: str
    comparison: str
    value: float
    weight: int = 0

    def evaluate(self, values: Mapping[str, float]) -> Truth:
        if self.metric not in values:
            return Unknown(frozenset({self.metric}))
        return bool(COMPARISONS[self.comparison](values[self.metric], self.value))

    def units(self) -> Iterator["PerformanceUnit"]:
        yield self


@dataclass(frozen=True, slots=True)
class Junction:
    """An OR of its terms if `either`, and else an AND."""

    either: bool
    terms: tuple["Condition", ...]

    def evaluate(self, values: Mapping[str, float]) -> Truth:
        results = [term.evaluate(values) for term in self.terms]
        if any(result is self.either for result in results):
            return self.either
        missing = [result.missing for result in results if isinstance(result, Unknown)]
        return Unknown(frozenset[str]().union(*missing)) if missing else not self.either

    def units(self) -> Iterator[PerformanceUnit]:
        for term in self.terms:
            yield from term.units()


Condition: TypeAlias = PerformanceUnit | Junction


def joined(terms: list[Condition], *, either: bool) -> Condition:
    return terms[0] if len(terms) == 1 else Junction(either, tuple(terms))


@dataclass(frozen=True, slots=True)
class Character:
    name: str
    condition: Condition

    @property
    def live_metrics(self) -> frozenset[str]:
        return frozenset(unit.metric for unit in self.condition.units()) - REQUESTED

    @property
    def kinds(self) -> frozenset[str]:
        """Return its name and each live metric that it says is high. Pods that share a kind contend."""
        high = {unit.metric for unit in self.condition.units() if unit.comparison[0] == ">"} - REQUESTED
        return frozenset(filter(None, {self.name.lower(), *high}))

    @property
    def weight(self) -> int:
        """Return the weight of its most important unit."""
        return min(unit.weight for unit in self.condition.units())
