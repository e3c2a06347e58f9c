"""The record, on an Allocation, of why its pod got that node and those cards."""

from typing import TypeAlias

import numpy as np
from msgspec import Struct

from kubeplace.placement.plan import Candidate
from kubeplace.policy.placer import Decision
from kubeplace.state.catalogue import Case
from kubeplace.state.claims import Holding

SHOWN = 4

# Candidates on one host, best first, with the values that ranked them.
Weighed: TypeAlias = list[tuple[Candidate, dict[str, float]]]


class Scored(Struct):
    name: str
    scores: dict[str, float]


class Verdict(Struct):
    """What each weigher added to the best few hosts, and to the best choices of cards on the chosen one."""

    policy: str
    offered: int
    passed: int
    hosts: list[Scored]
    cards: list[Scored] = []


def verdict_of(case: Case, decision: Decision, nodes: list[str]) -> Verdict:
    weights, best = decision.weights.copy(), []
    for _ in range(min(SHOWN, len(weights))):
        best.append(at := int(weights.argmax()))
        weights[at] = -np.inf
    hosts = [
        Scored(
            nodes[decision.passed[at]], {name: _short(scores[at]) for name, scores in decision.scores.items()}
        )
        for at in best
    ]
    return Verdict(case.policy, len(nodes), len(weights), hosts)


def card_scores(node: str, weighed: Weighed) -> list[Scored]:
    """Only the weighers that tell them apart."""
    telling = [name for name in weighed[0][1] if len({v[name] for _, v in weighed}) > 1]
    return [
        Scored(
            Holding(node, candidate.uses, {}).describe_cards(),
            {name: _short(values[name]) for name in telling},
        )
        for candidate, values in weighed
    ]


def _short(value: float) -> float:
    return float(f"{value:.4g}") + 0.0
