"""The mix of GPU requests, learned from the pods seen so far."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from kubeplace.placement.amounts import Amount
from kubeplace.placement.names import GPU_MEMORY, MEMORY, PGPU, VCPU
from kubeplace.placement.requests import Match
from kubeplace.policy.interfaces import Shape

# Scoring costs time in proportion to the demands that it looks at, so rare ones are left out.
_MAX_DEMANDS = 512
# At this many pods, all counts are halved: the mix follows a workload that changes.
_WINDOW = 20_000


class CardDemand(NamedTuple):
    cards: int
    compute: Amount
    memory: Amount
    traits: Match


class Demand(NamedTuple):
    """A request, reduced to what decides how many copies of it a host could take."""

    gpu: CardDemand
    cpu: Amount
    memory: Amount


@lru_cache(maxsize=1024)
def demand_of(shape: Shape) -> Demand | None:
    """Return the shape's demand, or None without a GPU. Unequal cards count as that many of the largest."""
    totals: Counter[str] = Counter()
    cards = []
    for group in shape.request.groups:
        amounts = {ask.resource_class: ask.amount for ask in group.asks}
        totals.update(amounts)
        if amounts.get(PGPU) or amounts.get(GPU_MEMORY):
            traits = group.traits if group.suffix else Match()
            cards.append((amounts.get(PGPU, 0), amounts.get(GPU_MEMORY, 0), traits))
    if not cards:
        return None
    largest = max(cards, key=lambda card: card[:2])
    return Demand(CardDemand(len(cards), *largest), totals[VCPU], totals[MEMORY])


class Mix:
    """Each demand's share, the commonest first. An update outdates all scores, so it awaits 50% more pods."""

    def __init__(self) -> None:
        self.shares: dict[Demand, float] = {}
        self._counts: Counter[Demand] = Counter()
        self._seen = 0
        self._due = 1.0

    def observe(self, shape: Shape) -> bool:
        demand = demand_of(shape)
        if demand is None:
            return False
        self._counts[demand] += 1
        self._seen += 1
        if self._seen < self._due:
            return False
        common = self._counts.most_common(_MAX_DEMANDS)
        total = sum(count for _, count in common)
        self.shares = {demand: count / total for demand, count in common}
        if self._seen >= _WINDOW:
            self._counts = Counter({one: count // 2 for one, count in self._counts.items() if count > 1})
            self._seen //= 2
        self._due = self._seen * 1.5
        return True
