"""Make room for the pods and the gangs that wait, in the order of kube-scheduler's queue."""

from collections.abc import Hashable, Iterator

from kubeplace.placement.errors import InputError
from kubeplace.planning.board import Board, Step
from kubeplace.planning.clearing import Clearing
from kubeplace.planning.gang_clearing import GangClearing
from kubeplace.planning.waiting_gangs import WaitingGang, waiting_gang
from kubeplace.scheduling.cycle import Question
from kubeplace.scheduling.queue import PendingWorkload
from kubeplace.state.claims import Holding

# A single pod's key, or a gang.
_Waiter = str | WaitingGang


def defragment(board: Board) -> None:
    gangs = GangClearing(board)
    # Why each still waits. For a single pod that is said in the end.
    left = dict.fromkeys(_without_room(board, gangs), "")
    board.indicate(
        "waitingPods", lambda: sum(1 if isinstance(one, str) else one.waiting_pods for one in left)
    )

    clearing, before = Clearing(board), len(left) + 1
    while 0 < len(left) < before:
        before, clearing = len(left), Clearing(board, clearing.work)
        _one_pass(board, clearing, gangs, left)
    why = "the search gave up" if clearing.spent else f"no {board.moves_left} or fewer moves make room for it"
    why = why if board.moves_left else "maxMoves is spent"
    for waiter, own in left.items():
        if isinstance(waiter, str):
            board.report(f"pod/{board.name_of(waiter)}", "Waiting", why)
        else:
            board.report(f"gang/{waiter.workload.name}", "Waiting", own)


def _without_room(board: Board, gangs: GangClearing) -> Iterator[_Waiter]:
    """Yield those that need moves. One that fits is about to be bound, so no move may take its room."""
    for workload in board.world.workloads():
        if not all(pod.asks_for(board.facts.scheduler) and board.in_scope(pod.key) for pod in workload.pods):
            continue
        try:
            waiter = _gang(board, gangs, workload) if workload.gang else _pod(board, workload.first.key)
        except InputError as error:
            subject = f"{'gang' if workload.gang else 'pod'}/{workload.name}"
            board.report(subject, "Waiting", f"it gets no room, because {error}")
            continue
        if waiter:
            yield waiter


def _gang(board: Board, gangs: GangClearing, workload: PendingWorkload) -> WaitingGang | None:
    gang = waiting_gang(board, workload)
    return None if gang is None or gangs.settle(gang) else gang


def _pod(board: Board, key: str) -> str | None:
    if key in board.holdings:
        return None
    why = board.unprovable(key)
    if why:
        raise InputError(why)
    pod, nodes = board.world.pods[key], board.destinations(key)
    return None if board.world.place(pod, only=nodes, question=Question.FREE_ROOM) else key


def _one_pass(board: Board, clearing: Clearing, gangs: GangClearing, left: dict[_Waiter, str]) -> None:
    """Try each in turn, and take those out of `left` that get room."""
    hopeless = set[Hashable]()
    for waiter in list(left):
        if isinstance(waiter, str):
            has_room = _admit(board, clearing, waiter, hopeless)
        else:
            # An earlier batch may have left more room than it needed.
            left[waiter] = "" if board.planned and gangs.settle(waiter) else gangs.clear(waiter)
            has_room = not left[waiter]
        if has_room:
            del left[waiter]


def _admit(board: Board, clearing: Clearing, key: str, hopeless: set[Hashable]) -> bool:
    """Plan room for a single pod, and return whether it has some."""
    reason, likeness = "it is waiting for room", board.likeness(key)
    if likeness in hopeless:
        return False
    if sum(not step.gang for _, step in board.planned.values()) >= 2 * board.audit.max_moves - 1:
        return False
    # An earlier batch may have left more room than it needed.
    target = board.find(key) if board.planned else None
    if target:
        board.stage(Step(key, target, reason, "Admit"))
        board.commit()
        return True
    if clearing.place(Step(key, Holding(None, {}, {}), reason, "Admit")):
        return True
    hopeless.add(likeness)
    return False
