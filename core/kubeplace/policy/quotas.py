"""Quotas: what each tenant holds, against its guarantees and limits, and its dominant share of the fleet."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import ceil
from typing import NamedTuple, TypeAlias

from kubeplace.placement.amounts import ONE, Amount, Exact, format_amount
from kubeplace.placement.keys import namespace_of
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.measure import card_of, fleet_capacity, measured
from kubeplace.placement.names import FPGA, MEMORY, PGPU, VCPU
from kubeplace.placement.providers import Uses
from kubeplace.placement.rejections import Rejection
from kubeplace.placement.what_if import Undo

# A class, and the trait of a card's model or nothing.
Item: TypeAlias = tuple[str, str]
Charge: TypeAlias = tuple[tuple[Item, Exact], ...]

_MODEL = "CUSTOM_GPU_"
_DOMINANT = PGPU, FPGA, VCPU, MEMORY


@dataclass(frozen=True)
class Quota:
    name: str
    namespaces: frozenset[str] = frozenset()
    weight: float = 1
    guarantees: Mapping[Item, Amount] = field(default_factory=dict)
    limits: Mapping[Item, Amount] = field(default_factory=dict)
    # Seconds that a large pod waits before room is held for it.
    patience: int | None = None


@dataclass(frozen=True, slots=True)
class OverQuota(Rejection):
    quota: str
    item: Item
    excess: Amount
    limit: Amount

    def __str__(self) -> str:
        resource_class, model = self.item
        unit = f"card{'s' * (self.excess != ONE)}" if resource_class in (PGPU, FPGA) else resource_class
        what = f"{model.removeprefix(_MODEL)} {unit}".strip()
        limit = f"PlacementQuota {self.quota} has a limit of {format_amount(self.limit)}"
        return f"Over quota by {self.excess / ONE:.10g} {what}: {limit}"


# The released name of the measure.
shares_of = measured


class _Entry(NamedTuple):
    charge: Charge
    tentative: bool
    spot: bool


class _Account:
    def __init__(self) -> None:
        self.all, self.tentative, self.spot = (defaultdict[Item, Exact](int) for _ in range(3))

    def add(self, entry: _Entry, sign: int) -> None:
        for total, counts in ((self.all, True), (self.tentative, entry.tentative), (self.spot, entry.spot)):
            if counts:
                for item, amount in entry.charge:
                    total[item] += sign * amount

    def firm(self, item: Item) -> Exact:
        """Return the use without that of spot pods, which use up no guarantee."""
        return self.all[item] - self.spot[item]


@lru_cache(maxsize=4096)
def _shared(entry: _Entry) -> _Entry:
    return entry


class Quotas:
    """Consumers go by namespace/name. Nothing is counted while there is no quota.

    A namespace is held to the limits of all its quotas. Its tenant is the first of them, or else itself.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.quotas: Sequence[Quota] = ()
        # Called when the first quota appears, to count every consumer.
        self.recount: Callable[[], None] = lambda: None
        self._entries: dict[str, _Entry] = {}
        self._of_namespace: dict[str, list[Quota]] = {}
        self._accounts = defaultdict[str, _Account](_Account)
        self._capacity = -1, dict[str, Exact]()

    def __bool__(self) -> bool:
        return bool(self.quotas)

    def configure(self, quotas: Sequence[Quota]) -> None:
        if quotas == self.quotas:
            return
        first, entries = not self.quotas, self._entries if quotas else {}
        self.quotas, self._entries, self._of_namespace = quotas, {}, {}
        self._accounts.clear()
        for quota in quotas:
            for namespace in quota.namespaces:
                self._of_namespace.setdefault(namespace, []).append(quota)
        for consumer, entry in entries.items():
            self._put(consumer, entry)
        if first and quotas:
            self.recount()

    def count(self, consumer: str, uses: Uses, *, tentative: bool = False, spot: bool = False) -> None:
        if self.quotas:
            self._put(consumer, _shared(_Entry(self.charge(uses), tentative, spot)) if uses else None)

    def _put(self, consumer: str, entry: _Entry | None) -> None:
        former = self._entries.pop(consumer, None)
        self._entries.update({consumer: entry} if entry else {})
        if former or entry:
            for quota in self._quotas_of(namespace_of(consumer)):
                for version, sign in ((former, -1), (entry, 1)):
                    if version:
                        self._accounts[quota.name].add(version, sign)

    def saved(self, consumer: str) -> Undo:
        """Return a function that charges the consumer what it is charged now."""
        return partial(self._put, consumer, self._entries.get(consumer))

    def without(self, consumer: str) -> ExitStack:
        """Leave a consumer out until the end of a `with` block. Prefer `Mirror.what_if`."""
        undo = ExitStack()
        undo.callback(self.saved(consumer))
        self._put(consumer, None)
        return undo

    def charge(self, uses: Uses) -> Charge:
        """Return what these uses count as. A slice counts towards its card's model too."""
        forest, charge = self._ledger.forest, defaultdict[Item, Exact](int)
        for (name, resource_class), amount in measured(forest, uses).items():
            providers = filter(None, map(forest.providers.get, {name, card_of(forest, name)}))
            models = {trait for one in providers for trait in one.traits if trait.startswith(_MODEL)}
            for model in ("", *models):
                charge[resource_class, model] += amount
        return tuple(sorted(charge.items()))

    def _quotas_of(self, namespace: str) -> list[Quota]:
        return self._of_namespace.get(namespace) or [Quota(f"namespace {namespace}")]

    def tenant(self, namespace: str) -> Quota:
        return self._quotas_of(namespace)[0]

    def used(self, quota: Quota, item: Item) -> Amount:
        return round(self._accounts[quota.name].all[item])

    def limits(self, namespace: str) -> bool:
        return any(quota.limits for quota in self._of_namespace.get(namespace, ()))

    def is_capped(self, namespace: str) -> bool:
        """Return whether it is within one unit of a limit. Its share then says nothing of what it is owed."""
        limits = ((quota, *limit) for quota in self._quotas_of(namespace) for limit in quota.limits.items())
        return any(self.used(quota, item) + ONE > limit for quota, item, limit in limits)

    def refusal(self, namespace: str, charge: Charge) -> Rejection | None:
        """Return the limit that the namespace would pass if it held this much more."""
        return self._excess(namespace, charge, lambda account, item, amount: account.all[item] + amount)

    def conflict(self, consumer: str) -> Rejection | None:
        """Return the limit that this claim passes. Holds are one process's own, so they do not count."""
        charge = entry.charge if (entry := self._entries.get(consumer)) else ()
        return self._excess(
            namespace_of(consumer), charge, lambda a, item, _: a.all[item] - a.tentative[item]
        )

    def _excess(
        self, namespace: str, charge: Charge, total: Callable[[_Account, Item, Exact], Exact]
    ) -> Rejection | None:
        for quota in self._of_namespace.get(namespace, ()):
            for item, amount in charge:
                limit = quota.limits.get(item)
                if (
                    limit is not None
                    and (excess := total(self._accounts[quota.name], item, amount) - limit) > 0
                ):
                    return OverQuota(quota.name, item, ceil(excess), limit, curable=True)
        return None

    def share(self, tenant: Quota) -> float:
        """Return its largest share of any class that pods contend for, or that its quota names."""
        return self.share_of(tenant, self._accounts[tenant.name].all)

    def share_of(self, tenant: Quota, amounts: Mapping[Item, Exact]) -> float:
        if self._capacity[0] != self._ledger.epoch:
            capacity = fleet_capacity(self._ledger)
            self._capacity = self._ledger.epoch, capacity
        classes = {*_DOMINANT, *(name for name, _ in (*tenant.guarantees, *tenant.limits))}
        capacity = self._capacity[1]
        shares = (amounts.get((name, ""), 0) / capacity[name] for name in classes if capacity.get(name))
        return float(max(shares, default=0))

    def rank(self, namespace: str) -> tuple[bool, float]:
        """Return a value that puts tenants below a guarantee first, and then small weighted shares."""
        if not self.quotas:
            return True, 0
        tenant = self.tenant(namespace)
        account = self._accounts[tenant.name]
        short = any(account.firm(item) < amount for item, amount in tenant.guarantees.items())
        return not short, self.share(tenant) / tenant.weight

    def entitlement(self, namespace: str, charge: Charge) -> frozenset[Item]:
        """Return what of this is guaranteed: nothing if it passes a guarantee, or if its cards have none."""
        tenant = self.tenant(namespace)
        covered = {item: amount for item, amount in charge if item in tenant.guarantees}
        account = self._accounts[tenant.name]
        within = all(
            account.firm(item) + amount <= tenant.guarantees[item] for item, amount in covered.items()
        )
        cards = {item for item, _ in charge if item[0] in (PGPU, FPGA)}
        return frozenset(covered if within and (not cards or cards & covered.keys()) else ())

    def items_of(self, consumer: str) -> set[Item]:
        return {item for item, _ in entry.charge} if (entry := self._entries.get(consumer)) else set()

    def is_guaranteed(self, consumer: str) -> bool:
        """Return whether it holds something that its tenant is guaranteed, and has not borrowed."""
        nothing_more = tuple((item, 0) for item in self.items_of(consumer))
        return bool(self.entitlement(namespace_of(consumer), nothing_more))
