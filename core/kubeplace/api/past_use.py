"""The parts of a PlacementQuota that are about time: a budget, and the past use in its status."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from kubeplace.api.names import Json
from kubeplace.api.schema import Model, Time, time_text
from kubeplace.placement.durations import seconds_in
from kubeplace.policy.budgets import Budget
from kubeplace.policy.meters import Reading, Spending
from kubeplace.policy.quota_tree import Item

_Figure = Annotated[float, Field(ge=0, le=1e15)]


class BudgetSpec(Model):
    hours: _Figure
    """For PGPU these are card-hours, shares included."""
    period: Annotated[str, StringConstraints(pattern=r"^[1-9][0-9]{0,3}[dhms]$", max_length=5)] = "30d"
    """Such as 30d or 12h. The hours are renewed after each. Default: 30d."""
    when_spent: Literal["Wait", "Spot"] = "Wait"
    """Whether new pods then wait, or run as spot. Default: Wait."""

    def to_core(self, item: Item) -> Budget:
        return Budget(item, self.hours, seconds_in(self.period, "period"), self.when_spent == "Spot")


class AverageUse(Model):
    resource_class: str
    amount: _Figure


class PeriodUse(Model):
    resource_class: str
    trait: str = ""
    """The trait of the budget's model."""
    period_seconds: Annotated[int, Field(ge=1, le=10**9)]
    since: Time
    hours: _Figure


class PastUseStatus(Model):
    until: Time
    """All use up to this moment is counted, and none after it."""
    average: list[AverageUse] = []
    """What it has held, with the weight of the past halved in each half-life."""
    budgets: list[PeriodUse] = []
    """What it has used in each budget's present period."""

    def to_core(self) -> Reading:
        average = {(one.resource_class, ""): one.amount for one in self.average}
        spending = {
            ((one.resource_class, one.trait), one.period_seconds): Spending(one.since.timestamp(), one.hours)
            for one in self.budgets
        }
        return Reading(self.until.timestamp(), average, spending)


def past_use_status(reading: Reading) -> Json:
    """Return the reading as a quota's `status.pastUse`."""
    average = [{"resourceClass": item[0], "amount": amount} for item, amount in reading.average.items()]
    budgets = [
        {"resourceClass": name, "periodSeconds": period, "since": time_text(since), "hours": hours}
        | ({"trait": trait} if trait else {})
        for ((name, trait), period), (since, hours) in reading.spending.items()
    ]
    return {"until": time_text(reading.until), "average": average, "budgets": budgets}
