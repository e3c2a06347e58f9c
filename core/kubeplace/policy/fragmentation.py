"""The weigher that strands the least GPU.

It follows Fragmentation Gradient Descent (Weng et al., USENIX ATC 2023): a host's stranded GPU is what a
request drawn from the workload's mix could not use. Here "could use" is the mean of the paper's measure
(free GPU on cards with room for one copy) and what repeated copies could take before the cards, CPU or
memory run out, which sees stranding several pods ahead.

These are estimates for ranking. Whether a pod fits is decided by the search alone.
"""

from weakref import WeakKeyDictionary

import numpy as np

from kubeplace.placement.names import GPU_MEMORY, MEMORY, VCPU
from kubeplace.placement.trees import Layout, Profile, State
from kubeplace.policy.cards import cards_of
from kubeplace.policy.interfaces import Free, Shape, Values, Weigher
from kubeplace.policy.mix import CardDemand, Demand, Mix

# Rows scored at once: bounds the temporary arrays, and keeps them in the processor's cache.
_BATCH = 256
_NEVER = 1e18


class Fragmentation(Weigher):
    """The value is how much stranded GPU grows, in thousandths of a card; give it a negative multiplier."""

    def __init__(self) -> None:
        self._mix = Mix()
        self._models: WeakKeyDictionary[Layout, _Stranding] = WeakKeyDictionary()

    def observe(self, shape: Shape) -> bool:
        if changed := self._mix.observe(shape.request):
            self._models.clear()
        return changed

    def weigh(self, shape: Shape, layout: Layout, before: Free, after: Free) -> Values:
        if (model := self._model(layout)) is None:
            return np.zeros(len(before))
        both = np.concatenate((before, after))
        stranded = np.concatenate([model.stranded(both[i : i + _BATCH]) for i in range(0, len(both), _BATCH)])
        # Rounded, so that rounding noise does not decide what should be a tie.
        return (stranded[len(before) :] - stranded[: len(before)]).round(6)

    def stranded(self, state: State) -> float:
        """On one host as it is, in thousandths."""
        model = self._model(state.layout.family)
        return max(float(model.stranded(np.array([state.free], np.int64))[0]), 0) if model else 0

    def _model(self, layout: Layout) -> "_Stranding | None":
        if layout not in self._models and self._mix.shares and cards_of(layout).profiles:
            self._models[layout] = _Stranding(layout, self._mix.shares)
        return self._models.get(layout)


class _Stranding:
    """The mix as arrays for one layout. Demands that differ only in CPU and memory share their card work."""

    def __init__(self, layout: Layout, shares: dict[Demand, float]) -> None:
        self._cards = cards = cards_of(layout)
        kinds = {gpu: i for i, gpu in enumerate(dict.fromkeys(demand.gpu for demand in shares))}
        self._kind = np.array([kinds[demand.gpu] for demand in shares])
        self._count = np.array([gpu.cards for gpu in kinds], np.float64)
        sizes = np.array(
            [
                [_size(gpu, profile, capacity) for gpu in kinds]
                for profile, capacity in zip(cards.profiles, cards.capacity.tolist(), strict=True)
            ]
        )
        self._per_size = 1 / sizes
        self._share = np.array(list(shares.values())) / 2
        self._share_of_copy = self._share * (sizes.min(axis=0) * self._count)[self._kind]
        self._limits = []
        for resource_class, wanted in ((VCPU, [d.cpu for d in shares]), (MEMORY, [d.memory for d in shares])):
            cells = [p.cells[resource_class] for p in layout.profiles if resource_class in p.cells]
            if cells:
                self._limits.append((np.array(cells), 1 / np.maximum(np.array(wanted, np.float64), 1e-9)))

    def stranded(self, free: Free) -> Values:
        left = self._cards.free(free)
        per_card = np.floor(left[:, :, None] * self._per_size + 1e-9)
        roomy = np.minimum(per_card, 1)
        reachable = np.matmul(left[:, None, :], roomy)[:, 0]
        copies = (per_card.sum(axis=1) / self._count * (roomy.sum(axis=1) >= self._count))[:, self._kind]
        for cells, per_copy in self._limits:
            room = np.maximum(free[:, cells].sum(axis=1), 0) + 1e-3
            np.minimum(copies, room[:, None] * per_copy, out=copies)
        np.floor(copies, out=copies)
        usable = (
            reachable[:, self._kind] * np.minimum(copies, 1)
        ) @ self._share + copies @ self._share_of_copy
        stranded: Values = left.sum(axis=1) - usable
        return stranded


def _size(demand: CardDemand, card: Profile, capacity: float) -> float:
    """How much of this card one copy takes, in thousandths."""
    if not demand.traits.admits(card.traits):
        return _NEVER
    if not demand.memory:
        return demand.compute
    memory = card.inventories.get(GPU_MEMORY)
    if not (memory and memory.capacity):
        return _NEVER
    return max(demand.compute, demand.memory / memory.capacity * capacity)
