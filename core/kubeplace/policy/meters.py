"""What a quota has used: an average in which the past fades, and the hours of each budget's period.

A meter reads no clock. The operator, or a simulator, tells it what was held from when to when, and gives its
`reading` to `Quotas.past`. Every other process gets that reading from the quota's status.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from kubeplace.placement.names import FPGA, MEMORY, PGPU, VCPU
from kubeplace.policy.budgets import Budget, BudgetSpent
from kubeplace.policy.quota_tree import Item

HALF_LIFE_SECONDS = 86400.0
AVERAGED: tuple[Item, ...] = tuple((name, "") for name in (PGPU, FPGA, VCPU, MEMORY))

# What a budget counts, and the seconds of its period.
Tab: TypeAlias = tuple[Item, int]


class Spending(NamedTuple):
    """The hours that were used in the period that began at `since`."""

    since: float
    hours: float = 0


@dataclass(frozen=True)
class Reading:
    """All use up to `until`, in seconds since 1970. Averages are in whole units, such as cards."""

    until: float
    average: Mapping[Item, float] = field(default_factory=dict)
    spending: Mapping[Tab, Spending] = field(default_factory=dict)

    def spent(self, quota: str, budgets: Iterable[Budget]) -> list[BudgetSpent]:
        """Return a rejection for each of the budgets that has no hours left."""
        found = []
        for budget in budgets:
            spending = self.spending.get((budget.item, budget.period))
            used, renews = (spending.hours, spending.since + budget.period) if spending else (0, None)
            if used >= budget.hours:
                found.append(BudgetSpent(quota, budget, used, renews))
        return found


class Meter:
    """It carries on from a reading, and ignores whatever it is told of the time before that."""

    def __init__(self, reading: Reading, half_life: float = HALF_LIFE_SECONDS) -> None:
        self._half_life = half_life
        self._began = self._until = reading.until
        self._average = {item: reading.average.get(item, 0.0) for item in AVERAGED}
        self._spending = dict(reading.spending)

    def set_budgets(self, budgets: Iterable[Budget], now: float) -> None:
        """Begin the first period of each budget that is new, and forget those that are gone."""
        tabs = ((budget.item, budget.period) for budget in budgets)
        self._spending = {tab: self._spending.get(tab, Spending(int(now))) for tab in tabs}

    def add(self, item: Item, amount: float, start: float, end: float) -> None:
        """Count so many units as held between these times. Spans may come in any order."""
        start = max(start, self._began)
        if start >= end:
            return
        self._advance(end)
        if item in self._average:
            self._average[item] += amount * (self._left_of(end) - self._left_of(start))
        for tab, (since, hours) in self._spending.items():
            if tab[0] == item and since < end:
                self._spending[tab] = Spending(since, hours + amount * (end - max(start, since)) / 3600)

    def reading(self, now: float) -> Reading:
        """Return the figures at this time, to which all use must have been added."""
        self._advance(now)
        average = {item: max(amount, 0) for item, amount in self._average.items()}
        spending = {tab: one._replace(hours=max(one.hours, 0)) for tab, one in self._spending.items()}
        return Reading(self._until, average, spending)

    def _left_of(self, moment: float) -> float:
        return float(2 ** ((moment - self._until) / self._half_life))

    def _advance(self, now: float) -> None:
        if now <= self._until:
            return
        former, self._until = self._until, now
        self._average = {item: amount * self._left_of(former) for item, amount in self._average.items()}
        for tab, (since, _) in self._spending.items():
            period = tab[1]
            if now >= since + period:
                self._spending[tab] = Spending(since + (now - since) // period * period)
