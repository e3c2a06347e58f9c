"""What the quotas' past use means for decisions: who is ahead in fair share, and whose budget is spent."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from kubeplace.placement.amounts import ONE
from kubeplace.policy.budgets import Budget, BudgetSpent
from kubeplace.policy.meters import Reading
from kubeplace.policy.quota_tree import Item, Quota

if TYPE_CHECKING:
    from kubeplace.policy.quotas import Quotas


class PastUse:
    """It holds readings as they were given, so processes with the same readings decide alike."""

    def __init__(self, quotas: "Quotas") -> None:
        self._quotas = quotas
        self.readings: dict[str, Reading] = {}
        # By the name of each quota that has any.
        self.spent: dict[str, Sequence[BudgetSpent]] = {}
        # What the shares were worked out from; each quota's; and that of a tenant without a quota.
        self._source: tuple[int, Sequence[Quota]] | None = None
        self._shares: dict[str, float] = {}
        self._typical = 0.0

    def put(self, name: str, reading: Reading | None, budgets: Iterable[Budget] = ()) -> bool:
        """Take in a quota's reading, and return whether that changes which of its budgets are spent."""
        self._source = None
        self.readings.pop(name, None)
        if reading:
            self.readings[name] = reading
        former, spent = self.spent.pop(name, ()), (reading or Reading(0)).spent(name, budgets)
        if spent:
            self.spent[name] = spent
        return [one.budget for one in former] != [one.budget for one in spent]

    def share(self, quota: Quota, epoch: int) -> float:
        """Return its average dominant share in the past, of the fleet as it is in this epoch of the ledger.

        Nothing is stored of a tenant without a quota. It counts as level with those that have used the fleet.
        """
        if not self.readings:
            return 0
        if not (self._source and self._source[0] == epoch and self._source[1] is self._quotas.quotas):
            self._source = epoch, self._quotas.quotas
            self._shares = {one.name: self._share_of(one) for one in self._quotas.quotas}
            weighted = sum(self._shares[one.name] ** 2 / one.weight for one in self._quotas.quotas)
            self._typical = weighted and weighted / sum(self._shares.values())
        return self._shares.get(quota.name, self._typical * quota.weight)

    def _share_of(self, quota: Quota) -> float:
        average = self.readings.get(quota.name, Reading(0)).average
        return self._quotas.share_of(quota, {item: round(amount * ONE) for item, amount in average.items()})

    def spent_by(self, namespace: str) -> list[BudgetSpent]:
        """Return the spent budgets of all the quotas that count the namespace."""
        quotas = self._quotas.counting(namespace) if self.spent else ()
        return [one for quota in quotas for one in self.spent.get(quota.name, ())]

    def refusal(self, namespace: str, items: Iterable[Item], *, spot: bool) -> BudgetSpent | None:
        """Return the budget that keeps a new pod from these items. Of several, it is renewed last."""
        wanted = set(items)
        spent = (one for one in self.spent_by(namespace) if one.budget.item in wanted)
        refusing = (one for one in spent if not (spot and one.budget.then_spot))
        return max(refusing, key=lambda one: one.renews or 0, default=None)
