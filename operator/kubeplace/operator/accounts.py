"""What tenants hold: the counters of card-seconds and cost."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from kubeplace.api.models import ModelNames
from kubeplace.cluster.client import Client
from kubeplace.placement.amounts import ONE
from kubeplace.placement.keys import namespace_of
from kubeplace.placement.measure import CARD_KINDS, measured
from kubeplace.policy.cost import holding_cost
from kubeplace.state.claims import Room, RoomKind
from kubeplace.state.mirror import Mirror

_TICK_SECONDS = 2.0
_BATCH = 500
# A namespace that has held nothing for this long loses its series, so that they do not pile up.
_IDLE_SECONDS = 3600.0


class _Rate(NamedTuple):
    """What a claim uses up, in billionths a second so that sums come back to 0. No model means the cost."""

    namespace: str
    supply: str
    model: str | None
    amount: int


@lru_cache(maxsize=4096)
def _shared(rates: tuple[_Rate, ...]) -> tuple[_Rate, ...]:
    return rates


class Accounts(Collector):
    def __init__(self, client: Client, mirror: Mirror) -> None:
        self._client, self._mirror = client, mirror
        self._changed: set[str] = set()
        self._models = ModelNames(mirror.ledger.forest)
        self._rates: dict[str, tuple[_Rate, ...]] = {}
        self._sums = Counter[tuple[str, str, str | None]]()
        self._totals = defaultdict[tuple[str, str, str | None], float](float)
        self._last_active: dict[tuple[str, str, str | None], float] = {}
        self._priced = False
        self._counted_until = time.monotonic()

    def consumer_changed(self, key: str) -> None:
        if key in self._rates or key in self._mirror.claims:
            self._changed.add(key)

    async def run(self) -> None:
        mirror = self._mirror
        epoch = -1
        prices = object()
        while True:
            # A node whose price changes has its claims counted again, which tells us of them.
            of_aggregates = [(one.price, one.card_price) for one in mirror.hosts.aggregates.values()]
            if epoch != mirror.ledger.epoch or prices != of_aggregates:
                former = self._models.by_spelling
                self._models = ModelNames(mirror.ledger.forest)
                if prices != of_aggregates or not former.items() <= self._models.by_spelling.items():
                    self._changed.update(mirror.claims)
                epoch, prices = mirror.ledger.epoch, of_aggregates
                providers = mirror.ledger.forest.providers.values()
                self._priced = any(map(any, of_aggregates)) or any(one.price for one in providers)
            self._advance_counters()
            # A room is charged only for the part that no other claim uses, which changes with those claims.
            self._changed.update(room.key for room in mirror.rooms.by_uid.values())
            while batch := list(islice(self._changed, _BATCH)):
                self._changed.difference_update(batch)
                for key in batch:
                    self._update_rates(key)
                await asyncio.sleep(0)
            await asyncio.sleep(_TICK_SECONDS)

    def _update_rates(self, key: str) -> None:
        mirror = self._mirror
        rates = []
        claim = mirror.claims.get(key)
        if claim and (not isinstance(claim, Room) or claim.kind is RoomKind.RESERVATION):
            holding = mirror.charged(claim)
            whose = namespace_of(key), holding.supply or "on-demand"
            for (name, resource_class), amount in measured(mirror.ledger.forest, holding.uses).items():
                if resource_class in CARD_KINDS:
                    rates.append(_Rate(*whose, self._models.of(name), amount * 10**9 // ONE))
            cost = self._priced and holding_cost(mirror.hosts, holding.node, holding.uses, holding.supply)
            if cost:
                rates.append(_Rate(*whose, None, round(cost * 10**9 / 3600)))
        for rate in self._rates.pop(key, ()):
            self._sums[rate[:3]] -= rate.amount
        for rate in rates:
            self._sums[rate[:3]] += rate.amount
        if rates:
            self._rates[key] = _shared(tuple(rates))

    def _advance_counters(self) -> None:
        now = time.monotonic()
        self._sums = +self._sums  # Drops the series that are at 0.
        for series, amount in self._sums.items():
            self._totals[series] += amount / 10**9 * (now - self._counted_until)
            self._last_active[series] = now
        for series in [series for series, last in self._last_active.items() if now - last > _IDLE_SECONDS]:
            del self._last_active[series], self._totals[series]
        self._counted_until = now

    def collect(self) -> Iterator[CounterMetricFamily]:
        labels = ["tenant_namespace", "supply"]
        cards = CounterMetricFamily(
            "kubeplace_card_seconds", "Cards held, shares included.", labels=[*labels, "model"]
        )
        cost = CounterMetricFamily("kubeplace_cost", "What has been held, at its prices.", labels=labels)
        for (namespace, supply, model), total in self._totals.items():
            if model is None:
                cost.add_metric([namespace, supply], total)
            else:
                cards.add_metric([namespace, supply, model], total)
        yield from (cards, cost)
