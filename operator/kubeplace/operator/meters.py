"""Meters each PlacementQuota's use, and publishes the readings in its status for every other process."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kubeplace.api.past_use import past_use_status
from kubeplace.cluster.client import Client, ClusterError, path
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.operator.accounts import Accounts, Span
from kubeplace.placement import words
from kubeplace.placement.amounts import ONE
from kubeplace.policy.budgets import Budget, hours_text
from kubeplace.policy.meters import HALF_LIFE_SECONDS, Meter, Reading
from kubeplace.policy.quota_tree import Quota
from kubeplace.state.mirror import Mirror

log = logging.getLogger(__name__)

_TICK_SECONDS = 2.0
# A change in what a quota holds is published within the first, and steady use after the second.
_LOOK_SECONDS, _REFRESH_SECONDS = 30.0, 600.0
# A short half-life needs more readings: so many in each.
_READINGS_A_HALF_LIFE = 20
# A budget's hours are published whenever they have grown by this part of it.
_NOTICEABLE = 0.01


@dataclass
class _Metered:
    uid: str
    meter: Meter
    published: Reading
    # The budgets and the sum of the quota's rates, as of the published reading.
    budgets: Sequence[Budget] | None = None
    rate: float = 0


class Meters:
    def __init__(
        self,
        client: Client,
        mirror: Mirror,
        accounts: Accounts,
        half_life: float = HALF_LIFE_SECONDS,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._client, self._mirror, self._accounts = client, mirror, accounts
        self._half_life, self._clock = half_life, clock
        self._refresh_seconds = min(_REFRESH_SECONDS, half_life / _READINGS_A_HALF_LIFE)
        self._metered: dict[str, _Metered] = {}
        self._looked = 0.0

    async def run(self) -> None:
        self._follow_quotas()
        since = min((one.published.until for one in self._metered.values()), default=self._clock.wall())
        await self._accounts.follow(self._add, since)
        while True:
            self._follow_quotas()
            is_time = self._clock.wall() - self._looked >= min(_LOOK_SECONDS, self._refresh_seconds)
            if self._metered and (is_time or any(map(self._is_urgent, self._mirror.hosts.quotas.quotas))):
                await self._publish()
            await asyncio.sleep(_TICK_SECONDS)

    def _follow_quotas(self) -> None:
        """Give each new quota a meter, which carries on from its status."""
        catalogue, now = self._mirror.catalogue, self._clock.wall()
        former, self._metered = self._metered, {}
        for name in catalogue.quotas:
            metered, uid = former.get(name), catalogue.quota_uids.get(name, "")
            if metered is None or metered.uid != uid:
                reading = self._mirror.hosts.quotas.past.readings.get(name) or Reading(now)
                metered = _Metered(uid, Meter(reading, self._half_life), reading)
            metered.meter.set_budgets(catalogue.budgets_of(name), now)
            self._metered[name] = metered

    def _add(self, span: Span) -> None:
        series = span.series
        for name in span.quotas if series.is_item else ():
            if name in self._metered:
                self._metered[name].meter.add((series.measure, series.model), span.rate, span.start, span.end)

    def _is_urgent(self, quota: Quota) -> bool:
        """Return whether one of its budgets is new, or may have been spent or renewed since the last look."""
        metered, budgets = self._metered[quota.name], self._mirror.catalogue.budgets_of(quota.name)
        if metered.budgets != budgets:
            return True
        if not budgets:
            return False
        now = self._clock.wall()
        reading = metered.meter.reading(now)
        spending = {}
        for tab, one in reading.spending.items():
            held = self._mirror.hosts.quotas.used(quota, tab[0]) / ONE
            spending[tab] = one._replace(hours=one.hours + held * (now - self._looked) / 3600)
        return _has_turned(metered.published, replace(reading, spending=spending), budgets)

    async def _publish(self) -> None:
        now = self._looked = self._accounts.settle()
        rates = Counter[str]()
        for series, quotas, rate in self._accounts.held():
            if series.is_item:
                rates.update(dict.fromkeys(quotas, round(rate * ONE)))
        # Nobody reads a share while nothing runs and nothing waits, so its fading is then not published.
        is_busy = bool(rates or self._mirror.roster.unbound)
        budgets_of = self._mirror.catalogue.budgets_of
        # All are read before the first write, since more use is added meanwhile.
        due = [
            (name, metered, metered.meter.reading(now), budgets_of(name))
            for name, metered in self._metered.items()
        ]
        for name, metered, reading, budgets in due:
            has_changed = (metered.budgets, metered.rate) != (budgets, rates[name])
            if has_changed or self._is_outdated(metered, reading, budgets, is_busy=is_busy):
                status = {"pastUse": past_use_status(reading), "budget": _summary(reading, budgets) or None}
                try:
                    await self._client.patch(path("placementquotas", name, "", "status"), {"status": status})
                except ClusterError as error:
                    log.warning("cannot write the past use of PlacementQuota %s: %s", name, error)
                    return
                metered.published, metered.budgets, metered.rate = reading, budgets, rates[name]

    def _is_outdated(
        self, metered: _Metered, reading: Reading, budgets: Sequence[Budget], *, is_busy: bool
    ) -> bool:
        published = metered.published
        if _has_turned(published, reading, budgets):
            return True
        for budget in budgets:
            tab = budget.item, budget.period
            before, now = published.spending[tab], reading.spending[tab]
            if 0 < budget.hours * _NOTICEABLE <= now.hours - before.hours and before.hours < budget.hours:
                return True
        is_fading = any(amount * ONE >= 1 for amount in published.average.values())
        is_old = reading.until - published.until >= self._refresh_seconds
        return is_old and bool(metered.rate or (is_busy and is_fading))


def _has_turned(published: Reading, reading: Reading, budgets: Sequence[Budget]) -> bool:
    """Return whether a budget has been spent, or one that had been used has begun a new period."""
    for tab, before in published.spending.items():
        if before.hours and before.since != reading.spending[tab].since:
            return True
    return [one.budget for one in published.spent("", budgets)] != [
        one.budget for one in reading.spent("", budgets)
    ]


def _summary(reading: Reading, budgets: Sequence[Budget]) -> str:
    """Return the budgets as `kubectl get` shows them, such as `120/5000 card-hours`."""
    spent = {one.budget: one for one in reading.spent("", budgets)}
    parts = []
    for budget in budgets:
        used = reading.spending[budget.item, budget.period].hours
        resource_class, model = budget.item
        unit = f"{words.model_name(model)} {words.hours_of(resource_class)}".lstrip()
        state = f" spent until {spent[budget].renews_at}" if budget in spent and budget.hours else ""
        parts.append(f"{hours_text(used)}/{hours_text(budget.hours)} {unit}{state}")
    return ", ".join(parts)
