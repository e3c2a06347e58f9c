"""Who has used how many card-hours in a period, and what that has cost."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubeplace.advisor.answers import PastUsage
from kubeplace.api.names import Json
from kubeplace.api.schema import time_text
from kubeplace.api.usage_records import UsageSpec
from kubeplace.cluster.visibility import Question
from kubeplace.placement.durations import seconds_in
from kubeplace.state.history import DAY, HOUR, Account, Period, Tally, in_force

TABLES = "quota", "namespace", "model"
_NONE = "(none)"
# The operator writes each hour while anything is held, so a longer silence means that it is down.
_TRUSTED_SECONDS = HOUR + 300


def history(records: Iterable[UsageSpec], question: Question) -> PastUsage:
    now, seconds = time.time(), seconds_in(question.since, "since")
    return past_usage(records, max(now - seconds, 0), now, question.namespace, periods=question.periods)


def past_usage(
    records: Iterable[UsageSpec], since: float, now: float, namespace: str = "", *, periods: bool = False
) -> PastUsage:
    """Return the use from the start of the record that holds `since` until `now`.

    What the latest record shows as held is taken to be held still.
    """
    length = HOUR if now - since <= DAY else DAY
    by_period = {Period.of(spec): spec for spec in records}
    specs = [by_period[period] for period in in_force(by_period)]
    recorded = specs[-1].until.timestamp() if specs else now
    is_held = bool(specs) and any(line.cards or line.cost_per_hour for line in specs[-1].lines)
    until = min(now, recorded + _TRUSTED_SECONDS) if is_held else now
    specs, latest = [spec for spec in specs if spec.end.timestamp() > since], specs[-1:]
    since = min([since, *(spec.start.timestamp() for spec in specs)])

    total, tables = Tally(), {table: defaultdict[str, Tally](Tally) for table in TABLES}
    over_time = defaultdict[tuple[int, str, str], Tally](Tally)
    for moment, account, tally in _tallies(specs, latest, until - max(recorded, since)):
        if namespace in ("", account.namespace):
            total.add(tally)
            team = account.quotas[0] if account.quotas else _NONE
            over_time[Period.around(moment, length).start, team, account.namespace].add(tally)
            tables["namespace"][account.namespace].add(tally)
            tables["model"][account.model or ("(unknown)" if tally.cards else _NONE)].add(tally)
            for quota in account.quotas or (_NONE,):
                tables["quota"][quota].add(tally)

    def rows(table: str) -> list[Json]:
        ranked = sorted(tables[table].items(), key=lambda row: (-row[1].cards, row[0]))
        return [{table: name, "cardHours": _hours(one), "cost": round(one.cost, 6)} for name, one in ranked]

    used: PastUsage = {
        "since": time_text(int(since)),
        "until": time_text(int(until)),
        "complete": until == now,
        "cardHours": _hours(total),
        "cost": round(total.cost, 6),
        "quota": rows("quota"),
        "namespace": rows("namespace"),
        "model": rows("model"),
    }
    if periods:
        used["periodSeconds"] = length
        used["periods"] = [
            {"start": time_text(start), "quota": team, "namespace": name}
            | {"cardHours": _hours(one), "cost": round(one.cost, 6)}
            for (start, team, name), one in sorted(over_time.items())
        ]
    return used


def _tallies(
    specs: list[UsageSpec], latest: list[UsageSpec], unrecorded_seconds: float
) -> Iterator[tuple[float, Account, Tally]]:
    """Yield each use, with the moment at which it began."""
    for spec in specs:
        for line in spec.lines:
            yield spec.start.timestamp(), Account.of(line), Tally(line.card_seconds, line.cost)
    for spec in latest if unrecorded_seconds > 0 else ():
        for line in spec.lines:
            if line.cards or line.cost_per_hour:
                cost = line.cost_per_hour * unrecorded_seconds / HOUR
                yield spec.until.timestamp(), Account.of(line), Tally(line.cards * unrecorded_seconds, cost)


def _hours(tally: Tally) -> float:
    return round(tally.cards / HOUR, 6)
