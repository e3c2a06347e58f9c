"""Nova's filters and weighers of how full a host is, and ours of how full its domain and its cards are."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kubeplace._moved import forward
from kubeplace.placement.names import FPGA, GPU_MEMORY, MEMORY, PGPU, VCPU
from kubeplace.placement.rejections import Rejection
from kubeplace.placement.trees import Layout
from kubeplace.policy.cards import cards_of
from kubeplace.policy.interfaces import FilterContext, Free, Mask, Shape, Values, Weigher

FAILURES = "failures"


@dataclass(frozen=True, slots=True)
class Crowded(Rejection):
    starting: bool
    most: int

    def __str__(self) -> str:
        what = "pods still starting (IoOps)" if self.starting else "pods (NumInstances)"
        return f"Host is at its limit of {self.most} {what}"


@dataclass(frozen=True)
class PodLimit:
    starting: bool
    most: int

    def refuse(self, look: FilterContext) -> Iterator[tuple[Rejection, Mask]]:
        pods = look.hosts.pods(starting=self.starting)[look.rows]
        own = look.hosts.overridden("filter", "IoOps" if self.starting else "NumInstances", self.most)
        limits = np.full(len(pods), self.most) if own is None else own[look.rows]
        full = pods >= limits
        for most in set(limits[full].tolist()):
            yield Crowded(self.starting, int(most), curable=True), full & (limits == most)


class FreeAmount(Weigher):
    """Weighs what is free of a resource class, so a positive multiplier spreads."""

    floor = 0

    def __init__(self, resource_class: str) -> None:
        self._class = resource_class

    def weigh_hosts(self, look: FilterContext) -> Values:
        return look.hosts.amounts(self._class)[0][look.rows]


class Pods(Weigher):
    def __init__(self, *, starting: bool) -> None:
        self._starting = starting
        self.floor = 0 if starting else None

    def weigh_hosts(self, look: FilterContext) -> Values:
        return look.hosts.pods(starting=self._starting)[look.rows]


class Pci(Weigher):
    def weigh_hosts(self, look: FilterContext) -> Values:
        free = look.hosts.amounts(PGPU)[0] + look.hosts.amounts(FPGA)[0]
        values: Values = np.maximum(100 - free[look.rows], 1)
        return values


class BuildFailure(Weigher):
    sign = -1

    def weigh_hosts(self, look: FilterContext) -> Values | None:
        if not look.hosts.has_readings(FAILURES):
            return None
        return np.nan_to_num(look.hosts.readings(FAILURES)[look.rows])


class Load(Weigher):
    """Weighs the part in use of the pod's main resource, on its host or on all with the same label value."""

    def __init__(self, label: str | None = None) -> None:
        self._label = label

    def weigh_hosts(self, look: FilterContext) -> Values:
        asked = {ask.resource_class for group in look.shape.request.groups for ask in group.asks}
        main = next((name for name in (PGPU, GPU_MEMORY, FPGA, VCPU, MEMORY) if name in asked), VCPU)
        free, total = look.hosts.amounts(main)
        rows = look.rows
        if self._label:
            domains = look.hosts.domains(self._label)[1]
            free, total, rows = np.bincount(domains, free), np.bincount(domains, total), domains[rows]
        values: Values = (total[rows] - free[rows]) / np.maximum(total[rows], 1e-9)
        return values


class CardLoad(Weigher):
    """Weighs the part in use of the cards that the pod would get."""

    def weigh(self, shape: Shape, layout: Layout, before: Free, after: Free) -> Values:
        cards = cards_of(layout)
        taken, used = cards.taken(before, after), 1 - cards.free(before) / cards.capacity
        values: Values = ((taken * used).sum(axis=1) / np.maximum(taken.sum(axis=1), 1)).round(6)
        return values


forward(__name__)
