"""A card keeps its index, and so its provider and its pods, whatever order the driver lists cards in."""

from collections.abc import Sequence
from itertools import count
from typing import TypeVar

from kubeplace.api.reports import Card, Unit

_Unit = TypeVar("_Unit", bound=Unit)


def merged(known: Sequence[Card], found: Sequence[Card], absence: str) -> list[Card]:
    """Return the found cards under their known indexes, and the missing ones with `absence` as a problem.

    A missing card stays until another takes its PCI slot.
    """
    cards = []
    for kind in sorted({card.kind for card in (*known, *found)}):
        former = {card.index: card for card in known if card.kind == kind}
        present = [card for card in found if card.kind == kind]
        ids = {card.id for card in present}
        missing = (card for card in former.values() if card.id not in ids)
        slots = {card.pci_address: card.index for card in missing if card.pci_address}
        kept = {card.id: card.index for card in former.values()}
        kept |= {
            c.id: slots.pop(c.pci_address) for c in present if c.id not in kept and c.pci_address in slots
        }
        for card in _numbered(present, kept):
            slices = former.pop(card.index).slices if card.index in former else []
            ids = {part.id for part in card.slices}
            parts = _numbered(card.slices, {part.id: part.index for part in slices if part.id in ids})
            cards.append(card.model_copy(update={"slices": parts}))
        cards += [card.model_copy(update={"problem": absence}) for card in former.values()]
    return sorted(cards, key=lambda card: (card.kind != "GPU", card.index))


def _numbered(found: Sequence[_Unit], kept: dict[str | None, int]) -> list[_Unit]:
    taken = set(kept.values())
    numbered = []
    for unit in found:
        index = kept.get(unit.id)
        if index is None:
            index = unit.index if unit.index not in taken else next(i for i in count() if i not in taken)
            taken.add(index)
        numbered.append(unit.model_copy(update={"index": index}))
    return numbered
