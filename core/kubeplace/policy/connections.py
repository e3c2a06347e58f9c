"""The weigher that gives a pod with several GPUs the best-connected ones."""

from functools import lru_cache

import numpy as np

from kubeplace.placement.names import GPU_MEMORY, LINKS, PGPU
from kubeplace.placement.trees import Layout
from kubeplace.policy.cards import cards_of
from kubeplace.policy.interfaces import Free, Shape, Values, Weigher

# For NVLink, a PCIe switch and a NUMA node: a better link between one pair outweighs the lesser ones.
_WORTH = dict(zip(LINKS, (1.0, 1e-3, 1e-6), strict=True))


class Connections(Weigher):
    """Weighs the mean worth of the links between each two of the chosen cards."""

    def weigh(self, shape: Shape, layout: Layout, before: Free, after: Free) -> Values:
        worth = pair_worth(layout)
        if worth is None or not wants_several_gpus(shape):
            return np.zeros(len(before))
        taken = cards_of(layout).taken(before, after)
        count = taken.sum(axis=1)
        values: Values = ((taken @ worth) * taken).sum(axis=1) / np.maximum(count * (count - 1), 1)
        return values.round(12)


def wants_several_gpus(shape: Shape) -> bool:
    groups = shape.request.groups
    return sum(any(ask.resource_class in (PGPU, GPU_MEMORY) for ask in group.asks) for group in groups) > 1


@lru_cache(maxsize=4096)
def pair_worth(layout: Layout) -> Values | None:
    """Return the worth of the links between each two cards, or None if the layout has no known link."""
    cards = cards_of(layout).profiles
    worth = np.zeros((len(cards), len(cards)))
    for prefix, value in _WORTH.items():
        links = [{trait for trait in card.traits if trait.startswith(prefix)} for card in cards]
        if any(links):
            worth += value * np.array([[not one.isdisjoint(other) for other in links] for one in links])
    np.fill_diagonal(worth, 0)
    return worth if worth.any() else None
