"""Makes room for a whole gang, with the fewest and cheapest moves that a bounded search finds.

`WorkloadPlacer` names the gang's places and the fewest pods in their way, as it would for a drain, among the
pods that may move. Those that then have nowhere to go must stay, and it is asked again. Once all have a
destination, the dearest must stay, to see whether cheaper ones will do.
"""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from kubeplace.placement.amounts import ONE
from kubeplace.placement.keys import name_in
from kubeplace.placement.names import PGPU
from kubeplace.placement.words import size
from kubeplace.planning.board import Board, Step
from kubeplace.planning.clearing import cost_of_moving
from kubeplace.planning.gang_needs import quota_refusal
from kubeplace.planning.waiting_gangs import WaitingGang
from kubeplace.scheduling.gang_inquiry import why_no_room
from kubeplace.scheduling.gangs import Grant, Means, WorkloadPlacer
from kubeplace.scheduling.members import Member, NodePool
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.snapshot import key_of

# For one gang: how often the placer is asked.
_TRIES = 12
# For a whole plan, in looks at a node for one member.
_MAX_WORK = 2_000_000
# A plan has a step for each member of a gang, and must fit one object of the API server.
_MAX_MEMBERS = 512


class _Way(NamedTuple):
    cost: tuple[int, ...]
    steps: list[Step]


