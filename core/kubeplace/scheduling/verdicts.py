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
    weights = decision.weights.copy()
    hosts = []
    for _ in range(min(SHOWN, len(weights))):
        best = int(weights.argmax())
        weights[best] = -np.inf
        scores = {name: _rounded(values[best]) for name, values in decision.scores.items()}
        hosts.append(Scored(nodes[decision.passed[best]], scores))
    return Verdict(case.policy, len(nodes), len(weights), hosts)


def card_scores(node: str, weighed: Weighed) -> list[Scored]:
    """Return each choice of cards with its scores, from only those weighers that tell the choices apart."""
    differing = [name for name in weighed[0][1] if len({v[name] for _, v in weighed}) > 1]
    scored = []
    for candidate, values in weighed:
        cards = Holding(node, candidate.uses, {}).describe_cards()
        scored.append(Scored(cards, {name: _rounded(values[name]) for name in differing}))
    return scored


def _rounded(value: float) -> float:
    return float(f"{value:.4g}") + 0.0
