"""Rooms: the claims of Reservations and nominations, and what each counts as while other claims lie in it.

A room counts as what is left of it after its takers, its spot lodgers and its predecessors, the claims that
it waits to succeed. So whichever of them comes or goes, the sum on each inventory never drops below the room,
and never grows unless a claim is verified.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kubeplace.api.resources import RESERVED, HeldFor
from kubeplace.api.selectors import selects
from kubeplace.placement.footholds import less as less
from kubeplace.placement.providers import Uses
from kubeplace.placement.rejections import Rejection
from kubeplace.state.claims import Claim, Holding
from kubeplace.state.pods import LivePod


@dataclass(frozen=True, slots=True)
class Promised(Rejection):
    claim: str

    def __str__(self) -> str:
        return f"Another Reservation has the room of Allocation {self.claim}"


class Rooms:
    """`requested` has what those claims are charged whose pods request more than they hold."""

    def __init__(self, claims: Mapping[str, Claim], requested: Mapping[str, Uses] | None = None) -> None:
        self._claims, self._requested = claims, {} if requested is None else requested
        self.by_uid: dict[str, Claim] = {}
        self._in_namespace: dict[str, set[str]] = {}
        # By a room's UID: the keys of the claims and the holds that name it.
        self._takers: dict[str, set[str]] = {}
        self._taken_by: dict[str, str] = {}
        # Off where nobody would evict a lodger.
        self.lodging = True
        self._lodgers: set[str] = set()
        # By a claim's key: the keys of the rooms that come after it.
        self._successors: dict[str, set[str]] = {}

    def replace(self, former: Claim | None, claim: Claim | None) -> None:
        for room, present in ((former, False), (claim, True)):
            if room and room.held_for:
                self.by_uid.pop(room.uid, None)
                self.by_uid.update({room.uid: room} if present else {})
                _index(self._in_namespace, room.key.partition("/")[0], room.key, present)
                for predecessor in room.held_for.after:
                    _index(self._successors, predecessor, room.key, present)

    def note(self, key: str, holding: Holding | None) -> list[Claim]:
        """Call when a claim or a hold has changed. Returns the rooms that it lies in, or lay in."""
        former, takes_over = self._taken_by.pop(key, None), holding.takes_over if holding else None
        (self._lodgers.add if holding and holding.lodges else self._lodgers.discard)(key)
        if former:
            _index(self._takers, former, key, False)
        if takes_over:
            self._taken_by[key] = takes_over
            _index(self._takers, takes_over, key, True)
        if not self.by_uid:
            return []
        taken = (self.by_uid[uid] for uid in {former, takes_over} if uid in self.by_uid)
        return [*taken, *map(self._claims.__getitem__, self._successors.get(key, ()))]

    def takers(self, room: Claim) -> list[Claim]:
        return self._plain(self._occupants(room))

    def lodgers(self, room: Claim) -> list[Claim]:
        return self._plain(self._takers.get(room.uid, set()) & self._lodgers)

    def charged(self, room: Claim) -> Uses:
        """What its namespace's quotas count, besides its own claims that lie in it."""
        if room.held_for is None or room.held_for.exact:
            return {}
        namespace = room.key.partition("/")[0]
        own = (
            key
            for key in {*self._takers.get(room.uid, ()), *room.held_for.after}
            if key.startswith(f"{namespace}/")
        )
        inside = (self._requested.get(claim.key, claim.holding.uses) for claim in self._plain(own))
        return less(room.holding.uses, inside)

    def remainder(self, room: Claim) -> Uses:
        inside = self._plain(
            {*self._takers.get(room.uid, ()), *(room.held_for.after if room.held_for else ())}
        )
        return less(room.holding.uses, (claim.holding.uses for claim in inside))

    def conflict(self, room: Claim) -> Rejection | None:
        return self.promised(room.held_for.after, room.key) if room.held_for else None

    def promised(self, predecessors: Iterable[str], but_to: str = "") -> Rejection | None:
        """A claim that lay in two rooms would, by going, make both grow."""
        for key in predecessors:
            if self._successors.get(key, set()) - {but_to} or self._taken_by.get(key) in self.by_uid:
                return Promised(key)
        return None

    def in_namespace(self, namespace: str) -> list[Claim]:
        return [self._claims[key] for key in sorted(self._in_namespace.get(namespace, ()))]

    def held_for(self, pod: LivePod) -> list[Claim]:
        """Those that the pod may take. One that is meant for this very pod or its controller comes first."""
        rooms = [(room, room.held_for) for room in self.in_namespace(pod.namespace) if room.held_for]
        rooms.sort(key=lambda pair: not (pair[1].nominees or pair[1].owner_uid))
        return [
            room
            for room, terms in rooms
            if (terms.nominees or self._occupants(room) <= {pod.key})
            and matches(terms, pod)
            and not terms.closed
        ]

    def unused(self) -> list[Claim]:
        """Reservations' rooms, in which a spot pod may lodge."""
        plain = (room for room in self.by_uid.values() if room.holding.supply == RESERVED and room.held_for)
        return [
            room for room in plain if room.held_for and not (room.held_for.exact or self._occupants(room))
        ]

    def _occupants(self, room: Claim) -> set[str]:
        return self._takers.get(room.uid, set()) - self._lodgers

    def _plain(self, keys: Iterable[str]) -> list[Claim]:
        return [claim for key in keys if (claim := self._claims.get(key)) and not claim.held_for]


def _index(index: dict[str, set[str]], key: str, member: str, present: bool) -> None:
    members = index.setdefault(key, set())
    (members.add if present else members.discard)(member)
    if not members:
        del index[key]


def matches(terms: HeldFor, pod: LivePod) -> bool:
    labels, controller = pod.identity or ({}, "")
    if terms.nominees:
        return any(nominee.uid == pod.uid for nominee in terms.nominees)
    return (
        bool(terms.selector or terms.owner_uid)
        and terms.owner_uid in (None, pod.uid, controller)
        and (terms.selector is None or selects(terms.selector.manifest(), labels))
    )
