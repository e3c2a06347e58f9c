"""Capacity and usage by class, added up when they are scraped."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubeplace.api.mirror import Mirror
from kubeplace.placement.amounts import ONE, Amount
from kubeplace.placement.trees import Layout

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
        alike: defaultdict[Layout, list[tuple[Amount, ...]]] = defaultdict(list)
        for tree in self._mirror.ledger.trees():
            alike[tree.state.layout].append(tree.state.free)
        for layout, frees in alike.items():
            classes = (name for profile in layout.profiles for name in profile.cells)
            for name, total, free in zip(classes, layout.capacities, zip(*frees, strict=True), strict=True):
                count[name] += len(free)
                capacity[name] += total * len(free)
                used[name] += total * len(free) - sum(free)
                over += sum(amount < 0 for amount in free)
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
