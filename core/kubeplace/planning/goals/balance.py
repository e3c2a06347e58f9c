"""Relieve the nodes that a live metric shows to be hot, without making another one hot."""

import numpy as np

from kubeplace.placement.errors import InputError
from kubeplace.placement.measure import measured
from kubeplace.placement.names import MEMORY, PGPU, VCPU
from kubeplace.planning.board import Board
from kubeplace.policy.interfaces import Values

REQUESTS = {"cpu": VCPU, "memory": MEMORY, "gpu": PGPU}


def balance(board: Board) -> None:
    if (metric := board.audit.load) is None:
        raise InputError("balance needs load")
    names, follows = board.world.names, metric.follows or metric.resource or "gpu"
    # NaN, where nothing is known, is neither above the limit nor below it.
    loads = np.array([board.facts.loads.get(node, np.nan) for node in names], np.float64)
    loads[board.mask(lambda node: node not in board.nodes)] = np.nan
    for node in sorted(board.nodes - board.facts.loads.keys()):
        board.report(f"node/{node}", "Unknown", f"it has no value of {metric.name}")
    for node in sorted(board.facts.cooling & board.nodes):
        board.report(f"node/{node}", "Unknown", "a plan touched it within cooldownSeconds")
        loads[board.position[node]] = np.nan
    board.indicate("hotNodes", lambda: int((loads > metric.max).sum()))
    board.indicate("highestLoad", lambda: float(np.nan_to_num(loads).max(initial=0)))
    sizes = np.ones(len(names))
    if follows in REQUESTS:
        sizes = np.maximum(board.world.mirror.hosts.capacity(REQUESTS[follows])[board.world.rows], 1e-9)

    for position in sorted(np.flatnonzero(loads > metric.max).tolist(), key=lambda at: -loads[at]):
        node = names[position]
        reason = f"{metric.name} of {node} is {loads[position]:.4g}, above {metric.max:g}"
        parts = _parts(board, node, follows, loads[position])
        while parts and (excess := loads[position] - metric.max) > 0 and board.moves_left:
            # The smallest that is enough, or else the largest.
            key = min(parts, key=lambda key: (parts[key] < excess, abs(parts[key] - excess), key))
            part = parts.pop(key)
            then: Values = loads + part * sizes[position] / sizes
            if not board.obstacle(key) and (target := board.find(key, then <= metric.max, cost=then)):
                board.move(key, target, reason)
                there = board.position[target.node or ""]
                loads[position], loads[there] = loads[position] - part, then[there]
        if loads[position] > metric.max:
            why = (
                "no other pod of it can go to a node that stays cool"
                if board.moves_left
                else "maxMoves is spent"
            )
            board.report(f"node/{node}", "Hot", f"{reason}, and {why}")


def _parts(board: Board, node: str, follows: str, load: float) -> dict[str, float]:
    """The node's load, divided among its pods."""

    def weight(key: str) -> float:
        if follows in REQUESTS:
            held = measured(board.world.mirror.ledger.forest, board.holdings[key].uses)
            return float(sum(amount for (_, name), amount in held.items() if name == REQUESTS[follows]))
        return board.facts.pod_metrics.get(follows.lower(), {}).get(board.name_of(key), 0)

    weights = {key: amount for key in board.keys_on(node) if (amount := weight(key)) > 0}
    return {key: load * amount / sum(weights.values()) for key, amount in weights.items()}
