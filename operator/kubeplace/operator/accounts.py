"""What tenants hold, and for how long: the counters of card-seconds and cost, and spans for followers."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, TypeAlias

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from kubeplace.api.models import ModelNames
from kubeplace.cluster.batches import for_each
from kubeplace.cluster.client import Client
from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.operator.endings import ended_at
from kubeplace.placement.amounts import ONE
from kubeplace.placement.measure import CARD_KINDS, measured
from kubeplace.policy.cost import holding_cost
from kubeplace.policy.meters import AVERAGED
from kubeplace.policy.quotas import Item, Quota
from kubeplace.state.claims import Claim, Room, RoomKind
from kubeplace.state.mirror import Mirror

CARDS, COST = "cards", "cost"
_TICK_SECONDS = 2.0
_BATCH = 500
# A namespace that has held nothing for this long loses its series, so that they do not pile up.
_IDLE_SECONDS = 3600.0
# Rates are whole billionths a second, so that their sums come back to 0.
_UNIT = 10**9


class Series(NamedTuple):
    """One thing that a namespace uses up: the `CARDS` of a model, their `COST`, or an item of its quotas.

    An item has its resource class for a measure, and its trait for a model.
    """

    namespace: str
    supply: str
    measure: str
    model: str

    @property
    def is_item(self) -> bool:
        return self.measure not in (CARDS, COST)


class Span(NamedTuple):
    """So much a second was used between two times. A negative `rate` takes back what was told before."""

    series: Series
    quotas: tuple[str, ...]
    rate: float
    start: float
    end: float


_Rates: TypeAlias = tuple[tuple[Series, int], ...]


@dataclass(slots=True)
class _Flow:
    """The sum of the claims' rates in one series. Followers have been told of it up to `since`."""

    rate: int
    since: float
    quotas: tuple[str, ...]


@lru_cache(maxsize=4096)
def _shared(rates: _Rates) -> _Rates:
    return rates


