"""The policies of the FGD paper (Weng et al., USENIX ATC 2023), as weighers for our core.

They follow the paper's simulator: scores are whole numbers up to 100, memory plays no part in them, and
ties go to the first of the nodes in a random order.
"""

import sys
from collections import Counter

import numpy as np

from kubeplace.placement.names import VCPU
from kubeplace.policy.cards import cards_of
from kubeplace.policy.demands import Demands
from kubeplace.policy.interfaces import Weigher
from kubeplace.policy.mix import demand_of
from kubeplace.policy.policies import Policy, Term

# The largest host's CPU and GPU, in thousandths.
LARGEST = 128_000, 8_000
# FGD's mix is the commonest sizes that make up this much of the pods.
TYPICAL = 0.95


def cpu_of(layout, free):
    return free[:, layout.profiles[0].cells[VCPU]]


class AnyCard(Weigher):
    def __init__(self, seed):
        self._random = np.random.default_rng(seed)

    def weigh(self, shape, layout, before, after):
        return self._random.random(len(after))


class BestFit(Weigher):
    def weigh(self, shape, layout, before, after):
        left = cpu_of(layout, after) / LARGEST[0] + cards_of(layout).free(after).sum(axis=1) / LARGEST[1]
        return np.floor(100 * (1 - left / 2))


class Fgd(Weigher):
    """It is told every pod in advance. Those without a GPU count in the mix, and can use none."""

    def __init__(self, shapes):
        def size(shape):
            demand = demand_of(shape)
            if demand:
                return demand._replace(memory=0)
            return sum(a.amount for g in shape.request.groups for a in g.asks if a.resource_class == VCPU)

        typical = Counter()
        for kind, count in Counter(map(size, shapes)).most_common():
            if typical.total() < TYPICAL * len(shapes):
                typical[kind] = count
        self._shares = {kind: count for kind, count in typical.items() if not isinstance(kind, int)}
        self._with_gpu = sum(self._shares.values()) / typical.total()
        self._demands = {}

    def weigh(self, shape, layout, before, after):
        if layout not in self._demands:
            self._demands[layout] = Demands(layout, self._shares)
        both = self._fragmentation(layout, np.concatenate((before, after)))
        gain = (both[: len(before)] - both[len(before) :]).round(6)
        return np.floor(100 / (1 + np.exp(-gain / 1000)))

    def _fragmentation(self, layout, free):
        demands, left = self._demands[layout], cards_of(layout).free(free)
        roomy = (left.T[:, :, None] >= demands.sizes[:, None]).astype(np.float64)
        reachable = np.einsum("rc,crk->rk", left, roomy) * (roomy.sum(axis=0) >= demands.cards)
        usable = reachable[:, demands.kind] * (cpu_of(layout, free)[:, None] >= demands.of_host[0])
        return left.sum(axis=1) - self._with_gpu * (usable @ demands.share)


def random_fit(seed):
    return Policy(weighers=(Term("AnyCard", AnyCard(seed), 1),), subset_size=sys.maxsize, seed=seed)


def best_fit():
    """Of cards that score the same, the search offers the fullest first."""
    return Policy(weighers=(Term("BestFit", BestFit(), 1),))


def fgd(shapes):
    return Policy(weighers=(Term("FGD", Fgd(shapes), 1),))
