"""Quotas: what each tenant holds, against its guarantees and limits, and its dominant share of the fleet."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from math import ceil
from typing import NamedTuple, TypeAlias

from kubeplace.placement import words
from kubeplace.placement.amounts import ONE, Amount, Exact
from kubeplace.placement.keys import ANOTHER_TENANT, namespace_of
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.measure import card_of, fleet_capacity, measured
from kubeplace.placement.names import FPGA, MEMORY, PGPU, VCPU
from kubeplace.placement.providers import Uses
from kubeplace.placement.rejections import Rejection
from kubeplace.placement.what_if import Undo
from kubeplace.policy.past_use import PastUse
from kubeplace.policy.quota_tree import MODEL_PREFIX, QuotaTree
from kubeplace.policy.quota_tree import Item as Item
from kubeplace.policy.quota_tree import Quota as Quota

Charge: TypeAlias = tuple[tuple[Item, Exact], ...]
# By a quota's name, what its guarantees cover of a request. A quota that covers nothing is left out.
Cover: TypeAlias = Mapping[str, frozenset[Item]]

_DOMINANT = PGPU, FPGA, VCPU, MEMORY


@dataclass(frozen=True, slots=True)
class OverQuota(Rejection):
    quota: str
    item: Item
    excess: Amount
    limit: Amount

    def __str__(self) -> str:
        resource_class, model = self.item
        excess = words.amount_of(resource_class, self.excess, model)
        if resource_class in (PGPU, FPGA):
            # A quota counts physical cards, of which a slice is a part.
            cards = f"{words.model_name(model)} card{'s' * (self.excess != ONE)}".strip()
            excess = f"{words.size(resource_class, self.excess)} {cards}"
        limit = words.size(resource_class, self.limit)
        return f"Over quota by {excess}: PlacementQuota {self.quota} has a limit of {limit}"


# The released name of the measure.
shares_of = measured


class _Entry(NamedTuple):
    charge: Charge
    tentative: bool
    spot: bool
    drains: bool


class _Account:
    """`had` is `all` without the room that is held as it drains, which others still use."""

    def __init__(self) -> None:
        self.all, self.tentative, self.spot, self.had = (defaultdict[Item, Exact](int) for _ in range(4))

    def add(self, entry: _Entry, sign: int) -> None:
        parts = (self.tentative, entry.tentative), (self.spot, entry.spot), (self.had, not entry.drains)
        for total, counts in ((self.all, True), *parts):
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

    A namespace is held to the limits of all its quotas, and of those above them in the `tree`.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.quotas: Sequence[Quota] = ()
        self.past = PastUse(self)
        # Called when the first quota appears, to count every consumer.
        self.recount: Callable[[], None] = lambda: None
        # Whether a consumer is room that the queue holds. That counts for limits, and not for the order.
        self.drains: Callable[[str], bool] = lambda _: False
        self._entries: dict[str, _Entry] = {}
        self._capacity = -1, dict[str, Exact]()

    def __bool__(self) -> bool:
        return bool(self.quotas)

    def configure(self, quotas: Sequence[Quota]) -> None:
        if quotas == self.quotas:
            return
        first, self.quotas = not self.quotas, quotas
        # These are made when they are next needed, so that a list of many quotas makes them once.
        for name in ("tree", "_accounts", "_names"):
            vars(self).pop(name, None)
        if not quotas:
            self._entries = {}
        elif first:
            self.recount()

    @cached_property
    def tree(self) -> QuotaTree:
        return QuotaTree(self.quotas)

    @cached_property
    def _names(self) -> set[str]:
        return {quota.name for quota in self.quotas}

    @cached_property
    def _accounts(self) -> defaultdict[str, _Account]:
        accounts = defaultdict[str, _Account](_Account)
        for consumer, entry in self._entries.items():
            for quota in self.counting(namespace_of(consumer)):
                accounts[quota.name].add(entry, 1)
        return accounts

    def count(self, consumer: str, uses: Uses, *, tentative: bool = False, spot: bool = False) -> None:
        if self.quotas:
            # Held room is not checked against a limit when it is claimed, so it must fail no pod's claim.
            drains = self.drains(consumer)
            entry = _Entry(self.charge(uses), tentative or drains, spot, drains) if uses else None
            self._put(consumer, entry and _shared(entry))

    def hold(self, consumer: str, charge: Charge) -> None:
        """Count a charge in this process alone, until the consumer is counted anew."""
        if self.quotas:
            self._put(consumer, _Entry(charge, tentative=True, spot=False, drains=False))

    def _put(self, consumer: str, entry: _Entry | None) -> None:
        accounts = self._accounts
        former = self._entries.pop(consumer, None)
        self._entries.update({consumer: entry} if entry else {})
        if former or entry:
            for quota in self.counting(namespace_of(consumer)):
                for version, sign in ((former, -1), (entry, 1)):
                    if version:
                        accounts[quota.name].add(version, sign)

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
            models = {trait for one in providers for trait in one.traits if trait.startswith(MODEL_PREFIX)}
            for model in ("", *models):
                charge[resource_class, model] += amount
        return tuple(sorted(charge.items()))

    def counting(self, namespace: str) -> Sequence[Quota]:
        """Return all the quotas that count what the namespace holds, the nearest first."""
        return self.tree.lineage(namespace).counting

    def names_of(self, namespace: str) -> tuple[str, ...]:
        """Return the names of the PlacementQuotas that count the namespace, which may be none."""
        return tuple(quota.name for quota in self.counting(namespace) if quota.name in self._names)

    def shown_to(self, namespace: str, name: str) -> str:
        """Return a quota's or a tenant's name if that counts the namespace, and else "another tenant"."""
        return name if any(quota.name == name for quota in self.counting(namespace)) else ANOTHER_TENANT

    def tenant(self, namespace: str) -> Quota:
        return self.tree.lineage(namespace).tenant

    def used(self, quota: Quota, item: Item) -> Amount:
        return round(self._accounts[quota.name].all[item])

    def limits(self, namespace: str) -> bool:
        return any(quota.limits for quota in self.counting(namespace))

    def headroom(self, namespace: str) -> dict[Item, Exact]:
        """Return how much more the namespace may hold of each item that one of its quotas limits."""
        left: dict[Item, Exact] = {}
        for quota in self.counting(namespace):
            for item, limit in quota.limits.items():
                own = limit - self._accounts[quota.name].all[item]
                left[item] = min(own, left.get(item, own))
        return left

    def is_capped(self, namespace: str) -> bool:
        """Return whether it is within one unit of a limit, or out of budget, so that it is owed no more."""
        limits = ((quota, *limit) for quota in self.counting(namespace) for limit in quota.limits.items())
        is_full = any(self.used(quota, item) + ONE > limit for quota, item, limit in limits)
        return is_full or bool(self.past.spent_by(namespace))

    def refusal(
        self, namespace: str, charge: Charge, planned: Mapping[str, Mapping[Item, Exact]] | None = None
    ) -> OverQuota | None:
        """Return the limit that the namespace would pass if it held this much more.

        `planned` has, by a quota's name, what is to count in it besides what it holds.
        """

        def total(name: str, item: Item, amount: Exact) -> Exact:
            besides = planned.get(name, {}).get(item, 0) if planned else 0
            return self._accounts[name].all[item] + besides + amount

        return self._excess(namespace, charge, total)

    def conflict(self, consumer: str) -> Rejection | None:
        """Return the limit that this claim passes. Holds are one process's own, so they do not count."""

        def total(name: str, item: Item, _: Exact) -> Exact:
            return self._accounts[name].all[item] - self._accounts[name].tentative[item]

        entry = self._entries.get(consumer)
        return self._excess(namespace_of(consumer), entry.charge, total) if entry else None

    def _excess(
        self, namespace: str, charge: Charge, total: Callable[[str, Item, Exact], Exact]
    ) -> OverQuota | None:
        for quota in self.counting(namespace):
            for item, amount in charge:
                limit = quota.limits.get(item)
                if limit is not None and (excess := total(quota.name, item, amount) - limit) > 0:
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
        """Return the first of its `ranks`, which is all of them where no quota has a parent."""
        return self.ranks(namespace)[0]

    def ranks(self, namespace: str) -> tuple[tuple[bool, float], ...]:
        """Return a value for each level of the tree, from the top down, and the lower goes first.

        Each says whether all guarantees from that level down are met, and then gives the weighted share,
        which is the sum of the present share and the average past one.
        """
        if not self.quotas:
            return ((True, 0),)
        lineage = self.tree.lineage(namespace)
        short = {quota.name for quota in lineage.guaranteeing if self._is_short(quota)}
        ranks = []
        for quota in lineage.weighing:
            share = self.share_of(quota, self._accounts[quota.name].had)
            share += self.past.share(quota, self._ledger.epoch)
            ranks.append((not short, share / quota.weight))
            short.discard(quota.name)
        return tuple(ranks)

    def _is_short(self, quota: Quota) -> bool:
        account = self._accounts[quota.name]
        return any(account.firm(item) < amount for item, amount in quota.guarantees.items())

    def most_unmet(self, namespace: str, resource_class: str) -> Exact:
        """Return the most of this class that one of the namespace's guarantees could still cover."""
        unmet = (
            amount - self._accounts[quota.name].firm(item)
            for quota in self.guarantors(namespace)
            for item, amount in quota.guarantees.items()
            if item[0] == resource_class
        )
        return max((0, *unmet))

    def guarantors(self, namespace: str, against: str | None = None) -> Sequence[Quota]:
        """Return the quotas whose guarantees the namespace may use, from the bottom up.

        `against` another namespace, those that the two have in common decide nothing, and are left out.
        """
        own = self.tree.lineage(namespace).guaranteeing
        if against is None:
            return own
        common = {quota.name for quota in self.tree.lineage(against).guaranteeing}
        return [quota for quota in own if quota.name not in common]

    def reclaim_grace(self, namespace: str) -> int | None:
        """Return the grace that its borrowers get, from the nearest of its guarantors that sets one."""
        graces = (quota.reclaim_grace for quota in self.guarantors(namespace))
        return next((grace for grace in graces if grace is not None), None)

    def cover(self, namespace: str, charge: Charge) -> Cover:
        """Return what of this is guaranteed at each level."""
        levels = ((quota.name, self._covered_by(quota, charge)) for quota in self.guarantors(namespace))
        return {name: items for name, items in levels if items}

    def _covered_by(self, quota: Quota, charge: Charge) -> frozenset[Item]:
        """Return what of this it guarantees: nothing if it passes a guarantee, or if its cards have none."""
        covered = {item: amount for item, amount in charge if item in quota.guarantees}
        account = self._accounts[quota.name]
        within = all(
            account.firm(item) + amount <= quota.guarantees[item] for item, amount in covered.items()
        )
        cards = {item for item, _ in charge if item[0] in (PGPU, FPGA)}
        return frozenset(covered if within and (not cards or cards & covered.keys()) else ())

    def entitlement(self, namespace: str, charge: Charge) -> frozenset[Item]:
        """Return what of this is guaranteed at any level."""
        return frozenset[Item]().union(*self.cover(namespace, charge).values())

    def items_of(self, consumer: str) -> set[Item]:
        return {item for item, _ in entry.charge} if (entry := self._entries.get(consumer)) else set()

    def is_guaranteed(self, consumer: str, against: str | None = None) -> bool:
        """Return whether one of its `guarantors` covers what it holds, so that it has not borrowed that."""
        nothing_more = tuple((item, 0) for item in self.items_of(consumer))
        guarantors = self.guarantors(namespace_of(consumer), against)
        return any(self._covered_by(quota, nothing_more) for quota in guarantors)
