"""The filter and the weigher of live metrics. A stale reading is gone before it gets here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kubeplace.placement.rejections import Rejection
from kubeplace.policy.interfaces import FilterContext, Mask, Values, Weigher


@dataclass(frozen=True, slots=True)
class Metric:
    name: str
    # The key of its readings.
    source: str
    ratio: float = 1
    most: float | None = None


@dataclass(frozen=True, slots=True)
class NoReading(Rejection):
    metric: str

    def __str__(self) -> str:
        return f"Host has no fresh value of the metric {self.metric}"


@dataclass(frozen=True, slots=True)
class MetricTooHigh(Rejection):
    metric: str
    most: float
    lowest: float

    def __str__(self) -> str:
        return f"Metric {self.metric} is above its limit of {self.most:g}: at least {self.lowest:.4g}"


@dataclass(frozen=True)
class MetricsFilter:
    metrics: Sequence[Metric]

    def refuse(self, look: FilterContext) -> Iterator[tuple[Rejection, Mask]]:
        for metric in self.metrics:
            values = look.hosts.readings(metric.source)[look.rows]
            yield NoReading(metric.name), np.isnan(values)
            if metric.most is None:
                continue
            high = values > metric.most
            if high.any():
                yield MetricTooHigh(metric.name, metric.most, float(values[high].min()), curable=True), high


class MetricsWeigher(Weigher):
    """A host that lacks a reading counts as having the lowest `ratio * metric` of any other."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._metrics = metrics

    def weigh_hosts(self, look: FilterContext) -> Values:
        total = np.zeros(len(look.rows))
        for metric in self._metrics:
            values = look.hosts.readings(metric.source)[look.rows] * metric.ratio
            missing = np.isnan(values)
            if not missing.all():
                total += np.where(missing, values[~missing].min(), values)
        return total
