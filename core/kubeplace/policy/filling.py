"""How much of a host's free GPU the mix could fill, in combinations of pods.

What is left of one card is a knapsack. Its worth is a soft maximum over the sequences of pods that fit:
each counts by how full it gets the card, and by how likely the mix is to bring it. A plain maximum would
trust in rare pods, and a mean would forget that a scheduler chooses.

CPU and memory tie a host's cards together, and are relaxed by prices, as in Lagrange's method. At any pair of
prices, the cards' worths net of cost, plus the price of the host's free room, bound what the host can fill.
The lowest bound over a grid of prices is the estimate: a few look-ups for each card.
"""

from functools import lru_cache
from itertools import product

import numpy as np

from kubeplace.policy.demands import Demands
from kubeplace.policy.interfaces import Values

_STEPS = 1000
# A sequence that is e times less likely must fill this many more steps to count as much.
_SOFTNESS = 40.0
# At 1, the mix's mean pod pays as much for its CPU, or for its memory, as the GPU that it takes.
_PRICES = np.array(list(product([0, *np.geomspace(1 / 32, 4, 6)], repeat=2)))


class Filling:
    def __init__(self, demands: Demands, capacities: Values) -> None:
        sizes, cards = demands.sizes[:, demands.kind], demands.cards[demands.kind]
        share = demands.share * (sizes <= capacities[:, None]).any(axis=0)
        of_host = demands.of_host @ share
        self._prices = (_PRICES * (sizes.min(axis=0) * cards @ share / np.maximum(of_host, 1))).T
        costs = (demands.of_host / cards).T @ self._prices
        likelihood = demands.share * cards / (demands.share @ cards)
        self._steps = _STEPS / capacities
        tables: dict[tuple[bytes, float], int] = {}
        self._first = np.array(
            [
                tables.setdefault((row.tobytes(), steps), len(tables)) * (_STEPS + 1)
                for row, steps in zip(sizes, self._steps.tolist(), strict=True)
            ]
        )
        self._worth = np.concatenate([_worth(*key, likelihood.tobytes(), costs.tobytes()) for key in tables])

    def usable(self, left: Values, room: Values) -> Values:
        """Return the usable GPU in thousandths, given what is `left` of each card and the host's `room`."""
        rows = (left * self._steps).astype(np.intp) + self._first
        usable: Values = (self._worth.take(rows.T, axis=0).sum(axis=0) + room @ self._prices).min(axis=1)
        return usable


# Hosts of many layouts have the same cards. The arrays come as bytes so that they can be its keys.
@lru_cache(maxsize=16)
def _worth(sizes_of: bytes, steps: float, likelihood_of: bytes, costs_of: bytes) -> Values:
    """Return thousandths: a row for each amount left of a card, and a column for each pair of prices."""
    sizes, likelihood = np.frombuffer(sizes_of) * steps, np.frombuffer(likelihood_of)
    costs = np.frombuffer(costs_of).reshape(len(sizes), -1) * steps
    fits = sizes <= _STEPS
    whole, which = np.unique(np.maximum(sizes[fits], 1).astype(np.intp), return_inverse=True)
    weights = np.zeros((len(whole), len(_PRICES)))
    np.add.at(weights, which, likelihood[fits, None] * np.exp((sizes[fits, None] - costs[fits]) / _SOFTNESS))
    # The sum of the sequences' weights. Below 0 nothing fits, and from 0 a card may stay as it is.
    totals = np.zeros((2 * _STEPS + 1, len(_PRICES)))
    totals[_STEPS:] = 1
    # No pod is smaller than a block, so a block's rows depend only on those before it.
    block = int(whole.min(initial=_STEPS))
    for first in range(_STEPS + block, len(totals), block):
        rows = np.arange(first, min(first + block, len(totals)))
        # Stopping is not one more sequence. That would make an emptier card always look the better home.
        totals[rows] = np.maximum(np.einsum("rsp,sp->rp", totals[rows[:, None] - whole], weights), 1)
    worth: Values = np.log(totals[_STEPS:]) * (_SOFTNESS / steps)
    return worth
