"""Quality of service: which characters and service levels hold, and the separation of noisy neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

from kubeplace.placement.errors import InputError
from kubeplace.planning.board import Board, Step
from kubeplace.policy.characters import Character, Unknown
from kubeplace.workload.characters.stated import read, requested


@dataclass
class _Standing:
    matched: list[Character] = field(default_factory=list)
    breached: list[Character] = field(default_factory=list)

    @property
    def noisy(self) -> list[Character]:
        """A size alone disturbs nobody."""
        return [character for character in self.matched if character.live_metrics]

    @property
    def weight(self) -> int:
        return min(character.weight for character in (*self.noisy, *self.breached))


def characters_of(board: Board, key: str) -> tuple[tuple[Character, ...], tuple[Character, ...]]:
    """Its own and the audit's; and its service levels. Raises InputError."""
    own, levels = board.world.mirror.pods[key].needs.stated.read()
    return (*own, *(one for text in board.audit.characters for one in read("characters", text))), levels


def quality_of_service(board: Board) -> None:
    standings = {key: one for key in sorted(board.holdings) if (one := _standing(board, key))}
    soothed = set[str]()

    def clash(one: str, other: str) -> tuple[str, str] | None:
        """Who yields, and why: the higher weight, or of equals the one that does not suffer."""
        pair = {key: standings[key] for key in (one, other)}
        loser = max(pair, key=lambda key: (pair[key].weight, not pair[key].breached, key))
        name = board.name_of(other if loser == one else one)
        same_card = not set(board.origins[one].cards).isdisjoint(board.origins[other].cards)
        loud = {
            key: [
                c
                for c in pair[key].noisy
                if same_card or not all(m.startswith("gpu") for m in c.live_metrics)
            ]
            for key in pair
        }
        for sufferer, noisy in ((one, other), (other, one)):
            if pair[sufferer].breached and loud[noisy] and sufferer not in soothed:
                weak, strong = board.name_of(sufferer), board.name_of(noisy)
                return loser, f"{weak} misses its service level beside the noisy {strong}"
        shared = {kind for a in loud[one] for b in loud[other] for kind in a.kinds & b.kinds}
        return (loser, f"it contends with {name} for {', '.join(sorted(shared))}") if shared else None

    def pairs(node: str) -> Iterator[tuple[str, str]]:
        return combinations(
            (key for key in board.keys_on(node) if key in standings and key not in board.planned), 2
        )

    def clashes(node: str) -> list[tuple[str, str, str]]:
        """The least important pod's first: it, its neighbour, and why."""
        found = [(got[0], b if got[0] == a else a, got[1]) for a, b in pairs(node) if (got := clash(a, b))]
        return sorted(found, key=lambda item: -standings[item[0]].weight)

    board.indicate("noisyPairs", lambda: sum(len(clashes(node)) for node in board.nodes))
    for node in sorted(board.nodes - board.facts.cooling):
        stuck = set[str]()
        while found := [item for item in clashes(node) if item[0] not in stuck]:
            key, neighbour, reason = found[0]
            may_stop = (
                bool(standings[neighbour].breached) and standings[key].weight > standings[neighbour].weight
            )
            if _part(board, standings, key, reason, may_stop=may_stop):
                # Whether that was enough shows only in the next audit's metrics.
                soothed.add(neighbour)
            else:
                stuck.add(key)
                board.report_stuck(key, reason)


def _part(board: Board, standings: dict[str, _Standing], key: str, reason: str, *, may_stop: bool) -> bool:
    if board.obstacle(key) or not board.moves_left:
        return False
    own = standings[key]
    kinds = {kind for character in own.noisy for kind in character.kinds}

    def calm(node: str) -> bool:
        others = [standings[other] for other in board.keys_on(node) if other in standings]
        return (
            node != board.node_of(key)
            and node not in board.facts.cooling
            and not any(
                (own.noisy and other.breached)
                or (own.breached and other.noisy)
                or any(kinds & character.kinds for character in other.noisy)
                for other in others
            )
        )

    if target := board.find(key, board.mask(calm)):
        board.move(key, target, reason)
    elif may_stop and board.audit.stop_seconds:
        board.stage(Step(key, board.holdings[key], f"{reason}, and fits nowhere else", "Stop", (key,)))
        board.commit()
    return key in board.planned


def _standing(board: Board, key: str) -> _Standing | None:
    """Reports it too. None unless it is noisy or suffers."""
    if key not in board.world.pods or board.node_of(key) not in board.nodes:
        return None
    name, standing = board.name_of(key), _Standing()

    def report(kind: str, message: str) -> None:
        if board.in_scope(key):
            board.report(f"pod/{name}", kind, message)

    try:
        characters, levels = characters_of(board, key)
    except InputError as error:
        report("Unreadable", str(error))
        return None
    values = {metric: known[name] for metric, known in board.facts.pod_metrics.items() if name in known}
    values |= requested(board.world.mirror.pods[key].needs.native)
    for stated, acts_on, kind, found in (
        (characters, True, "Matches", standing.matched),
        (levels, False, "Breached", standing.breached),
    ):
        for one in stated:
            truth, metrics = one.condition.evaluate(values), sorted({u.metric for u in one.condition.units()})
            title = one.name or ("a character" if acts_on else "a service level")
            if isinstance(truth, Unknown):
                report("Unknown", f"{title}: no value for {', '.join(sorted(truth.missing))}")
            elif truth is acts_on:
                found.append(one)
                report(kind, f"{title}: {', '.join(f'{m}={values[m]:.6g}' for m in metrics if m in values)}")
    return standing if standing.noisy or standing.breached else None
