"""Past use, summed by the hour and later by the day, as UsageRecords store it.

A record holds totals, and the moment up to which they are counted. So writing one twice changes nothing, and
whoever carries on from the records counts only what came after the latest such moment.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec

from kubeplace.api.names import Json
from kubeplace.api.schema import time_text
from kubeplace.api.usage_records import MAX_LINES, UsageLine, UsageSpec

HOUR, DAY = 3600, 86400
KEPT_DAYS = 100
OTHER = "(other)"
# etcd takes 1.5 MiB.
_MAX_BYTES = 768 * 1024


class Account(NamedTuple):
    """Whose use of what a line sums."""

    namespace: str
    quotas: tuple[str, ...]
    model: str

    @classmethod
    def of(cls, line: UsageLine) -> "Account":
        return cls(line.namespace, tuple(line.quotas), line.model)


@dataclass(slots=True)
class Tally:
    """Cards and cost: each for one second, or summed over many."""

    cards: float = 0
    cost: float = 0

    def add(self, other: "Tally", times: float = 1) -> None:
        self.cards += other.cards * times
        self.cost += other.cost * times


class Period(NamedTuple):
    """An hour or a day of UTC, in seconds since 1970."""

    start: int
    end: int

    @classmethod
    def around(cls, moment: float, length: int) -> "Period":
        start = int(moment // length * length)
        return cls(start, start + length)

    @classmethod
    def of(cls, spec: UsageSpec) -> "Period":
        return cls(int(spec.start.timestamp()), int(spec.end.timestamp()))

    @property
    def is_day(self) -> bool:
        return self.end - self.start == DAY

    @property
    def day(self) -> "Period":
        return Period.around(self.start, DAY)

    @property
    def name(self) -> str:
        return datetime.fromtimestamp(self.start, UTC).strftime("%Y-%m-%d" if self.is_day else "%Y-%m-%d-%Hh")


@dataclass
class _Record:
    totals: defaultdict[Account, Tally] = field(default_factory=lambda: defaultdict(Tally))
    is_stored: bool = False


def in_force(periods: Iterable[Period]) -> list[Period]:
    """Return the periods from the oldest on, without the hours that a day among them has replaced."""
    given = set(periods)
    return sorted(period for period in given if period.is_day or period.day not in given)


class Book:
    """The records that can still change. Today and yesterday go by the hour."""

    def __init__(self) -> None:
        # The moment up to which the stored records count.
        self.until = 0.0
        self._records: dict[Period, _Record] = {}

    def load(self, spec: UsageSpec) -> None:
        """Take in a stored record. A day's is final, so its lines are not kept."""
        period, record = Period.of(spec), _Record(is_stored=True)
        self.until = max(self.until, spec.until.timestamp())
        self._records[period] = record
        for line in () if period.is_day else spec.lines:
            record.totals[Account.of(line)].add(Tally(line.card_seconds, line.cost))

    def add(self, account: Account, rate: Tally, start: float, end: float, now: float) -> None:
        """Count what was held from `start` to `end`."""
        start = max(start, _oldest_kept(now))
        while start < end:
            period = Period.around(start, DAY if start < _first_hour(now) else HOUR)
            record = self._records.setdefault(period, _Record())
            # A correction can come too late for a day that is final.
            if not (period.is_day and record.is_stored):
                record.totals[account].add(rate, min(end, period.end) - start)
                record.is_stored = False
            start = period.end

    def changes(self, held: Mapping[Account, Tally], now: float) -> list[tuple[Period, Json]]:
        """Return the specs to write, in that order. All use up to `now` must have been added."""
        self._records.setdefault(Period.around(now, HOUR), _Record()).is_stored = False
        self._sum_old_hours(now)
        unstored = (period for period in in_force(self._records) if not self._records[period].is_stored)
        return [
            (period, _spec(period, self._records[period].totals, held if now < period.end else {}, now))
            for period in unstored
        ]

    def _sum_old_hours(self, now: float) -> None:
        for period, record in list(self._records.items()):
            if not period.is_day and period.start < _first_hour(now):
                day = self._records.setdefault(period.day, _Record())
                while record.totals and not day.is_stored:
                    account, tally = record.totals.popitem()
                    day.totals[account].add(tally)

    def stored(self, period: Period, now: float) -> None:
        """Note that one of the `changes` at `now` has been written."""
        self.until = max(self.until, min(now, period.end))
        if period.is_day:
            self._records[period] = _Record(is_stored=True)
        elif period.end <= now:
            self._records[period].is_stored = True

    def obsolete(self, now: float) -> list[Period]:
        """Return the records to delete, once all `changes` are stored."""
        kept = {period for period in in_force(self._records) if period.start >= _oldest_kept(now)}
        # Hours go before their day, or they would be in force again.
        return sorted(self._records.keys() - kept, key=lambda period: period.is_day)

    def forget(self, period: Period) -> None:
        del self._records[period]


def _first_hour(now: float) -> int:
    return Period.around(now, DAY).start - DAY


def _oldest_kept(now: float) -> int:
    return _first_hour(now) - KEPT_DAYS * DAY


def _spec(period: Period, totals: Mapping[Account, Tally], held: Mapping[Account, Tally], now: float) -> Json:
    """Return the record, with as many of its largest accounts on lines of their own as fit."""
    nothing = Tally()
    rows = [(key, totals.get(key, nothing), held.get(key, nothing)) for key in sorted({*totals, *held})]
    rows.sort(key=lambda row: (-row[1].cards, -row[1].cost))
    named, keep_quotas = min(len(rows), MAX_LINES), _fit(list(_lines(rows, 0, keep_quotas=True)))
    lines = list(_lines(rows, named, keep_quotas=keep_quotas))
    while not _fit(lines):
        named = named * 3 // 4
        lines = list(_lines(rows, named, keep_quotas=keep_quotas))
    moments = {"start": period.start, "end": period.end, "until": min(now, period.end)}
    return {key: time_text(moment) for key, moment in moments.items()} | {"lines": lines}


def _fit(lines: list[Json]) -> bool:
    return len(lines) <= MAX_LINES and len(msgspec.json.encode(lines)) <= _MAX_BYTES


def _lines(rows: list[tuple[Account, Tally, Tally]], named: int, *, keep_quotas: bool) -> Iterator[Json]:
    sums = defaultdict[Account, tuple[Tally, Tally]](lambda: (Tally(), Tally()))
    for position, (account, total, rate) in enumerate(rows):
        rest = account._replace(namespace=OTHER) if keep_quotas else Account(OTHER, (OTHER,), OTHER)
        summed_total, summed_rate = sums[account if position < named else rest]
        summed_total.add(total)
        summed_rate.add(rate)
    for account, (total, rate) in sums.items():
        figures = {
            "cardSeconds": round(total.cards, 3),
            "cost": round(total.cost, 6),
            "cards": round(rate.cards, 6),
            "costPerHour": round(rate.cost * HOUR, 6),
        }
        figures = {key: value for key, value in figures.items() if value > 0}
        if figures:
            labels = {"namespace": account.namespace, "quotas": list(account.quotas), "model": account.model}
            yield {key: value for key, value in labels.items() if value} | figures
