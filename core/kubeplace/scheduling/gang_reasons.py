"""The reasons for which a gang waits. Each keeps its numbers until somebody prints it."""

from dataclasses import dataclass
from datetime import UTC, datetime

from kubeplace.placement.rejections import Rejection
from kubeplace.policy.server_groups import HOST
from kubeplace.scheduling.gang_progress import GangProgress
from kubeplace.scheduling.outcomes import Barrier


class OwnerNotFound(Barrier):
    """Its pods name an owner that does not exist, or that may not be read."""


class MissingMembers(Barrier):
    """Its controller has yet to create members that it cannot start without."""


@dataclass(frozen=True, slots=True)
class RoomHeld(Rejection):
    """It has its room. `expected` of the `members` do not exist yet, and `leaving` pods are still in it."""

    nodes: int
    members: int
    expected: int
    leaving: int
    # When the room for those that do not exist yet expires, in seconds since 1970.
    until: int = 0

    def __str__(self) -> str:
        text = f"Room is held on {_count(self.nodes, 'node')} for {self.members} of its members"
        if self.expected:
            text += f", of which its controller has yet to create {self.expected}"
        if self.expected and self.until:
            text += f" (until {datetime.fromtimestamp(self.until, UTC):%H:%M:%S} UTC)"
        return text + (f"; {_count(self.leaving, 'other pod')} must end first" if self.leaving else "")


@dataclass(frozen=True, slots=True)
class NoSuchLabel(Rejection):
    label: str
    nearest: str

    def __str__(self) -> str:
        hint = f"; the nearest is {self.nearest}" if self.nearest else ""
        return f"no node has the label {self.label}{hint}"


@dataclass(frozen=True, slots=True)
class NoNode(Rejection):
    """One member fits nowhere. `why` refuses it on the `nodes` that come nearest."""

    role: str
    why: str
    nodes: int
    of_nodes: int

    def __str__(self) -> str:
        where = f" (on {self.nodes} of {_count(self.of_nodes, 'node')})" if self.nodes else ""
        return f"{_a_member(self.role)} fits no node. {self.why}{where}"


@dataclass(frozen=True, slots=True)
class NoDomain(Rejection):
    """Of `wanted` members that must share a domain, the `best` domain `has` room for fewer."""

    level: str
    wanted: int
    best: str
    has: int
    # The most that any of the domains could hold if it were empty.
    if_empty: int
    # Which of the gang's members these are, unless they are all.
    part: str
    # Each of them needs a node to itself.
    whole_nodes: bool
    # Running members tie them to this domain.
    is_home: bool

    def __str__(self) -> str:
        noun, room, has = _noun(self.level), f"room for {_count(self.wanted, 'pod')}", f"room for {self.has}"
        part = f" of {self.part}" if self.part else ""
        if self.whole_nodes and noun != "node":
            room, has = _count(self.wanted, "free node"), str(self.has)
            part = f" for {self.part}" if self.part else ""
        if self.is_home:
            return (
                f"it needs {room}{part} in the {noun} {self.best}, where its members run, and that has {has}"
            )
        if not self.has:
            return f"no {noun} has {room}{part}; the nodes with room for it lack the label {self.level}"
        never = "" if self.curable else f". Even if empty, no {noun} would hold more than {self.if_empty}"
        return f"no {noun} has {room}{part}; the best, {self.best}, has {has}{never}"


@dataclass(frozen=True, slots=True)
class TooFewSegments(Rejection):
    """`best` is the domain of the gang's own level `within` that holds the most, if it has such a level."""

    level: str
    size: int
    wanted: int
    has: int
    within: str
    best: str

    def __str__(self) -> str:
        there = f"the best {_noun(self.within)}, {self.best}, has" if self.within else "there is"
        return (
            f"each of its {self.wanted} segments of {_count(self.size, 'pod')} must lie in one "
            f"{_noun(self.level)}, and {there} room for {self.has} of them"
        )


@dataclass(frozen=True, slots=True)
class TooLittleRoom(Rejection):
    """`why` is what refuses the next member, which has this `role`, when the others are placed."""

    wanted: int
    has: int
    whole_nodes: bool
    role: str
    why: str

    def __str__(self) -> str:
        if self.whole_nodes:
            return f"it needs {self.wanted} free nodes, and the cluster has {self.has}"
        room = f"room for {_count(self.wanted, 'pod')}, and there is room for {self.has}"
        return f"it needs {room}. Then {_a_member(self.role)} fits no node. {self.why}"


@dataclass(frozen=True, slots=True)
class NotTogether(Rejection):
    wanted: int

    def __str__(self) -> str:
        return (
            f"each of its needs can be met alone, but no way to place its {self.wanted} pods meets them all"
        )


@dataclass(frozen=True, slots=True)
class SearchGaveUp(Rejection):
    """Room may exist. `so_far` is what stands in the way of the obvious choices."""

    so_far: Rejection | None

    def __str__(self) -> str:
        text = "the search gave up before it had tried every way"
        return f"{text}. As far as it came, {self.so_far}" if self.so_far else text


def no_room(progress: GangProgress, why: Rejection) -> str:
    """Return the sentence that tells a member of the gang what `why_no_room` has found."""
    gang = progress.gang
    if len(progress.running) >= gang.size:
        return f"There is no room for a further member of its gang {gang.name}: {why}"
    return f"There is no room for its whole gang {gang.name}: {why}"


def _a_member(role: str) -> str:
    return f"a pod of the role {role}" if role else "a member"


def _noun(level: str) -> str:
    """Return what one domain is called, such as `rack` for the label `example.com/rack`."""
    return "node" if level in (HOST, "kubernetes.io/hostname") else level.rpartition("/")[2]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