class Accounts(Collector):
    def __init__(self, client: Client, mirror: Mirror, clock: Clock = SYSTEM_CLOCK) -> None:
        self._client, self._mirror, self._clock = client, mirror, clock
        # By key, when the first change was seen that is not counted yet.
        self._changed: dict[str, float] = {}
        self._models = ModelNames(mirror.ledger.forest)
        self._epoch, self._prices, self._priced = -1, object(), False
        self._quotas: Sequence[Quota] = ()
        # The items that any quota's meter counts.
        self._metered: set[Item] = set()
        # By key: a claim's rates, and since when it has had them.
        self._rates: dict[str, tuple[_Rates, float]] = {}
        self._flows: dict[Series, _Flow] = {}
        # By key, the claims whose pods had ended when this process began: their rates, start and end.
        self._ended: dict[str, tuple[_Rates, float, float]] = {}
        self._followers: list[Callable[[Span], None]] = []
        self._caught_up = asyncio.Event()
        self._totals = defaultdict[Series, float](float)
        self._last_active: dict[Series, float] = {}
        self._counted_until = 0.0
        # Grows with each change of the cards that are held, or of their cost.
        self.version = 0

    def consumer_changed(self, key: str) -> None:
        if key in self._rates or key in self._mirror.claims:
            self._changed.setdefault(key, self._clock.wall())

    async def follow(self, follower: Callable[[Span], None], since: float) -> None:
        """Tell the follower of all use after `since` that the cluster still shows, and from then on of all.

        It hears of what is still held only when somebody calls `settle`.
        """
        await self._caught_up.wait()
        now = self.settle()
        running = ((rates, start, now) for rates, start in self._rates.values())
        sums = Counter[tuple[Series, float, float]]()
        for rates, start, end in (*running, *self._ended.values()):
            for series, rate in rates:
                sums[series, max(start, since), min(end, now)] += rate
        for (series, start, end), rate in sums.items():
            if start < end:
                follower(Span(series, self._quotas_of(series), rate / _UNIT, start, end))
        self._followers.append(follower)

    def settle(self) -> float:
        """Tell the followers of all use until now, and return that time."""
        now = self._clock.wall()
        for series, flow in self._flows.items():
            self._tell(series, flow, flow.rate, flow.since, now)
            flow.since = max(flow.since, now)
        return now

    def held(self) -> Iterator[tuple[Series, tuple[str, ...], float]]:
        """Yield each series in use, with its namespace's quotas and its rate."""
        for series, flow in self._flows.items():
            yield series, flow.quotas, flow.rate / _UNIT

    async def run(self) -> None:
        await self._catch_up()
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._advance_counters()
            self._notice_quotas()
            mirror, now = self._mirror, self._clock.wall()
            # A room is charged only for the part that no other claim uses, which changes with those claims.
            rooms = (room.key for room in mirror.rooms.by_uid.values())
            are_new = self._notice_prices(), self._notice_items()
            for key in mirror.claims if any(are_new) else rooms:
                self._changed.setdefault(key, now)
            await self._count_changes()

    async def _catch_up(self) -> None:
        """Count each claim from its creation, and one whose pod has ended until that end."""
        mirror = self._mirror
        self._notice_quotas()
        self._notice_prices()
        self._notice_items()
        self._changed = {key: claim.created for key, claim in mirror.claims.items()}
        # These come before any wait, since they change when the claims of ended pods are released.
        left = [
            (claim, self._rates_of(claim))
            for key, claim in mirror.claims.items()
            if claim.pod_uid and key not in mirror.pods
        ]
        self._count([room.key for room in mirror.rooms.by_uid.values()])
        left = [(claim, rates) for claim, rates in left if rates]
        ends = await for_each(left, lambda one: ended_at(self._client, one[0]))
        for (claim, rates), end in zip(left, ends, strict=True):
            if end is not None:
                self._ended[claim.key] = rates, claim.created, end
        await self._count_changes()
        self._counted_until = self._clock.wall()
        self._caught_up.set()

    def _notice_prices(self) -> bool:
        """Return whether any claim's rates may have changed. A node's own price has its claims recounted."""
        mirror, former = self._mirror, (self._prices, self._models.by_spelling)
        prices = [(one.price, one.card_price) for one in mirror.hosts.aggregates.values()]
        if (self._epoch, self._prices) == (mirror.ledger.epoch, prices):
            return False
        self._epoch, self._prices = mirror.ledger.epoch, prices
        self._models = ModelNames(mirror.ledger.forest)
        providers = mirror.ledger.forest.providers.values()
        self._priced = any(map(any, prices)) or any(one.price for one in providers)
        return former[0] != prices or not former[1].items() <= self._models.by_spelling.items()

    def _notice_items(self) -> bool:
        """Return whether other items are to be metered than before."""
        catalogue, former = self._mirror.catalogue, self._metered
        budgeted = (budget.item for name in catalogue.quotas for budget in catalogue.budgets_of(name))
        self._metered = {*AVERAGED, *budgeted} if catalogue.quotas else set()
        return self._metered != former

    def _notice_quotas(self) -> None:
        """Leave past use with the quotas that a namespace had, and give what follows to those it has now."""
        if self._quotas is self._mirror.hosts.quotas.quotas:
            return
        self._quotas = self._mirror.hosts.quotas.quotas
        self.settle()
        for series, flow in self._flows.items():
            former, flow.quotas = flow.quotas, self._quotas_of(series)
            self.version += former != flow.quotas and not series.is_item

    def _quotas_of(self, series: Series) -> tuple[str, ...]:
        return self._mirror.hosts.quotas.names_of(series.namespace)

    async def _count_changes(self) -> None:
        while batch := list(islice(self._changed, _BATCH)):
            self._count(batch)
            await asyncio.sleep(0)

    def _count(self, keys: Iterable[str]) -> None:
        for key in keys:
            claim, changed_at = self._mirror.claims.get(key), self._changed.pop(key)
            rates = self._rates_of(claim) if claim and key not in self._ended else ()
            former, _ = self._rates.get(key, ((), 0))
            if rates == former:
                continue
            self.version += any(not series.is_item for series, _ in {*former} ^ {*rates})
            self._rates.pop(key, None)
            if rates:
                self._rates[key] = rates, changed_at
            for series, rate in former:
                self._shift(series, -rate, changed_at)
            for series, rate in rates:
                self._shift(series, rate, changed_at)

    def _shift(self, series: Series, change: int, changed_at: float) -> None:
        """Change a series' rate as of a moment that has passed."""
        now = self._clock.wall()
        flow = self._flows.setdefault(series, _Flow(0, now, self._quotas_of(series)))
        self._tell(series, flow, flow.rate, flow.since, now)
        self._tell(series, flow, change, changed_at, now)
        flow.rate, flow.since = flow.rate + change, max(flow.since, now)
        if not flow.rate:
            del self._flows[series]

    def _tell(self, series: Series, flow: _Flow, rate: int, start: float, end: float) -> None:
        for follower in self._followers if rate and start < end else ():
            follower(Span(series, flow.quotas, rate / _UNIT, start, end))

    def _rates_of(self, claim: Claim) -> _Rates:
        """Return what the claim uses up. All its cost goes to the models of its cards, by their amounts."""
        if isinstance(claim, Room) and claim.kind is not RoomKind.RESERVATION:
            return ()
        mirror = self._mirror
        holding, cards = mirror.charged(claim), Counter[str]()
        whose = claim.namespace, holding.supply or "on-demand"
        for (name, resource_class), amount in measured(mirror.ledger.forest, holding.uses).items():
            if resource_class in CARD_KINDS:
                cards[self._models.of(name)] += amount * _UNIT // ONE
        rates = [(Series(*whose, CARDS, model), amount) for model, amount in cards.items()]
        cost = self._priced and holding_cost(mirror.hosts, holding.node, holding.uses, holding.supply)
        parts = +cards or Counter({"": 1})
        for model, part in parts.items():
            rates.append((Series(*whose, COST, model), round(cost * _UNIT / 3600 * part / parts.total())))
        pod = mirror.pods.get(claim.key)
        if self._metered and not (pod and mirror.roster.is_queued(pod)):
            for item, amount in mirror.hosts.quotas.charge(holding.uses):
                if item in self._metered:
                    rates.append((Series(*whose, *item), amount * _UNIT // ONE))
        return _shared(tuple((series, rate) for series, rate in rates if rate))

    def _advance_counters(self) -> None:
        now = self._clock.wall()
        for series, flow in self._flows.items():
            if series.is_item:
                continue
            counter = series._replace(model="") if series.measure == COST else series
            self._totals[counter] += flow.rate / _UNIT * max(now - self._counted_until, 0)
            self._last_active[counter] = now
        for series in [series for series, last in self._last_active.items() if now - last > _IDLE_SECONDS]:
            del self._last_active[series], self._totals[series]
        self._counted_until = now

    def collect(self) -> Iterator[CounterMetricFamily]:
        labels = ["tenant_namespace", "supply"]
        cards = CounterMetricFamily(
            "kubeplace_card_seconds", "Cards held, shares included.", labels=[*labels, "model"]
        )
        cost = CounterMetricFamily("kubeplace_cost", "What has been held, at its prices.", labels=labels)
        for (namespace, supply, measure, model), total in self._totals.items():
            if measure == COST:
                cost.add_metric([namespace, supply], total)
            else:
                cards.add_metric([namespace, supply, model], total)
        yield from (cards, cost)
