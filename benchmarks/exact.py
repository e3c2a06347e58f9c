"""The most 8-card nodes that a budget of moves can free, as an integer program. It uses nothing of the core.

Any pod may move, and all at once, so pods may even trade places, which no sequence of safe moves can do.
"""

from collections import defaultdict

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array

SECONDS = 60


def most_freed(nodes, placements, budget):
    """Returns the nodes freed, the fewest moves that free so many, and whether both are proven."""
    columns, rows, limits = {}, defaultdict(dict), {}

    def put(row, column, factor, low=-np.inf, high=None):
        rows[row][columns.setdefault(column, len(columns))] = factor
        if high is not None:
            limits[row] = low, high

    for node in nodes:
        # Nothing is left of a node that is freed.
        sizes = {"cpu": node.cpu_milli, "memory": node.memory_mib} | dict.fromkeys(range(node.gpus), 1000)
        for part, size in sizes.items():
            put((node.name, part), ("freed", node.name), size, high=size)
    for number, one in enumerate(placements):
        pod = one.pod
        put(("placed", number), ("stays", number), 1, 1, 1)
        put("budget", ("stays", number), -1, high=budget - len(placements))
        put(("leaves", number), ("stays", number), 1, high=1)
        put(("leaves", number), ("freed", one.node), 1)
        places = [(("stays", number), one.node, one.gpus)]
        for node in (node for node in nodes if node.gpus >= pod.gpus):
            for cards in [(card,) for card in range(node.gpus)] if pod.gpus == 1 else [()]:
                places.append((column := ("goes", number, node.name, cards), node.name, cards))
                put(("placed", number), column, 1)
                # A pod of several cards picks them apart from its node.
                for card in range(node.gpus) if pod.gpus > 1 else ():
                    put(("cards", column), column, -pod.gpus, 0, 0)
                    put(("cards", column), (column, card), 1)
                    put((node.name, card), (column, card), pod.gpu_milli)
        for column, name, cards in places:
            for part, amount in {
                "cpu": pod.cpu_milli,
                "memory": pod.memory_mib,
                **dict.fromkeys(cards, pod.gpu_milli),
            }.items():
                put((name, part), column, amount)

    eights = [columns["freed", node.name] for node in nodes if node.gpus == 8]
    stays = [columns["stays", number] for number in range(len(placements))]
    worth = np.zeros(len(columns))
    worth[eights], worth[stays] = budget + 1, 1
    entries = [(at, column, factor) for at, row in enumerate(rows.values()) for column, factor in row.items()]
    at, column, factor = zip(*entries, strict=True)
    constraint = LinearConstraint(
        coo_array((factor, (at, column))), *zip(*map(limits.get, rows), strict=True)
    )
    options = {"time_limit": SECONDS, "mip_rel_gap": 0}
    found = milp(-worth, constraints=constraint, integrality=1, bounds=Bounds(0, 1), options=options)
    empty = sum(node.gpus == 8 and all(one.node != node.name for one in placements) for node in nodes)
    return round(found.x[eights].sum()) - empty, len(stays) - round(found.x[stays].sum()), found.status == 0
