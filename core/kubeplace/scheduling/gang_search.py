"""The search for a place for each member of a workload, which goes back when a choice leads nowhere.

Members are placed one after the other, each on its best node, and most gangs need no more than that. When a
member finds no place, the one before it takes its next choice: other cards, another node, another domain, or
a later turn. Choices that cannot differ in the end are passed over, and the rest are bounded by `effort`.
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.domains import closest, domains_for
from kubeplace.scheduling.member_kinds import Kind
from kubeplace.scheduling.members import SPREAD, Member, NodePool
from kubeplace.scheduling.outcomes import Placed
from kubeplace.scheduling.preemption import Eviction
from kubeplace.scheduling.ties import SEGMENT, Arrangement, Tie
from kubeplace.state.claims import Holding
from kubeplace.state.what_if import WhatIf

# The choices of cards that are tried on one node.
_CARD_CHOICES = 4
# A search for victims takes about as long as this many placements.
_EVICTION_STEPS = 25

# Given a member, the nodes that pass its filters and those that pods block, it returns the best eviction.
FindVictims = Callable[[Member, Mask, Mask], Eviction | None]
# Each step of it changes the search by one choice, and undoes the one before.
_Choices = Iterator[bool]


@dataclass(eq=False)
class _Twins:
    """The members that are still to place, of one kind and with the same ties."""

    kind: Kind
    ties: tuple[Tie, ...]
    required: bool
    members: deque[Member] = field(default_factory=deque)
    # The nodes on which one of them has led nowhere, so that none of the rest need try them.
    in_vain: Mask | None = None


class GangSearch:
    """Places at least `need` members, among them all that are required, in a what-if that the caller undoes.

    `victims` is shared with `find_victims`, without which only free room is used.
    """

    def __init__(
        self,
        pool: NodePool,
        trial: WhatIf,
        arrangement: Arrangement,
        victims: dict[str, str],
        find_victims: FindVictims | None = None,
    ) -> None:
        self._pool, self._trial, self._arrangement = pool, trial, arrangement
        self._victims, self._find_victims = victims, find_victims
        self.places: dict[str, Holding] = {}
        # The members on whose node a victim must leave for a node filter's sake.
        self.unblocked: set[str] = set()
        # The nodes of each tie whose domain is chosen.
        self.domains: dict[Tie, Mask] = {
            tie: pool.domains(tie.level)[0] == home for tie, home in arrangement.homes.items()
        }
        self.steps = 0
        # If the search gave up: the kind of the member at which it came furthest.
        self.stuck_at: Kind | None = None
        self._queue = deque[_Twins]()
        self._need = self._left = 0
        # How many groups of twins in a row have put off their turn.
        self._deferred = 0
        self._position = {name: position for position, name in enumerate(pool.names.tolist())}
        self._members_on = np.zeros(len(pool.names), np.intp)
        self._members_on[[self._position[n] for n in arrangement.running_on if n in self._position]] = 1

    def prepare(
        self, members: Sequence[Member], kinds: Mapping[str, Kind], need: int, first: Kind | None = None
    ) -> None:
        """Queue the members: tie by tie, and the largest first, unless a kind is to come `first`."""
        groups: dict[Hashable, _Twins] = {}
        for member in members:
            key = member.pod.key
            likeness = kinds[key], self._arrangement.ties.get(key, ()), member.required
            groups.setdefault(likeness, _Twins(*likeness)).members.append(member)

        def turn(twins: _Twins) -> tuple[object, ...]:
            example = twins.kind.example
            size = example.cards, len(example.case.shape.request.groups)
            order = twins.kind is not first, not twins.required, not twins.ties, twins.ties
            return *order, twins.kind.depends_on_order, -size[0], -size[1]

        self._queue = deque(sorted(groups.values(), key=turn))
        self._need, self._left = need, len(members)

    def outer_domains(self, *, vacant: bool) -> Iterator[dict[Tie, Mask]]:
        """Yield each choice of domain for the first members' gang or pod set, or one empty choice."""
        twins = self._queue[0]
        tie = next((tie for tie in twins.ties if tie not in self.domains), None)
        if tie is None or tie.scope == SEGMENT or not self._must_place([twins]):
            yield {}
        else:
            yield from ({tie: nodes} for nodes in self._domains_for(tie, twins, vacant=vacant))

    def run(self, effort: int) -> bool:
        """Return whether all that is needed has a place. `effort` is how many choices may be taken back."""
        stack, furthest, stuck_at = [self._choices()], -1, None
        while stack:
            if not next(stack[-1], False):
                stack.pop()
                if len(self.places) > furthest:
                    furthest, stuck_at = len(self.places), self._queue[0].kind
            elif not self._queue:
                return True
            elif self.steps > effort:
                self.stuck_at = stuck_at
                return False
            else:
                stack.append(self._choices())
        return False

    def _choices(self) -> _Choices:
        """Place the next member in each way; or else let others go first; or else do without its twins."""
        twins, deferred = self._queue[0], self._deferred
        yield from self._in_each_domain(twins)
        if twins.kind.depends_on_order and deferred < len(self._queue) - 1:
            self._queue.rotate(-1)
            self._deferred = deferred + 1
            yield True
            self._queue.rotate(1)
            self.steps += 1
        if not self._must_place([twins]):
            self._queue.popleft()
            self._left, self._deferred = self._left - len(twins.members), 0
            yield True
            self._left += len(twins.members)
            self._queue.appendleft(twins)
            self.steps += 1

    def _must_place(self, some: Sequence[_Twins]) -> int:
        """Return how many of these members are needed, even if all the others find a place."""
        others = self._left - sum(len(twins.members) for twins in some)
        required = sum(len(twins.members) for twins in some if twins.required)
        return max(required, self._need - len(self.places) - others)

    def _tied_by(self, tie: Tie) -> list[_Twins]:
        return [twins for twins in self._queue if tie in twins.ties]

    def _nodes_of(self, ties: Iterable[Tie]) -> Mask:
        nodes = self._pool.everywhere
        for tie in ties:
            nodes = nodes & self.domains.get(tie, True)
        return nodes

    def _in_each_domain(self, twins: _Twins) -> _Choices:
        tie = next((tie for tie in twins.ties if tie not in self.domains), None)
        if tie is None:
            yield from self._on_each_node(twins)
            return
        for nodes in self._domains_for(tie, twins, vacant=self._find_victims is not None):
            self.domains[tie] = nodes
            yield from self._in_each_domain(twins)
            del self.domains[tie]
            self.steps += 1

    def _domains_for(self, tie: Tie, first: _Twins, *, vacant: bool) -> Iterator[Mask]:
        tied = self._tied_by(tie)
        wanted = self._wanted_by(tied)
        wanted[first.kind] = max(wanted[first.kind], 1)
        shared = [one for one in first.ties if all(one in twins.ties for twins in tied)]
        preferred = self._arrangement.preferred
        return domains_for(
            self._pool,
            tie.level,
            self._nodes_of(shared),
            sorted(((kind.example, n) for kind, n in wanted.items() if n), key=lambda one: -one[0].cards),
            wider=preferred[: preferred.index(tie.level)][::-1] if tie.level in preferred else preferred,
            times=self._equal_segments(first) if tied == [first] and tie == first.ties[-1] else 1,
            vacant=vacant,
            roomiest=tie.scope != SEGMENT and self._must_place(tied) < sum(len(one.members) for one in tied),
        )

    def _wanted_by(self, tied: Sequence[_Twins]) -> Counter[Kind]:
        by_kind: dict[Kind, list[_Twins]] = {}
        for twins in tied:
            by_kind.setdefault(twins.kind, []).append(twins)
        return Counter({kind: self._must_place(some) for kind, some in by_kind.items()})

    def _equal_segments(self, first: _Twins) -> int:
        """Return how many whole segments like this one must still find a domain among the same nodes."""
        if self._must_place([first]) < len(first.members):
            return 1
        return sum(
            (twins.kind, twins.required, len(twins.members))
            == (first.kind, first.required, len(first.members))
            and twins.ties[:-1] == first.ties[:-1]
            and [tie.level for tie in twins.ties] == [tie.level for tie in first.ties]
            for twins in self._queue
        )

    def _on_each_node(self, twins: _Twins) -> _Choices:
        pool, member, former = self._pool, twins.members[0], twins.in_vain
        among = self._nodes_of(twins.ties) if former is None else self._nodes_of(twins.ties) & ~former
        passing, blocked = pool.open_to(member, among)
        if not self._may_hold(twins, among, passing, blocked):
            return
        while True:
            options = self._options(twins, passing, blocked)
            for holding, victims in options:
                yield from self._place(twins, holding, victims, blocked)
            if not options or self._is_greedy():
                break
            tried = self._like(self._position[options[0][0].node or ""])
            passing, blocked = passing & ~tried, blocked & ~tried
            twins.in_vain = tried if twins.in_vain is None else twins.in_vain | tried
        twins.in_vain = former

    def _may_hold(self, twins: _Twins, among: Mask, passing: Mask, blocked: Mask) -> bool:
        """Return False if these nodes surely cannot take as many of the twins as are needed."""
        member, vacant = twins.members[0], self._find_victims is not None
        if twins.kind.depends_on_order:
            passing, blocked = self._pool.open_to(member, among, ignoring=[SPREAD])
        room = self._pool.copies(member, passing | blocked if vacant else passing, vacant=vacant)
        # Others may yet open more nodes to a member with a pod affinity.
        may_gain = twins.kind.depends_on_order and len(self._queue) > 1
        return bool(room.sum() >= (1 if may_gain else self._must_place([twins])))

    def _options(
        self, twins: _Twins, passing: Mask, blocked: Mask
    ) -> list[tuple[Holding, Mapping[str, str]]]:
        """Return the ways to place the next twin on its best node, each with its victims."""
        member = twins.members[0]
        placed = self._best_free(twins, passing)
        if placed and twins.kind.shares_cards and not self._is_greedy():
            containers, choices = member.case.needs.containers, placed.choices(_CARD_CHOICES)
            return [(Holding.of(containers, placed.node, candidate), {}) for candidate, _ in choices]
        if placed:
            return [(placed.holding, {})]
        if self._find_victims is None or not (twins.required or len(self.places) < self._need):
            return []
        eviction = self._find_victims(member, passing, blocked)
        return [(eviction.holding, eviction.victims)] if eviction else []

    def _best_free(self, twins: _Twins, passing: Mask) -> Placed | None:
        pool, member, levels = self._pool, twins.members[0], self._arrangement.preferred
        if levels and twins.kind.example.cards:
            room = pool.copies(member, pool.fitting(member, passing))
            count = sum(len(other.members) for other in self._queue if other.kind is twins.kind)
            passing = closest(pool, levels, room, self._members_on > 0, count)
        return pool.free(member, passing)

    def _place(self, twins: _Twins, holding: Holding, victims: Mapping[str, str], blocked: Mask) -> _Choices:
        member, position = twins.members.popleft(), self._position[holding.node or ""]
        key, mark = member.pod.key, self._trial.mark()
        self._trial.remove(*victims)
        self._trial.place(key, holding, member.case.pod, member.manifest)
        self.places[key] = holding
        self._victims.update(victims)
        if blocked[position]:
            self.unblocked.add(key)
        self._members_on[position] += 1
        self._left, self._deferred = self._left - 1, 0
        if not twins.members:
            self._queue.popleft()
        yield True
        if not twins.members:
            self._queue.appendleft(twins)
        twins.members.appendleft(member)
        self._left += 1
        self._members_on[position] -= 1
        self.unblocked.discard(key)
        for victim in victims:
            del self._victims[victim]
        del self.places[key]
        self._trial.rollback(mark)
        self.steps += _EVICTION_STEPS if victims else 1

    def _is_greedy(self) -> bool:
        """Return whether the members that are left are so alike that no other node could help."""
        first = self._queue[0]
        levels = [tie.level for tie in first.ties]
        return first.kind.is_greedy and all(
            twins.kind is first.kind and [tie.level for tie in twins.ties] == levels for twins in self._queue
        )

    def _like(self, position: int) -> Mask:
        """Return this node, and the others that are the same to every member that is left."""
        pool, kinds = self._pool, {twins.kind for twins in self._queue}
        if self._find_victims or any(kind.reaches_out for kind in kinds):
            alone: Mask = np.arange(len(pool.names)) == position
            return alone
        levels = {tie.level for twins in self._queue for tie in twins.ties}
        columns = [
            pool.mirror.ledger.index.slot_of_row[pool.rows],
            self._members_on,
            *(pool.domains(level)[1] for level in levels),
            *(pool.open_to(kind.example, pool.everywhere)[0] for kind in kinds),
        ]
        same: Mask = np.logical_and.reduce([column == column[position] for column in columns])
        return same
