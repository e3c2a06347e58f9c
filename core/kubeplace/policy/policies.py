"""A policy, and the weight that it gives each host."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from kubeplace.policy.interfaces import Filter, FilterContext, HostFilter, Values, Weigher

# What a step in the topology's order is worth: more than ordinary weighers, and less than a failure.
_LEVEL_STEP = 100.0


class Term(NamedTuple):
    name: str
    weigher: Weigher
    multiplier: float


@dataclass(frozen=True)
class Policy:
    """`levels` decide in turn, by the signs of their multipliers, and `weighers` break their ties."""

    filters: tuple[Filter, ...] = ()
    weighers: tuple[Term, ...] = ()
    host_filters: tuple[HostFilter, ...] = ()
    levels: tuple[Term, ...] = ()
    subset_size: int = 1
    seed: int | None = None
    attempts: int = 3

    @cached_property
    def by_tree(self) -> list[Term]:
        """Return the terms that tell one host's candidates apart, in the order in which they decide."""
        ranked = (*self.levels, *sorted(self.weighers, key=lambda term: -abs(term.multiplier)))
        return [term for term in ranked if type(term.weigher).weigh is not Weigher.weigh]

    @cached_property
    def multipliers(self) -> Values:
        """Return the multiplier of each term of `by_tree`."""
        return np.array([term.multiplier for term in self.by_tree], np.float64)

    def scores(self, look: FilterContext, of_trees: Values) -> Iterator[tuple[str, Values]]:
        """Yield what each weigher adds to each host's weight. `of_trees` has a row for each of `by_tree`."""
        stored: dict[int, Values] = dict(zip(map(id, self.by_tree), of_trees, strict=True))
        # Most weighers have nothing to say of most pods.
        silent = set(compress(stored, np.logical_not(of_trees.any(axis=1))))

        def raw(term: Term) -> Values | None:
            of_tree, of_host = stored.get(id(term)), term.weigher.weigh_hosts(look)
            if of_tree is None or (id(term) in silent and term.weigher.floor is None):
                return of_host
            return of_tree if of_host is None else of_tree + of_host

        for term in self.weighers:
            values = raw(term)
            if values is not None:
                low, high = values.min(), values.max()
                low = low if term.weigher.floor is None else min(low, term.weigher.floor)
                if high > low:
                    own = look.hosts.overridden("weigher", term.name, term.multiplier)
                    multiplier = term.multiplier if own is None else own[look.rows]
                    yield term.name, (values - low) * (multiplier * term.weigher.sign / (high - low))
        levels = ((raw(term), term.multiplier) for term in self.levels)
        keys = [values.round(9) * multiplier for values, multiplier in levels if values is not None]
        if keys:
            order = np.lexsort(keys[::-1])
            ranks = np.zeros(len(order))
            ranks[order[1:]] = np.diff(np.array(keys)[:, order]).any(axis=0).cumsum()
            yield "Topology", ranks * _LEVEL_STEP

    def winner(self, look: FilterContext, weights: Values) -> int:
        """Return the chosen host's position. A seeded draw depends only on the pod's name and the hosts."""
        if self.subset_size == 1:
            return int(weights.argmax())
        seed = None if self.seed is None else f"{self.seed} {look.pod.namespace}/{look.pod.name}"
        draw = random.Random(seed)
        ties = look.hosts.order()[look.rows]
        if self.subset_size >= len(ties):
            place = draw.randrange(len(ties))
            return int(ties.argpartition(place)[place])
        return int(draw.choice(np.lexsort((ties, -weights))[: self.subset_size].tolist()))
