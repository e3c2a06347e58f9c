"""How a pod takes over a Reservation's room. Filter, bind, the nudge and plans all ask here."""

from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from kubeplace.api.catalogue import Case
from kubeplace.api.holdings import Claim, Holding, LivePod
from kubeplace.api.mirror import Mirror
from kubeplace.placement.errors import InputError
from kubeplace.policy.placer import Decision

_CHOICES = 32


class Takeover(NamedTuple):
    room: Claim
    holding: Holding
    # About the room's node alone.
    decision: Decision


def takeover(
    mirror: Mirror, pod: LivePod, case: Case, nodes: Container[str] | None = None
) -> Takeover | None:
    """The first room on one of these nodes that the pod matches and fits. Raises InputError for a pause."""
    rooms = list(mirror.rooms.held_for(pod))
    if paused := next((room for room in rooms if room.held_for and room.held_for.paused), None):
        raise InputError(f"Reservation {paused.consumer} is paused, and holds this pod back")
    for room in rooms:
        if (nodes is None or room.holding.node in nodes) and (found := fit_in(mirror, room, pod.key, case)):
            return found
    return None


def fit_in(mirror: Mirror, room: Claim, key: str, case: Case) -> Takeover | None:
    """A pod may be larger than the room, if the node has the rest. It must use one of its cards, if any."""
    node, cards, placer = room.holding.node or "", set(room.holding.cards), case.placer
    with mirror.without(key), mirror.without(room.key):
        decision = placer.decide(case.shape, mirror.ledger.index.rows([node]), case.pod)
        if decision.best is None:
            return None
        weighed = placer.weighed(case.shape, node, case.pod, 1, cards) or placer.weighed(
            case.shape, node, case.pod, _CHOICES
        )
    holdings = (Holding.of(case.needs.containers, node, candidate) for candidate, _ in weighed)
    best = max(holdings, key=lambda holding: len(cards.intersection(holding.cards)), default=None)
    if best is None or (cards and cards.isdisjoint(best.cards)):
        return None
    return Takeover(room, replace(best, takes_over=room.uid), decision)