class GangClearing:
    def __init__(self, board: Board) -> None:
        self._board, self._work, self._gave_up = board, 0, False
        self._pool = NodePool(board.world.mirror, board.world.names, board.world.rules)

    def settle(self, gang: WaitingGang) -> bool:
        """Return whether the gang fits without a move. If so, its room becomes nobody's destination."""
        grant = self._grant(gang, gang.members, Means.FREE)
        for member in gang.members:
            if grant and member.pod.key in grant.places:
                place = grant.places[member.pod.key]
                self._board.world.changes.place(member.pod.key, place, member.case.pod, member.manifest)
        return grant is not None

    def clear(self, gang: WaitingGang) -> str:
        """Commit a batch after which the gang fits, and return an empty text; or return why there is none."""
        board, self._gave_up = self._board, False
        if not board.moves_left:
            return "maxMoves is spent"
        places_left = _MAX_MEMBERS - sum(bool(step.gang) for _, step in board.planned.values())
        if gang.need > places_left:
            return f"it needs {gang.need} members at once, and this plan can take {places_left} more"
        lack = self._lack(gang)
        if lack:
            return lack
        if board.facts.all_ours:
            # Only a pod with a claim can be a gang's victim.
            return "moves for a gang are sought only once kubeplace is installed"
        movable = self._movable()
        grant = self._grant(gang, gang.needed, Means.WAIT, movable)
        moves = len(self._to_move(grant)) if grant else 0
        if moves > board.moves_left:
            return f"it would take {moves} moves, and maxMoves leaves {board.moves_left}"
        way = self._cheapest(gang, grant, movable)
        if way is None:
            return self._why_not(gang)
        for step in way.steps:
            board.stage(step)
        board.commit()
        return ""

    def _lack(self, gang: WaitingGang) -> str:
        """Return how many cards the gang lacks wherever the other pods run, or an empty text."""
        wanted = sum(member.cards for member in gang.needed)
        in_scope = self._board.mask(self._board.nodes.__contains__)
        free = round(float(np.maximum(self._pool.free_cards()[in_scope], 0).sum()) * ONE)
        if wanted > free:
            return f"it needs {size(PGPU, wanted)} cards at once, and {size(PGPU, free)} are free in all"
        return ""

    def _cheapest(self, gang: WaitingGang, grant: Grant | None, movable: set[str]) -> _Way | None:
        """Return the best way that works, beginning with this grant and leaving ever fewer pods movable."""
        board, members, ways = self._board, gang.needed, list[_Way]()
        for _ in range(_TRIES):
            moved = self._to_move(grant) if grant else []
            if not (grant and 0 < len(moved) <= board.moves_left):
                break
            unwelcome = self._stage_members(gang, grant)
            stuck = [] if unwelcome else self._stage_moves(gang, moved)
            steps = list(board.staged)
            board.unstage()
            if unwelcome:
                members = [self._kept_off(member, grant, unwelcome) for member in members]
            elif stuck:
                movable -= self._as_stuck(stuck, set(moved) - set(stuck), movable)
            else:
                if self._fits_after(gang, grant, steps):
                    ways.append(_Way((len(moved), *cost_of_moving(board, moved)), steps))
                dearest = max(cost_of_moving(board, [key]) for key in moved)
                movable = {key for key in movable if cost_of_moving(board, [key]) < dearest}
            grant = self._grant(gang, members, Means.WAIT, movable)
        else:
            self._gave_up = True
        return min(ways, key=lambda way: way.cost, default=None)

    def _movable(self) -> set[str]:
        """Return the pods that may be evicted, and that have a free place somewhere."""
        board, has_somewhere, found = self._board, dict[Hashable, bool](), set[str]()
        for key in board.origins:
            if board.obstacle(key):
                continue
            likeness = board.likeness(key)
            if likeness not in has_somewhere:
                has_somewhere[likeness] = board.find(key) is not None
            if has_somewhere[likeness]:
                found.add(key)
        return found

    def _grant(
        self, gang: WaitingGang, members: list[Member], means: Means, movable: Collection[str] = ()
    ) -> Grant | None:
        world, now, staying = self._board.world, self._board.facts.now, set[str]()
        if means is Means.WAIT:
            if self._work >= _MAX_WORK:
                self._gave_up = True
                return None
            self._work += len(members) * len(world.names)
            staying = world.mirror.claims.keys() - set(movable)
        placer = WorkloadPlacer(world.mirror, world.names, world.rules, Budgets(), now.timestamp, staying)
        grant = placer.grant(members, gang.need, means, gang.workload.domain)
        self._gave_up |= placer.gave_up
        return grant

    def _to_move(self, grant: Grant) -> list[str]:
        """Return the pods in the gang's way that are not ending anyway, the largest first."""
        keys = grant.victims.keys() - self._board.world.mirror.roster.leaving
        return sorted(keys, key=lambda key: (self._board.size(key), key), reverse=True)

    def _stage_members(self, gang: WaitingGang, grant: Grant) -> list[str]:
        """Stage the members, and return the keys of those that break one of the audit's rules there."""
        board, claims = self._board, self._board.world.mirror.claims
        heirs = {place.node: key for key, place in grant.places.items()}
        first = gang.needed[0].pod.key
        heir_of = {victim: heirs.get(claims[victim].node, first) for victim in sorted(grant.victims)}
        name, unwelcome = name_in(gang.workload.name), []
        for member in reversed(gang.needed):
            key = member.pod.key
            if not board.complies(key, grant.places[key]):
                unwelcome.append(key)
            after = tuple(victim for victim, heir in heir_of.items() if heir == key)
            reason = f"its gang {name} is waiting for room"
            board.stage(Step(key, grant.places[key], reason, "Admit", after, name, member.expected))
        return unwelcome

    def _stage_moves(self, gang: WaitingGang, moved: list[str]) -> list[str]:
        """Stage a move for each of these pods, and return those that have nowhere to go."""
        board, stuck = self._board, []
        for key in moved:
            target = board.find(key)
            if target:
                board.stage(Step(key, target, f"to make room for the gang {gang.workload.name}"))
            else:
                stuck.append(key)
        return stuck

    def _kept_off(self, member: Member, grant: Grant, unwelcome: list[str]) -> Member:
        """Return the member without the nodes on which one of its gang has broken a rule."""
        nodes = {grant.places[key].node for key in unwelcome}
        return member._replace(allowed=member.allowed & ~self._board.mask(nodes.__contains__))

    def _as_stuck(self, stuck: list[str], placed: set[str], movable: set[str]) -> set[str]:
        """Return the stuck pods, and all others of a sort of which the last free places have been taken."""
        likeness = self._board.likeness
        used_up = set(map(likeness, stuck)) & set(map(likeness, placed))
        return {*stuck, *(key for key in movable - placed if used_up and likeness(key) in used_up)}

    def _fits_after(self, gang: WaitingGang, grant: Grant, steps: list[Step]) -> bool:
        """Return whether the gang would get free room once these moves are done, within its quota."""
        board, world = self._board, self._board.world
        if self._is_over_quota(gang, grant):
            return False
        with world.what_if() as trial:
            trial.remove(*grant.victims)
            for step in steps:
                if not step.gang:
                    pod = board.successor(step.key)
                    trial.place(key_of(pod), step.target, board.case(step.key).pod, pod)
            return self._grant(gang, gang.needed, Means.FREE) is not None

    def _is_over_quota(self, gang: WaitingGang, grant: Grant) -> bool:
        """Return whether it passes a limit. The pods in its way only move, so they stay in their quotas."""
        return quota_refusal(self._board.world.mirror, gang.workload.pods, grant.places.values()) is not None

    def _why_not(self, gang: WaitingGang) -> str:
        """Return what stands in the way of the place that it would get if every pod could move."""
        board = self._board
        grant = self._grant(gang, gang.needed, Means.WAIT, board.origins.keys() - board.planned.keys())
        if self._gave_up:
            return "the search gave up"
        if grant is None or self._is_over_quota(gang, grant):
            placer = WorkloadPlacer(board.world.mirror, board.world.names, board.world.rules, Budgets())
            return f"no move helps it: {why_no_room(placer, gang.needed, gang.need)}"
        for key in self._to_move(grant):
            why = board.obstacle(key) or ("" if board.find(key) else "it fits nowhere else")
            if why:
                return f"{board.name_of(key)} is in its way, but {why}"
        if not self._to_move(grant):
            return "it waits only for pods that are ending"
        return f"no {board.moves_left} or fewer moves make room for all of it"
