import random

from hypothesis import given
from hypothesis import strategies as st

from kubeplace.agent.known import merged
from kubeplace.api.reports import Card, Slice, units


def listed(numbers, parts=(), slot=lambda n: n):
    """As a driver lists them: numbered from 0, whatever is missing."""
    return [
        Card(
            kind="GPU",
            vendor="nvidia",
            index=index,
            id=f"GPU-{n}",
            pci_address=f"slot-{slot(n)}",
            slices=[Slice(index=i, id=f"MIG-{n}-{part}") for i, part in enumerate(parts)],
        )
        for index, n in enumerate(numbers)
    ]


@given(st.integers(0, 2**32))
def test_a_provider_keeps_standing_for_the_same_hardware(seed):
    rng, known = random.Random(seed), []
    for _ in range(6):
        numbers, parts = (rng.sample(range(6), rng.randint(0, 6)) for _ in range(2))
        before = {unit.id: name for name, (_, unit) in units("n", known).items()}
        former, known = known, merged(known, listed(numbers, parts), "gone")
        after = {unit.id: name for name, (_, unit) in units("n", known).items()}
        assert len(after) == sum(1 + len(card.slices) for card in known)
        assert all(after[unit] == before[unit] for unit in before.keys() & after.keys())
        assert {card.id for card in former} <= after.keys()
        assert {card.id for card in known if not card.problem} == {f"GPU-{n}" for n in numbers}


def test_a_replacement_takes_over_its_slot():
    cards = merged(listed([0, 1]), listed([7, 0], slot=lambda n: min(n, 1)), "gone")
    assert [(card.id, card.index, card.problem) for card in cards] == [("GPU-0", 0, None), ("GPU-7", 1, None)]
