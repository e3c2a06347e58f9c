"""Capacity and usage by class, added up when they are scraped."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubeplace.api.mirror import Mirror
from kubeplace.placement.amounts import ONE

# Users name classes, so only those with the most inventories get a series.
_MAX_CLASSES = 50


class LedgerMetrics(Collector):
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    def collect(self) -> Iterator[GaugeMetricFamily]:
        count: Counter[str] = Counter()
        capacity: Counter[str] = Counter()
        used: Counter[str] = Counter()
        over = 0
        for tree in self._mirror.ledger.trees():
            layout = tree.state.layout
            for (_, name), total, free in zip(
                layout.cells(tree.names), layout.capacities, tree.state.free, strict=True
            ):
                count[name] += 1
                capacity[name] += total
                used[name] += total - free
                over += free < 0
        for metric, text, amounts in (
            ("capacity", "All there is.", capacity),
            ("used", "All that is held.", used),
        ):
            family = GaugeMetricFamily(f"kubeplace_{metric}", text, labels=["resource_class"])
            for name, _ in count.most_common(_MAX_CLASSES):
                family.add_metric([name], amounts[name] / ONE)
            yield family
        yield GaugeMetricFamily(
            "kubeplace_inventories_over_capacity", "Inventories used beyond capacity.", over
        )
