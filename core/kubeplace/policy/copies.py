"""How much of a host's free GPU copies of one pod could use, on average over the mix.

It is the mean of two measures: what copies could take of the cards if one copy fits the host, and what they
could take before the CPU or memory run out too. The first is that of Fragmentation Gradient Descent (Weng et
al., USENIX ATC 2023), but for the rest of a card that is too small for a further copy. Counting that as
usable, as FGD does, keeps the last pod that fits off each card.
"""

import numpy as np

from kubeplace.policy.demands import Demands
from kubeplace.policy.interfaces import Values


class Copies:
    def __init__(self, demands: Demands) -> None:
        self._kind, self._cards = demands.kind, demands.cards
        self._per_size = 1 / demands.sizes[:, None]
        self._per_copy = 1 / np.maximum(demands.of_host, 1e-9)
        self._worth = demands.share / 2 * (demands.sizes.min(axis=0) * demands.cards)[demands.kind]

    def usable(self, left: Values, room: Values) -> Values:
        """Return the usable GPU in thousandths, given what is `left` of each card and the host's `room`."""
        per_card = np.floor(left.T[:, :, None] * self._per_size + 1e-9)
        enough = np.minimum(per_card, 1).sum(axis=0) >= self._cards
        by_cards = (np.floor(per_card.sum(axis=0) / self._cards) * enough)[:, self._kind]
        by_host = np.floor(((room.T + 1e-3)[:, :, None] * self._per_copy[:, None]).min(axis=0))
        usable: Values = (np.minimum(by_cards, by_host) + by_cards * (by_host > 0)) @ self._worth
        return usable
