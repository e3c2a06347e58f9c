"""How full a trace could get the cards: a cutting-stock LP, as a flow through the fill levels of one card.

`any_choice` knows all pods in advance, picks those that pack well, and counts CPU and memory only in the
fleet's sum, so no scheduler does better. One that refuses no pod that fits cannot pick: where a large share
still fits, so does a smaller one. `no_refusals` has that rule instead of CPU and memory. It holds as far as
cards, and not CPU or models, are what keeps pods out.
"""

from collections import Counter
from itertools import pairwise
from math import gcd

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import dok_array


def any_choice(trace):
    return _solve(trace, in_order=False)


def no_refusals(trace):
    return _solve(trace, in_order=True)


def _solve(trace, *, in_order):
    """In percent of the fleet. The variables: the part of each size's pods that is placed, then the arcs."""
    pods = Counter((p.gpu_milli, p.gpus, p.cpu_milli, p.memory_mib) for p in trace.pods if p.gpus)
    # With the rule, pods that differ only in CPU and memory are admitted alike.
    group_of = {size: size[:2] if in_order else size for size in pods}
    groups = {group: column for column, group in enumerate(sorted(set(group_of.values())))}
    shares = sorted({size[0] for size in pods})
    step = gcd(1000, *shares)
    arcs = [(level, share) for share in shares for level in range(0, 1001 - share, step)]
    columns, rows = len(groups) + len(arcs), {}
    matrix, gain = dok_array((1000 // step + len(shares) + len(groups) + 3, columns)), np.zeros(columns)

    def add(row, column, value):
        matrix[rows.setdefault(row, len(rows)), column] += value

    for column, (level, share) in enumerate(arcs, start=len(groups)):
        add(("level", level), column, 1)
        add(("level", level + share), column, -1)
        add(("share", share), column, -1)
    for size, count in pods.items():
        (share, cards, cpu, memory), column = size, groups[group_of[size]]
        gain[column] += count * cards * share
        add(("share", share), column, count * cards)
        if not in_order:
            add("cpu", column, count * cpu / sum(node.cpu_milli for node in trace.nodes))
            add("memory", column, count * memory / sum(node.memory_mib for node in trace.nodes))
    if in_order:
        singles = [group for group in groups if group[1] == 1]
        wholes = [group for group in groups if group[0] == 1000]
        for smaller, larger in {*pairwise(singles), *pairwise(wholes)}:
            add(("order", larger), groups[larger], 1)
            add(("order", larger), groups[smaller], -1)
    most = {("level", 0): trace.gpu_capacity / 1000, "cpu": 1, "memory": 1}
    bounds = [(0, 1)] * len(groups) + [(0, None)] * len(arcs)
    result = linprog(-gain, matrix.tocsr()[: len(rows)], [most.get(row, 0) for row in rows], bounds=bounds)
    assert result.success, result.message
    return -100 * result.fun / trace.gpu_capacity
