"""Rooms: the claims of Reservations and nominations, and what each counts as while other claims lie in it.

A room counts as what is left of it after its takers, its lodgers and its predecessors, the claims that
it waits to succeed. So whichever of them comes or goes, the sum on each inventory never drops below the room,
and never grows unless a claim is verified.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from kubeplace.api.resources import RESERVED, SPOT, HeldFor
from kubeplace.api.selectors import selects
from kubeplace.placement.footholds import less as less
from kubeplace.placement.keys import ANOTHER_TENANT, KeyIndex, claim_key, shown_to
from kubeplace.placement.providers import Uses
from kubeplace.placement.rejections import Rejection
from kubeplace.placement.what_if import Undo
from kubeplace.state.claims import Claim, Holding, Room, RoomKind
from kubeplace.state.pods import LivePod


@dataclass(frozen=True, slots=True)
class Promised(Rejection):
    claim: str

    def __str__(self) -> str:
        whose = f"a pod of {ANOTHER_TENANT}" if self.claim == ANOTHER_TENANT else f"Allocation {self.claim}"
        return f"Another Reservation has the room of {whose}"


@dataclass(frozen=True, slots=True)
class HolderIsDue(Rejection):
    def __str__(self) -> str:
        return "The held room that it would borrow has drained, and its own pod is due"


class Rooms:
    """An index of the rooms among `claims`. `requested` is the mirror's."""

    def __init__(self, claims: Mapping[str, Claim], requested: Mapping[str, Uses] | None = None) -> None:
        self._claims = claims
        self._requested = {} if requested is None else requested
        self.by_uid: dict[str, Room] = {}
        # Whether spot pods may borrow unused rooms. It is off where nobody would evict them.
        self.lodging = True
        # Whether a pod that backfills held room is evicted once it has overrun and the holder is due.
        self.evicts_overruns = False
        # The keys of the borrowers whose eviction was refused. They count by their run times from then on.
        self.immovable: set[str] = set()
        # Whether a plan is claiming its rooms in this process, so that the queue should begin no hold.
        self.plan_is_claiming = False
        self._by_key: dict[str, Room] = {}
        self._in_namespace = KeyIndex()
        # By key, the claims and the holds that lie in a room; and by a room's UID, their keys.
        self._inside: dict[str, Holding] = {}
        self._takers = KeyIndex()
        # By a claim's key: the keys of the rooms that come after it.
        self._successors = KeyIndex()
        # By a namespace: the keys of the rooms that keep it off their nodes.
        self._keeping_out = KeyIndex()
        # By the key of a pod or a gang: the keys of the rooms that are nominated for it.
        self._nominated, self._open = KeyIndex(), KeyIndex()
        # The keys of the nominations by a nominee's key, and of the other rooms by their namespace.
        self._meant_for = KeyIndex()
        # By the key of a pod or a gang: the keys of the rooms that the queue holds for it.
        self._held = KeyIndex()

    def replace(self, former: Claim | None, claim: Claim | None) -> None:
        if isinstance(former, Room):
            self.by_uid.pop(former.uid, None)
            del self._by_key[former.key]
            for index, name in self._entries_of(former):
                index.discard(name, former.key)
        if isinstance(claim, Room):
            self.by_uid[claim.uid] = self._by_key[claim.key] = claim
            for index, name in self._entries_of(claim):
                index.add(name, claim.key)

    def _entries_of(self, room: Room) -> Iterator[tuple[KeyIndex, str]]:
        terms = room.held_for
        yield self._in_namespace, room.namespace
        yield from ((self._successors, predecessor) for predecessor in terms.after)
        yield from ((self._keeping_out, namespace) for namespace in terms.keeps_out)
        yield from ((self._meant_for, claim_key(room.namespace, one.uid)) for one in terms.nominees)
        yield (self._nominated, room.owner) if room.is_nomination else (self._meant_for, room.namespace)
        if room.is_nomination and not terms.closed:
            yield self._open, room.owner
        if room.is_held_by_the_queue:
            yield self._held, room.owner

    def note(self, key: str, holding: Holding | None) -> list[Room]:
        """Take note that a claim or a hold has changed, and return the rooms that it lies in, or lay in."""
        former = self._inside.pop(key, None)
        if former:
            self._takers.discard(former.takes_over or "", key)
        if holding and holding.takes_over:
            self._inside[key] = holding
            self._takers.add(holding.takes_over, key)
        if not self.by_uid:
            return []
        uids = {version.takes_over for version in (former, holding) if version}
        taken = [self.by_uid[uid] for uid in uids if uid in self.by_uid]
        return taken + [self._by_key[successor] for successor in self._successors[key]]

    def saved(self, key: str) -> Undo:
        """Return a function that puts the consumer back into the room in which it lies now, if any."""
        return partial(self.note, key, self._inside.get(key))

    def takers(self, room: Claim) -> list[Claim]:
        """Return the claims of the pods that the room was held for."""
        return self._plain(self._occupants(room))

    def lodgers(self, room: Claim) -> list[Claim]:
        """Return the claims of the pods that borrow the room."""
        return self._plain(self._takers[room.uid] - self._occupants(room))

    def can_be_turned_out(self, holding: Holding) -> bool:
        """Return whether its pod was let into held room on the terms that it may be evicted from there."""
        if holding.backfills:
            return self.evicts_overruns
        return holding.lodges and holding.supply == SPOT

    def charged(self, room: Room) -> Uses:
        """Return what its namespace's quotas count for it, besides their own claims that lie in it."""
        if room.kind is RoomKind.MOVE:
            return {}
        own = (claim for claim in self._lying_in(room) if claim.namespace == room.namespace)
        return less(room.holding.uses, (self._requested.get(claim.key, claim.holding.uses) for claim in own))

    def remainder(self, room: Room) -> Uses:
        """Return the part of the room in which no other claim lies."""
        return less(room.holding.uses, (claim.holding.uses for claim in self._lying_in(room)))

    def conflict(self, room: Claim) -> Rejection | None:
        return self.promised(room.held_for.after, room.key, reader=room.namespace) if room.held_for else None

    def lodging_conflict(self, claim: Claim) -> Rejection | None:
        """Return a rejection if it borrows held room that has drained, and so may have been opened."""
        room = self.by_uid.get(claim.holding.takes_over or "") if claim.holding.lodges else None
        if room and room.is_held_by_the_queue and not self._have_predecessors(self.nominated_for(room.owner)):
            return HolderIsDue()
        return None

    def promised(
        self, predecessors: Iterable[str], but_to: str = "", *, reader: str = ""
    ) -> Rejection | None:
        """Return a rejection if one of these lies in a room already. By going, it would make two grow.

        It names the claim only if that is of the namespace `reader`.
        """
        for key in predecessors:
            taken = self._inside.get(key)
            if self._successors[key] - {but_to} or (taken and taken.takes_over in self.by_uid):
                return Promised(shown_to(reader, key))
        return None

    def around(self, key: str) -> list[Room]:
        """Return the rooms in which the claim lies, as a predecessor, a taker or a lodger."""
        taken = self.by_uid.get(self._inside[key].takes_over or "") if key in self._inside else None
        return [self._by_key[successor] for successor in self._successors[key]] + ([taken] if taken else [])

    def in_namespace(self, namespace: str) -> list[Room]:
        return [self._by_key[key] for key in sorted(self._in_namespace[namespace])]

    def closed_to(self, namespace: str) -> list[str]:
        """Return the nodes on which the namespace's pods get no free room, for a preemptor's sake."""
        return [self._by_key[key].node for key in self._keeping_out[namespace]]

    def of_kind(self, *kinds: RoomKind) -> list[Room]:
        return [room for room in self.by_uid.values() if room.kind in kinds]

    def nominations(self) -> list[Room]:
        return self.of_kind(RoomKind.PREEMPTION, RoomKind.DRAIN)

    def by_nomination(self) -> dict[str, list[Room]]:
        """Return the rooms of each nomination, by the key of its pod or gang."""
        return {owner: self.nominated_for(owner) for owner in self._nominated.names()}

    def held(self) -> dict[str, list[Room]]:
        """Return the rooms that the queue holds as they drain, by the key of their pod or gang."""
        return {owner: self.nominated_for(owner) for owner in self._held.names()}

    def holds_for_a_gang(self) -> bool:
        """Return whether the queue holds room for several pods of one workload."""
        first_rooms = (self._by_key[next(iter(self._held[owner]))] for owner in self._held.names())
        return any(room.held_for.among > 1 for room in first_rooms)

    def lending(self) -> dict[str, list[Room]]:
        """Return those of `held` that others may use, since a pod that they were planned to follow runs."""
        return {owner: rooms for owner, rooms in self.held().items() if self._have_predecessors(rooms)}

    def _have_predecessors(self, rooms: list[Room]) -> bool:
        return any(key in self._claims for room in rooms for key in room.held_for.after)

    def holds_in(self, room: Room) -> dict[str, Holding]:
        """Return the holdings in the room that are this process's own, and no claims yet."""
        return {key: self._inside[key] for key in self._takers[room.uid] if key not in self._claims}

    def nominated_for(self, owner: str) -> list[Room]:
        return [self._by_key[key] for key in sorted(self._nominated[owner])]

    def held_for(self, pod: LivePod) -> list[Room]:
        """Return the rooms that the pod may take, those for this very pod or its controller first."""
        nominated = (self._by_key[key] for key in sorted(self._meant_for[pod.key]))
        reserved = [
            room
            for room in self.reserved_in(pod.namespace)
            if self._occupants(room) <= {pod.key} and matches(room.held_for, pod) and not room.held_for.closed
        ]
        reserved.sort(key=lambda room: not room.held_for.owner_uid)
        return [room for room in nominated if self._open[room.owner]] + reserved

    def is_nominee(self, key: str) -> bool:
        return bool(self._meant_for[key])

    def reserved_in(self, namespace: str) -> list[Room]:
        """Return the rooms of the namespace that are no nominations."""
        return [self._by_key[key] for key in sorted(self._meant_for[namespace])]

    def unused(self) -> list[Room]:
        """Return the rooms of Reservations whose pods have not come. A spot pod may borrow those."""
        rooms = self.of_kind(RoomKind.RESERVATION)
        return [room for room in rooms if room.holding.supply == RESERVED and self.is_unoccupied(room)]

    def is_unoccupied(self, room: Claim) -> bool:
        """Return whether no pod that it was held for has taken it."""
        return not self._occupants(room)

    def _occupants(self, room: Claim) -> set[str]:
        return {key for key in self._takers[room.uid] if not self._inside[key].lodges}

    def _lying_in(self, room: Room) -> list[Claim]:
        return self._plain({*self._takers[room.uid], *room.held_for.after})

    def _plain(self, keys: Iterable[str]) -> list[Claim]:
        """Return the stored claims among these that are no rooms."""
        return [self._claims[key] for key in keys if key in self._claims and key not in self._by_key]


def matches(terms: HeldFor, pod: LivePod) -> bool:
    """Return whether a room with these terms is meant for the pod."""
    labels, controller = pod.identity or ({}, "")
    if terms.nominees:
        return any(nominee.uid == pod.uid for nominee in terms.nominees)
    return (
        bool(terms.selector or terms.owner_uid)
        and terms.owner_uid in (None, pod.uid, controller)
        and (terms.selector is None or selects(terms.selector.manifest(), labels))
    )
