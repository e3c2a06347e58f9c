"""The tree of quotas: which ones stand above a namespace, what each is guaranteed, and what is wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from kubeplace.placement import words
from kubeplace.placement.amounts import Amount
from kubeplace.placement.forest import Fault

# A class, and the trait of a card's model or nothing.
Item: TypeAlias = tuple[str, str]

MAX_LEVELS = 8
MODEL_PREFIX = words.MODEL_PREFIX

_AT_THE_TOP = "Its guarantees and its weight count as those of a quota without a parent"


@dataclass(frozen=True)
class Quota:
    name: str
    namespaces: frozenset[str] = frozenset()
    weight: float = 1
    guarantees: Mapping[Item, Amount] = field(default_factory=dict)
    limits: Mapping[Item, Amount] = field(default_factory=dict)
    # Seconds that a large pod waits before room is held for it.
    patience: int | None = None
    parent: str = ""
    # Seconds after which borrowed room comes back despite a PodDisruptionBudget.
    reclaim_grace: int | None = None


class Lineage(NamedTuple):
    """The quotas above one namespace, each with the guarantees that are in force."""

    tenant: Quota
    # All that count what it holds, the nearest first. The limits of each hold.
    counting: Sequence[Quota]
    # Those whose weights decide its turn, from the top down.
    weighing: Sequence[Quota]
    # Those whose guarantees it may use, from the bottom up.
    guaranteeing: Sequence[Quota]


class QuotaTree:
    """Quotas come with the narrowest first, which is the tenant of a namespace that is in several.

    A quota whose parent is missing, in a cycle or too deep stands at the top. It is still held to the limits
    of all the quotas that its parents lead to.
    """

    def __init__(self, quotas: Sequence[Quota]) -> None:
        self._quotas = {quota.name: quota for quota in quotas}
        # By a quota's name: what is wrong with its place in the tree.
        self.faults: dict[str, Fault] = {}
        # By a quota's name: its level as it is stated, which is 1 at the top.
        self._levels: dict[str, int] = {}
        for name in self._quotas:
            self._find_levels(name)
        self._parents = {one.name: one.parent for one in quotas if one.parent and one.name not in self.faults}
        self._children = defaultdict[str, list[str]](list)
        for name, parent in self._parents.items():
            self._children[parent].append(name)
        departments = sorted(self._children, key=self._levels.__getitem__)
        for name in reversed(departments):
            self._add_up_guarantees(name)
        for name in departments:
            self._cut_guarantees_below(name)
        self._naming = defaultdict[str, list[str]](list)
        for quota in quotas:
            for namespace in quota.namespaces:
                self._naming[namespace].append(quota.name)
        self._lineages: dict[str, Lineage] = {}

    def lineage(self, namespace: str) -> Lineage:
        """Return the quotas above a namespace. One that is in no quota is a tenant by itself."""
        if namespace not in self._naming:
            alone = Quota(f"namespace {namespace}")
            return Lineage(alone, [alone], [alone], [alone])
        if namespace not in self._lineages:
            self._lineages[namespace] = self._lineage_under(self._naming[namespace])
        return self._lineages[namespace]

    def walk(self, parent: str = "", level: int = 0) -> Iterator[tuple[int, Quota]]:
        """Yield each quota with its level and with the guarantees in force, a parent before its children."""
        below = self._children.get(parent, ()) if parent else self._quotas.keys() - self._parents.keys()
        for name in sorted(below):
            yield level, self._quotas[name]
            yield from self.walk(name, level + 1)

    def _lineage_under(self, names: Sequence[str]) -> Lineage:
        paths = [self._path(name) for name in names]
        # A department may list its teams' namespaces too.
        above = {quota.name for path in paths for quota in path[1:]}
        paths = [path for path in paths if path[0].name not in above]
        tenant = paths[0][0]
        counting: dict[str, Quota] = {}
        for path in paths:
            name = path[0].name
            while name in self._quotas and name not in counting:
                counting[name] = self._quotas[name]
                name = counting[name].parent
        # A department's own namespaces take their turn among its teams, as one more team.
        itself = [Quota(f"{tenant.name} itself")] if tenant.name in self._children else []
        # A quota that guarantees nothing leaves its namespaces the guarantees of a wider one.
        guaranteeing = next((path for path in paths if any(quota.guarantees for quota in path)), paths[0])
        return Lineage(tenant, [*itself, *counting.values()], [*reversed(paths[0]), *itself], guaranteeing)

    def _path(self, name: str) -> list[Quota]:
        path = [self._quotas[name]]
        while path[-1].name in self._parents:
            path.append(self._quotas[path[-1].parent])
        return path

    def _find_levels(self, name: str) -> None:
        """Note the levels and the faults of this quota, and of those above it that have no level yet."""
        walked: dict[str, None] = {}
        while name in self._quotas and name not in self._levels and name not in walked:
            walked[name] = None
            name = self._quotas[name].parent
        below = list(walked)
        if name in walked:
            start = below.index(name)
            for member in below[start:]:
                self._levels[member] = 1
                problem = f"Its parent {self._quotas[member].parent} leads back to it"
                self.faults[member] = Fault("Cycle", f"{problem}. {_AT_THE_TOP}, and all limits hold")
            del below[start:]
        elif name and name not in self._quotas:
            problem = f"There is no PlacementQuota {name}, so no limit above it holds"
            self.faults[below[-1]] = Fault("ParentMissing", f"{problem}. {_AT_THE_TOP}")
        for level, member in enumerate(reversed(below), self._levels.get(name, 0) + 1):
            self._levels[member] = level
            if level > MAX_LEVELS:
                problem = f"It is at level {level}, and a tree may have {MAX_LEVELS}"
                self.faults[member] = Fault("TooDeep", f"{problem}. {_AT_THE_TOP}, and all limits hold")

    def _promised_below(self, name: str) -> Counter[Item]:
        total = Counter[Item]()
        for child in self._children[name]:
            total.update(self._quotas[child].guarantees)
        return total

    def _add_up_guarantees(self, name: str) -> None:
        """Where a parent states no guarantee, give it the sum of its children's, up to its limit."""
        quota, promised = self._quotas[name], self._promised_below(name)
        sums = {item: min(amount, quota.limits.get(item, amount)) for item, amount in promised.items()}
        self._quotas[name] = replace(quota, guarantees={**sums, **quota.guarantees})

    def _cut_guarantees_below(self, name: str) -> None:
        """Where the children are guaranteed more than their parent, cut each back in proportion."""
        for item, promised in self._promised_below(name).items():
            available = self._quotas[name].guarantees[item]
            if promised <= available:
                continue
            resource_class, model = item
            problem = (
                f"The quotas under {name} are guaranteed {words.amount_of(resource_class, promised, model)}, "
                f"and {name} has only {words.size(resource_class, available)}"
            )
            self.faults.setdefault(
                name, Fault("GuaranteesAboveParent", f"{problem}. Each is cut in proportion")
            )
            for child in map(self._quotas.__getitem__, self._children[name]):
                if child.guarantees.get(item):
                    cut = child.guarantees[item] * available // promised
                    self._quotas[child.name] = replace(child, guarantees={**child.guarantees, item: cut})
                    message = f"{problem}. This one's guarantee counts as {words.size(resource_class, cut)}"
                    self.faults.setdefault(child.name, Fault("GuaranteesAboveParent", message))
