"""The geometry of the two charts, in percent. The templates draw them with plain boxes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from kubeplace.api.names import Json
from kubeplace.api.schema import time_text
from kubeplace.placement.durations import duration

_HOUR, _DAY = 3600, 86400
# The time ahead that a timeline may show. A fifth as much is shown of the past.
_HORIZONS = 1200, _HOUR, 4 * _HOUR, 12 * _HOUR, _DAY, 4 * _DAY, 8 * _DAY
_TICKS, _NOW_AT = 4, 100 / 6
_TEAMS, _MAX_BARS = 12, 400


class Bar(NamedTuple):
    """`kind` is running, held or expected. One that `is_open` has no known end, or ends beyond the chart."""

    kind: str
    name: str
    cards: float | None
    start: str
    end: str | None
    left: float
    width: float
    is_open: bool


def time_chart(timeline: Json, workloads: Sequence[Json]) -> Json:
    """Return the bars of running work, held room and expected starts, and the marks of their axis."""
    spans, now = list(_spans(timeline, workloads)), _seconds(timeline["now"])
    last = max((_seconds(span["end"] or span["start"]) - now for _, span in spans), default=0)
    ahead = next((one for one in _HORIZONS if one >= last), _HORIZONS[-1])

    def at(moment: str) -> float:
        return min(max(_NOW_AT + (100 - _NOW_AT) * (_seconds(moment) - now) / ahead, 0), 100)

    bars = []
    for kind, span in spans:
        left, right = min(at(span["start"]), 99), at(span["end"]) if span["end"] else 100
        is_open = not span["end"] or _seconds(span["end"]) > now + ahead
        geometry = round(left, 1), round(max(right - left, 0.5), 1), is_open
        bars.append(Bar(kind, span["name"], span["cards"], span["start"], span["end"], *geometry))
    ticks = [
        (
            round(_NOW_AT + (100 - _NOW_AT) * step / _TICKS, 1),
            f"+{duration(ahead * step / _TICKS)}" if step else "now",
        )
        for step in range(_TICKS)
    ]
    return {"bars": bars, "ticks": ticks}


def _spans(timeline: Json, workloads: Sequence[Json]) -> Iterator[tuple[str, Json]]:
    """Yield each span with its kind. What waits comes first, so that much running work cannot bury it."""
    starts = {f"{one['namespace']}/{one['name']}": one["startsBy"] for one in workloads}
    yield from (
        ("held", span | {"end": starts.get(span["name"]) or span["end"]}) for span in timeline["held"]
    )
    for one in sorted((one for one in workloads if one["startsBy"]), key=lambda one: one["startsBy"]):
        is_known = one["runTime"]["source"] in ("declared", "learned")
        end = time_text(_seconds(one["startsBy"]) + one["runTime"]["seconds"]) if is_known else None
        name = f"{one['namespace']}/{one['name']}"
        yield "expected", {"name": name, "cards": one["cards"], "start": one["startsBy"], "end": end}
    yield from (("running", span) for span in timeline["running"])


def hours_chart(used: Json) -> Json:
    """Return a row of bars, all to one scale, for each of the quotas that used most."""
    length, hours = used["periodSeconds"], defaultdict[str, Counter[float]](Counter)
    for row in used["periods"]:
        if row["cardHours"]:
            team = f"namespace {row['namespace']}" if row["quota"] == "(none)" else row["quota"]
            hours[team][_seconds(row["start"])] += row["cardHours"]
    first = int(_seconds(used["since"]) // length * length)
    starts = range(first, int(_seconds(used["until"])) + 1, length)[-_MAX_BARS:]
    most = max((value for own in hours.values() for value in own.values()), default=0)
    ranked = sorted(hours.items(), key=lambda one: (-one[1].total(), one[0]))
    rows = [
        {
            "team": team,
            "total": own.total(),
            "bars": [(time_text(start), own[start], round(100 * own[start] / most, 1)) for start in starts],
        }
        for team, own in ranked[:_TEAMS]
    ]
    return {
        "rows": rows,
        "more": max(len(ranked) - _TEAMS, 0),
        "most": most,
        "start": time_text(starts.start),
        "unit": "hour" if length == _HOUR else "day",
    }


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()
