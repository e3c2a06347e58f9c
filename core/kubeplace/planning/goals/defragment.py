"""Make room for the pods that wait, in the order of kube-scheduler's queue."""

from collections.abc import Hashable

from kubeplace.planning.board import Board, Step
from kubeplace.planning.clearing import Clearing
from kubeplace.scheduling.cycle import Question
from kubeplace.scheduling.snapshot import key_of
from kubeplace.state.claims import Holding


def defragment(board: Board) -> None:
    waiting = []
    for key in map(key_of, board.world.waiting()):
        ours = board.world.mirror.pods[key].asks_for(board.facts.scheduler)
        if not (ours and board.in_scope(key)) or key in board.holdings:
            continue
        if why := board.unprovable(key):
            board.report(f"pod/{board.name_of(key)}", "Waiting", f"it gets no room, because {why}")
        # One that fits is about to be bound, and its room is nobody's destination.
        elif not board.world.place(
            board.world.pods[key], only=board.destinations(key), question=Question.FREE_ROOM
        ):
            waiting.append(key)
    board.indicate("waitingPods", lambda: sum(key not in board.planned for key in waiting))

    clearing, left = Clearing(board), waiting
    while left:
        tried, left = left, _one_pass(board, clearing, left)
        if len(left) == len(tried):
            break
        clearing = Clearing(board, clearing.work)
    why = "the search gave up" if clearing.spent else f"no {board.moves_left} or fewer moves make room for it"
    for key in left:
        board.report(f"pod/{board.name_of(key)}", "Waiting", why if board.moves_left else "maxMoves is spent")


def _one_pass(board: Board, clearing: Clearing, waiting: list[str]) -> list[str]:
    hopeless, left = set[Hashable](), []
    for key in waiting:
        step = Step(key, Holding(None, {}, {}), "it is waiting for room", "Admit")
        if (likeness := board.likeness(key)) in hopeless or len(
            board.planned
        ) >= 2 * board.audit.max_moves - 1:
            left.append(key)
        # An earlier batch may have left more room than it needed.
        elif board.planned and (target := board.find(key)):
            board.stage(Step(key, target, step.reason, "Admit"))
            board.commit()
        elif not clearing.place(step):
            hopeless.add(likeness)
            left.append(key)
    return left
