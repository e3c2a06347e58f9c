"""How a pod gets into a room. Filter, bind, the nudge and plans all ask here."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from kubeplace.api.resources import RESERVED
from kubeplace.placement.errors import InputError
from kubeplace.policy.placer import Decision
from kubeplace.state.catalogue import Case
from kubeplace.state.claims import Claim, Holding
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod, claim_key
from kubeplace.state.rooms import matches
from kubeplace.workload.gangs import Gang

_CHOICES = 32


class Takeover(NamedTuple):
    room: Claim
    holding: Holding
    # About the room's node alone.
    decision: Decision


def take_room(
    mirror: Mirror, pod: LivePod, case: Case, nodes: Container[str] | None = None
) -> Takeover | None:
    """The first room on one of these nodes that the pod matches and fits.

    Raises InputError if it must be placed nowhere else: it is paused, or a gang's member.
    """
    gang = mirror.roster.gang_of(pod)
    if error := pod.standing.error or (gang and gang.error):
        raise InputError(f"Unreadable request: {error}")
    rooms = mirror.rooms.held_for(pod) if mirror.rooms.by_uid else []
    if paused := next((room for room in rooms if room.held_for and room.held_for.paused), None):
        raise InputError(f"Reservation {paused.consumer} is paused, and holds this pod back")
    if gang and not is_provided_for(mirror, pod, gang):
        rooms = [room for room in rooms if room.held_for and (room.held_for.nominees or room.held_for.exact)]
    for room in rooms:
        if (nodes is None or room.holding.node in nodes) and (found := fit_in(mirror, room, pod.key, case)):
            return found
    if gang:
        raise InputError(gang_state(mirror, pod, gang))
    return None


def is_provided_for(mirror: Mirror, pod: LivePod, gang: Gang) -> bool:
    """Whether all of the gang is there, and a Reservation has room for all that it still lacks."""
    free = (room for room in mirror.rooms.in_namespace(pod.namespace) if not mirror.rooms.takers(room))
    rooms = [
        room for room in free if room.held_for and not room.held_for.nominees and matches(room.held_for, pod)
    ]
    if not (rooms and gang.size):
        return False
    members = mirror.roster.members(claim_key(pod.namespace, gang.name)) | {pod.key}
    if len(members) < gang.size or len(rooms) < gang.size - len(members & mirror.claims.keys()):
        return False
    with suppress(InputError):
        case = mirror.catalogue.without_metrics(mirror.catalogue.case(pod.namespace, pod.name, pod.needs))
        # The rooms of one Reservation are alike.
        usable = {
            name
            for name in {room.consumer for room in rooms}
            if any(fit_in(mirror, room, pod.key, case) for room in rooms if room.consumer == name)
        }
        return sum(room.consumer in usable for room in rooms) >= max(
            gang.size - len(members & mirror.claims.keys()), 1
        )
    return False


def gang_state(mirror: Mirror, pod: LivePod, gang: Gang) -> str:
    members = mirror.roster.members(claim_key(pod.namespace, gang.name)) | {pod.key}
    present = sum(
        not (other := mirror.pods.get(key)) or not (other.standing.gated or other.standing.leaving)
        for key in members
    )
    if present < gang.size:
        return f"Waiting for {gang.size - present} more of its gang {gang.name}"
    return f"Waiting until there is room for its whole gang {gang.name}"


def borrow_room(mirror: Mirror, key: str, case: Case, nodes: Container[str] | None = None) -> Takeover | None:
    """For a spot pod that fits nowhere else: a Reservation's room whose own pod has not come."""
    for room in mirror.rooms.unused() if case.pod.hints.bid is not None and mirror.rooms.lodging else ():
        if (nodes is None or room.holding.node in nodes) and (found := fit_in(mirror, room, key, case)):
            namespace, waiting = (
                room.key.partition("/")[0],
                map(mirror.pods.__getitem__, mirror.roster.unbound),
            )
            if not any(
                pod.namespace == namespace and room.held_for and matches(room.held_for, pod)
                for pod in waiting
            ):
                return found._replace(holding=replace(found.holding, supply=None, lodges=True))
    return None


def fit_in(mirror: Mirror, room: Claim, key: str, case: Case) -> Takeover | None:
    """A pod may be larger than the room, if the node has the rest. It must use one of its cards, if any."""
    node, cards, placer = room.holding.node or "", set(room.holding.cards), case.placer
    for nominee in room.held_for.nominees if room.held_for else ():
        cards = set(nominee.devices) if key.endswith(nominee.uid) else cards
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
    reserved = room.holding.supply == RESERVED and not (room.held_for and room.held_for.exact)
    return Takeover(room, replace(best, takes_over=room.uid, supply=RESERVED if reserved else None), decision)
