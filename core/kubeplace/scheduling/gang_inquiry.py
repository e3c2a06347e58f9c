"""Finds out why a gang waits.

`WorkloadPlacer` alone decides whether there is room. When it has found none, the gang's needs are put to the
same search one at a time, and the first that fails is the reason.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import chain

import numpy as np

from kubeplace.placement.keys import claim_key
from kubeplace.placement.rejections import NoInventory, Rejection
from kubeplace.policy.interfaces import Mask, Values
from kubeplace.policy.server_groups import HOST
from kubeplace.scheduling.cycle import Question, gate, schedule
from kubeplace.scheduling.gang_progress import GangProgress
from kubeplace.scheduling.gang_reasons import (
    MissingMembers,
    NoDomain,
    NoNode,
    NoSuchLabel,
    NotTogether,
    OwnerNotFound,
    RoomHeld,
    SearchGaveUp,
    TooFewSegments,
    TooLittleRoom,
)
from kubeplace.scheduling.gang_search import GangSearch
from kubeplace.scheduling.gangs import WorkloadPlacer, as_requested
from kubeplace.scheduling.member_kinds import Kind, kinds_of
from kubeplace.scheduling.members import Member, NodePool
from kubeplace.scheduling.outcomes import Refused
from kubeplace.scheduling.rooms import gang_state
from kubeplace.scheduling.ties import GANG, SEGMENT, Arrangement, Tie, arrangements_for
from kubeplace.state.mirror import Mirror
from kubeplace.state.what_if import WhatIf

# To find the best domain, the roomiest are filled until about this many members have been tried.
_MAX_TRIED = 1024

# It places members on these nodes, and returns how many pods or segments it has placed.
_Count = Callable[[Mask], int]


def why_not_tried(mirror: Mirror, progress: GangProgress) -> Rejection | None:
    """Return why no room is sought for the gang now, or None if nothing stands in the way of that."""
    gang, members = progress.gang, [*progress.waiting, *progress.running]
    barrier = next(filter(None, (gate(mirror, pod) for pod in progress.waiting)), None)
    if barrier or not members:
        return barrier
    rooms = mirror.rooms.nominated_for(claim_key(members[0].namespace, gang.name))
    bound, waiting = {pod.uid for pod in progress.running}, {pod.uid for pod in progress.waiting}
    held = [(room.node, one) for room in rooms for one in room.held_for.nominees if one.uid not in bound]
    # Room for pods that have all been replaced is about to be given back.
    if held and (bound or any(one.uid in waiting for _, one in held)):
        leaving = {key for room in rooms for key in room.held_for.after} & mirror.claims.keys()
        expected = sum(bool(one.expected) for _, one in held)
        nodes, until = {node for node, _ in held}, rooms[0].held_for.until or 0
        return RoomHeld(len(nodes), len(held), expected, len(leaving), until)
    if progress.waiting and not gang.size:
        return OwnerNotFound(gang_state(mirror, members[0], gang))
    if progress.missing and (progress.waiting or len(members) + progress.finished < gang.size):
        return MissingMembers(gang_state(mirror, members[0], gang))
    return None


def why_no_room(placer: WorkloadPlacer, members: Sequence[Member], need: int) -> Rejection:
    """Return why the placer has just found no free room for `need` of these members of one gang."""
    pool = placer.pool
    arrangement = arrangements_for(pool.mirror, members)[-1]
    needed = sorted(map(as_requested, members), key=lambda member: (not member.required, member.cards))[:need]
    with pool.mirror.what_if(pool.filters) as trial:
        trial.count_requests()
        inquiry = _Inquiry(pool, trial, arrangement, needed)
        certain = inquiry.no_such_label() or inquiry.over_quota() or inquiry.no_node()
        if certain:
            return certain
        found = inquiry.no_domain() or inquiry.too_few_segments() or inquiry.too_little_room()
    return SearchGaveUp(found) if placer.gave_up else found or NotTogether(need)


def no_such_label(mirror: Mirror, level: str) -> NoSuchLabel | None:
    """Return a reason if no node has this label, not even one that has no providers yet."""
    if level == HOST or any(level in labels for labels in mirror.hosts.labels.values()):
        return None
    keys = sorted(set(chain.from_iterable(mirror.hosts.labels.values())))
    # A prefix that is left out, or that many labels share, says little about what was meant.
    by_name = {key.rpartition("/")[2].lower(): key for key in keys}
    close = [by_name[name] for name in get_close_matches(level.rpartition("/")[2].lower(), by_name, 1)]
    return NoSuchLabel(level, close[0] if close else "")


class _Inquiry:
    """Each question is about one need of the members, and returns None if that need can be met."""

    def __init__(
        self, pool: NodePool, trial: WhatIf, arrangement: Arrangement, members: Sequence[Member]
    ) -> None:
        self._pool, self._trial, self._arrangement, self._members = pool, trial, arrangement, members
        self._kinds, self._homes = kinds_of(pool, members), arrangement.homes
        tied = defaultdict[Tie, list[Member]](list)
        for member in members:
            for tie in arrangement.ties.get(member.pod.key, ()):
                tied[tie].append(member)
        self._tied = {tie: tied[tie] for tie in sorted(tied)}
        # At most how many of each kind each node takes now, and would take if it were empty.
        kinds = self._count_kinds(members)
        self._free = {kind: pool.room_for(kind.example, pool.everywhere) for kind in kinds}
        self._vacant = {kind: pool.room_for(kind.example, pool.everywhere, vacant=True) for kind in kinds}

    def no_such_label(self) -> Rejection | None:
        levels = dict.fromkeys(tie.level for tie in self._tied)
        return next(filter(None, (no_such_label(self._pool.mirror, level) for level in levels)), None)

    def over_quota(self) -> Rejection | None:
        counts = self._count_kinds(self._members)
        return self._pool.over_quota([(kind.example, count) for kind, count in counts.items()])

    def no_node(self) -> Rejection | None:
        for kind, room in self._free.items():
            if not room.any():
                why, nodes = self._refusal(kind.example)
                curable = bool(self._vacant[kind].any())
                return NoNode(_role(kind.example), why, nodes, len(room), curable=curable)
        return None

    def no_domain(self) -> Rejection | None:
        asked = set[Hashable]()
        for tie, tied in self._tied.items():
            for members in self._parts_of(tied):
                question = tie.level, self._homes.get(tie), frozenset(self._count_kinds(members).items())
                if question not in asked:
                    asked.add(question)
                    reason = self._no_domain_for(tie, members)
                    if reason:
                        return reason
        return None

    def _parts_of(self, members: Sequence[Member]) -> list[Sequence[Member]]:
        """Return the members of each size that needs no other to be placed, the largest first; then all."""
        by_size = defaultdict[Hashable, list[Member]](list)
        for member in sorted(members, key=lambda member: -member.cards):
            if not self._kinds[member.pod.key].depends_on_order:
                by_size[_size(member)].append(member)
        return [*by_size.values(), members]

    def _no_domain_for(self, tie: Tie, members: Sequence[Member]) -> NoDomain | None:
        best, has = self._best_domain(tie, members, lambda nodes: len(self._fill(members, nodes)))
        # If there is room and yet not one is placed, a rule about other pods is the reason.
        if has == len(members) or (not has and self._room_by_domain(tie, members, self._free).any()):
            return None
        part, roles = "", sorted(set(map(_role, members)) - {""})
        if tie.scope == SEGMENT:
            part = "a segment"
        elif roles and len(members) < len(self._members):
            part = f"the role{'s' * (len(roles) > 1)} {' and '.join(roles)}"
        if_empty = int(self._room_by_domain(tie, members, self._vacant).max())
        return NoDomain(
            tie.level,
            len(members),
            best,
            has,
            if_empty,
            part,
            whole_nodes=self._need_whole_nodes(members),
            is_home=tie in self._homes,
            curable=if_empty >= len(members),
        )

    def too_few_segments(self) -> Rejection | None:
        segments = {tie: tied for tie, tied in self._tied.items() if tie.scope == SEGMENT}
        if len(segments) < 2:
            return None
        members = list(chain.from_iterable(segments.values()))
        outer = next((tie for tie in self._tied if tie.scope == GANG), None)

        def count(nodes: Mask) -> int:
            return sum(self._place_segment(tied, nodes) for tied in segments.values())

        if outer:
            best, has = self._best_domain(outer, members, count)
        else:
            best, has = "", self._tried(count, self._pool.everywhere)
        if has == len(segments):
            return None
        level, size = next(iter(segments)).level, max(map(len, segments.values()))
        within = outer.level if outer and best else ""
        return TooFewSegments(level, size, len(segments), has, within, best, curable=True)

    def too_little_room(self) -> Rejection | None:
        members = self._members
        placed = self._fill(members, self._pool.everywhere)
        left = next((member for member in members if member.pod.key not in placed), None)
        if left is None:
            return None
        alike = [member for member in members if _size(member) == _size(left)]
        free = np.count_nonzero(np.max([self._free[kind] for kind in self._count_kinds(alike)], axis=0))
        whole_nodes = self._need_whole_nodes(alike) and bool(free < len(alike))
        counted = alike if whole_nodes else members
        has = sum(member.pod.key in placed for member in counted)
        why, _ = self._refusal(left)
        return TooLittleRoom(len(counted), has, whole_nodes, _role(left), why, curable=True)

    def _best_domain(self, tie: Tie, members: Sequence[Member], count: _Count) -> tuple[str, int]:
        """Return the domain in whose nodes `count` is the highest, and that number."""
        names, numbers = self._pool.domains(tie.level)
        most = self._room_by_domain(tie, members, self._free)
        name_of = dict(zip(numbers.tolist(), names.tolist(), strict=True))
        cards = np.bincount(numbers, self._pool.free_cards())
        roomiest = sorted(np.flatnonzero(most).tolist(), key=lambda n: (-most[n], -cards[n], name_of[n]))
        best, has = self._homes.get(tie, ""), 0
        for number in roomiest[: 1 + _MAX_TRIED // len(members)]:
            if most[number] <= has:
                break
            found = self._tried(count, numbers == number)
            if found > has:
                best, has = name_of[number], found
        return best, has

    def _room_by_domain(self, tie: Tie, members: Sequence[Member], room: Mapping[Kind, Values]) -> Values:
        """Return, by its number, at most how many of the members each domain that the tie may take holds."""
        names, numbers = self._pool.domains(tie.level)
        usable = names == self._homes[tie] if tie in self._homes else numbers > 0
        counts = self._count_kinds(members).items()
        most: Values = np.sum(
            [np.bincount(numbers, room[kind] * usable).clip(max=n) for kind, n in counts], 0
        )
        return most

    def _tried(self, count: _Count, nodes: Mask) -> int:
        mark = self._trial.mark()
        found = count(nodes)
        self._trial.rollback(mark)
        return found

    def _fill(self, members: Sequence[Member], nodes: Mask) -> Collection[str]:
        """Place as many of the members as fit these nodes, whatever their ties, and return their keys."""
        search = self._search(members, nodes, Arrangement(), need=0)
        search.run(len(members))
        return search.places

    def _place_segment(self, members: Sequence[Member], nodes: Mask) -> bool:
        mark = self._trial.mark()
        is_placed = self._search(members, nodes, self._arrangement, need=len(members)).run(len(members))
        if not is_placed:
            self._trial.rollback(mark)
        return is_placed

    def _search(
        self, members: Sequence[Member], nodes: Mask, arrangement: Arrangement, need: int
    ) -> GangSearch:
        search = GangSearch(self._pool, self._trial, arrangement, {})
        confined = [member._replace(allowed=member.allowed & nodes, required=False) for member in members]
        search.prepare(confined, self._kinds, need)
        return search

    def _refusal(self, member: Member) -> tuple[str, int]:
        """Return what refuses the member on the nodes where it comes furthest, and how many those are."""
        pool, left = self._pool, np.ones(len(self._pool.names), np.bool_)
        why, nodes = "No node is open to it", 0
        for rule, refused in pool.filters.refusals(member.manifest):
            if (refused & left).any():
                why, nodes, left = rule.text, int((refused & left).sum()), left & ~refused
        rows = pool.rows[left & member.allowed]
        outcome = schedule(pool.mirror, member.pod, rows, member.case, question=Question.FREE_ROOM)
        if isinstance(outcome, Refused) and outcome.decision and len(rows):
            rejections = outcome.decision.rejections()
            rejection, at = max(
                rejections, key=lambda one: (one[0].curable, not isinstance(one[0], NoInventory), len(one[1]))
            )
            # Nodes without cards say nothing of a gang that a filter keeps off those that have them.
            if rejection.curable or not pool.copies(member, pool.everywhere & ~left, vacant=True).any():
                why, nodes = str(rejection), len(at)
        return why, nodes

    def _count_kinds(self, members: Iterable[Member]) -> Counter[Kind]:
        return Counter(self._kinds[member.pod.key] for member in members)

    def _need_whole_nodes(self, members: Sequence[Member]) -> bool:
        """Return whether they are of one size, of which no node would hold two even if it were empty."""
        is_one_size = len(set(map(_size, members))) == 1
        return is_one_size and all(self._vacant[kind].max() <= 1 for kind in self._count_kinds(members))


def _size(member: Member) -> Hashable:
    """Return a value that is equal for members with as many cards, such as a master and its workers."""
    return member.cards or member.case.shape


def _role(member: Member) -> str:
    return member.pod.standing.membership.role if member.pod.standing.membership else ""
