"""Which domains a tie may take, and in which order: the tightest first, so that large ones stay whole."""

from collections.abc import Iterator, Sequence

import numpy as np

from kubeplace.placement.amounts import ONE
from kubeplace.placement.index import Indexes
from kubeplace.policy.interfaces import Mask, Values
from kubeplace.scheduling.members import Member, NodePool


def domains_for(
    pool: NodePool,
    level: str,
    among: Mask,
    wanted: Sequence[tuple[Member, int]],
    *,
    wider: Sequence[str] = (),
    times: int = 1,
    vacant: bool = False,
    roomiest: bool = False,
) -> Iterator[Mask]:
    """Yield the nodes of each domain that may hold so many members of each kind. The largest kind is first.

    Yield none unless the domains may hold them so many `times`, as when equal segments are still to come.
    With `vacant`, running pods may leave, and the domains with the most free cards come first. Of equally
    tight domains, the one in the fuller domain of the `wider` levels is taken. Members that are more
    than any domain holds want the `roomiest` instead.
    """
    names, numbers = pool.domains(level)
    among = among & (numbers > 0)
    rooms = [_sums(numbers, pool.room_for(member, among, vacant=vacant)) for member, _ in wanted]
    holds = np.min([room // count for room, (_, count) in zip(rooms, wanted, strict=True)], axis=0)
    free = pool.free_cards()
    cards = _sums(numbers, free * among)
    if not vacant:
        holds *= np.rint(cards * ONE) >= sum(member.cards * count for member, count in wanted)
    if holds.sum() < times:
        return
    present, positions = np.unique(numbers, return_index=True)
    around = [_sums(ids, free)[ids] for ids in (pool.domains(other)[1] for other in wider)]

    def tightness(domain: tuple[int, int]) -> tuple[object, ...]:
        number, position = domain
        if vacant:
            return -cards[number], names[position]
        if roomiest:
            return -rooms[0][number], cards[number], names[position]
        return rooms[0][number], cards[number], *(sums[position] for sums in around), names[position]

    roomy = [domain for domain in zip(present.tolist(), positions.tolist(), strict=True) if holds[domain[0]]]
    for number, _ in sorted(roomy, key=tightness):
        yield among & (numbers == number)


def closest(pool: NodePool, levels: Sequence[str], room: Values, taken: Mask, count: int) -> Mask:
    """Return the nodes for the next of `count` members that no one domain holds, so that they take few.

    At each level, widest first, those are in a domain that the gang has `taken` already, or else in the
    tightest that holds them all, or else in the largest. `room` is how many of them each node can take.
    """
    nodes: Mask = room > 0
    for level in levels:
        numbers = pool.domains(level)[1]
        sums = _sums(numbers, room * nodes)
        sums[0] = 0
        if not sums.any():
            continue
        begun = np.zeros(len(sums), np.bool_)
        begun[numbers[taken]] = True
        if (sums * begun).any():
            sums *= begun
        best = np.where(sums >= count, sums, np.inf).argmin() if sums.max() >= count else sums.argmax()
        nodes = nodes & (numbers == best)
    return nodes


def _sums(numbers: Indexes, values: Values) -> Values:
    """Return the sum of the values in each domain, by its number."""
    return np.bincount(numbers, values, minlength=1).astype(np.float64)
