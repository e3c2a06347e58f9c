"""The mix as arrays for one layout: what each demand would take of each card, and of the host."""

from itertools import islice

import numpy as np

from kubeplace.placement.names import GPU_MEMORY, MEMORY, VCPU
from kubeplace.placement.trees import Layout, Profile
from kubeplace.policy.cards import cards_of
from kubeplace.policy.interfaces import Free, Values
from kubeplace.policy.mix import CardDemand, Demand

NEVER = 1e18
_HOST_CLASSES = VCPU, MEMORY


class Demands:
    """Demands that differ only in CPU and memory are of one kind, and share the work on cards."""

    def __init__(self, layout: Layout, shares: dict[Demand, float], most: int | None = None) -> None:
        shares = dict(islice(shares.items(), most))
        kinds = {gpu: i for i, gpu in enumerate(dict.fromkeys(demand.gpu for demand in shares))}
        self.share = np.array(list(shares.values())) / sum(shares.values())
        self.kind = np.array([kinds[demand.gpu] for demand in shares])
        # A row each for CPU and memory.
        self.of_host = np.array([[d.cpu for d in shares], [d.memory for d in shares]], np.float64)
        # By kind: the number of cards, and in a row for each card the thousandths of it.
        self.cards = np.array([gpu.cards for gpu in kinds], np.float64)
        self.sizes = _sizes(layout, list(kinds))
        self._cells = np.zeros((len(layout.capacities), len(_HOST_CLASSES)))
        for column, name in enumerate(_HOST_CLASSES):
            self._cells[[p.cells[name] for p in layout.profiles if name in p.cells], column] = 1
        # A class that the layout lacks sets no limit.
        self._least = np.where(self._cells.any(axis=0), 0, NEVER)

    def room(self, free: Free) -> Values:
        """Return the free CPU and memory of each row, in two columns."""
        room: Values = np.maximum(free @ self._cells, self._least)
        return room


def _sizes(layout: Layout, kinds: list[CardDemand]) -> Values:
    cards = cards_of(layout)
    known, rows = {}, []
    for card, capacity in zip(cards.profiles, cards.capacity.tolist(), strict=True):
        key = card.traits, card.inventories.get(GPU_MEMORY), capacity
        if key not in known:
            known[key] = [_size(kind, card, capacity) for kind in kinds]
        rows.append(known[key])
    return np.array(rows, np.float64)


def _size(demand: CardDemand, card: Profile, capacity: float) -> float:
    if not demand.traits.admits(card.traits):
        return NEVER
    if not demand.memory:
        return demand.compute
    memory = card.inventories.get(GPU_MEMORY)
    if not (memory and memory.capacity):
        return NEVER
    return max(demand.compute, demand.memory / memory.capacity * capacity)
