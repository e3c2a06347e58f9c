"""PodDisruptionBudgets, as far as they decide which pods may be evicted."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kubeplace.api.names import Json
from kubeplace.api.selectors import selects
from kubeplace.placement.keys import claim_key, namespace_of


def budgets_of(pod: Json, budgets: Sequence[Json]) -> list[Json]:
    """Return those that select the pod. All must be of its namespace."""
    labels = pod["metadata"].get("labels") or {}
    return [budget for budget in budgets if selects((budget.get("spec") or {}).get("selector"), labels)]


def _name_of(budget: Json) -> str:
    return claim_key(budget["metadata"].get("namespace", "default"), budget["metadata"]["name"])


@dataclass(frozen=True)
class Budgets:
    """PodDisruptionBudgets: those of each pod, by key, and how many disruptions each allows."""

    of_pod: Mapping[str, Sequence[str]] = field(default_factory=dict)
    allowed: Mapping[str, int] = field(default_factory=dict)
    # Tells by a pod's key whether its budgets give way to a guarantee.
    overrides: Callable[[str], bool] | None = None

    @classmethod
    def read(cls, budgets: Sequence[Json], pods: Mapping[str, Json]) -> "Budgets":
        """Return what these budgets say of these pods, by key. A budget goes by NAMESPACE/NAME."""
        by_namespace = defaultdict[str, list[Json]](list)
        for budget in budgets:
            by_namespace[namespace_of(_name_of(budget))].append(budget)
        selecting = ((key, budgets_of(pod, by_namespace[namespace_of(key)])) for key, pod in pods.items())
        allowed = {_name_of(one): (one.get("status") or {}).get("disruptionsAllowed", 0) for one in budgets}
        return cls({key: list(map(_name_of, own)) for key, own in selecting if own}, allowed)

    def is_overridden(self, key: str) -> bool:
        """Return whether the pod has a budget that gives way. Only a guarantee may then evict it."""
        return bool(self.overrides and self.of_pod.get(key) and self.overrides(key))

    def allow(self, keys: Iterable[str]) -> bool:
        """Return whether all these may be evicted."""
        return not self.refusing(keys)

    def refusing(self, keys: Iterable[str]) -> set[str]:
        """Return the budgets that refuse these evictions. The API server evicts no pod that has two."""
        own = [self.of_pod.get(key, ()) for key in keys if not self.is_overridden(key)]
        wanted = Counter(name for names in own for name in names)
        overlapping = {name for names in own if len(names) > 1 for name in names}
        return overlapping | {name for name, count in wanted.items() if count > self.allowed[name]}
