"""A policy's rules for shared cards: how many pods, and of whose namespaces.

A claim records the rules that its pod was placed under, so they bind later pods of any policy.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kubeplace.placement.rejections import Rejection


@dataclass(frozen=True, slots=True)
class SharedCardRules:
    most: int | None = None
    one_namespace: bool = False


@dataclass(frozen=True, slots=True)
class CardClosed(Rejection):
    def __str__(self) -> str:
        return "The cards with room are at their limit of pods, or kept to another namespace"


class _Guest(NamedTuple):
    namespace: str
    manners: SharedCardRules | None
    held: bool


class SharedCards:
    def __init__(self) -> None:
        # Nothing is kept until a policy or a claim has rules.
        self.enabled = False
        self.recount: Callable[[], None] = lambda: None
        self._nodes: dict[str, dict[str, dict[str, _Guest]]] = {}

    def enable(self) -> None:
        if not self.enabled:
            self.enabled = True
            self.recount()

    def join(
        self, key: str, node: str, cards: Iterable[str], manners: SharedCardRules | None, *, held: bool
    ) -> None:
        for card in cards:
            guest = _Guest(key.partition("/")[0], manners, held)
            self._nodes.setdefault(node, {}).setdefault(card, {})[key] = guest

    def leave(self, key: str, node: str, cards: Iterable[str]) -> None:
        for card in cards:
            on_node = self._nodes[node]
            del on_node[card][key]
            if not on_node[card]:
                del on_node[card]
            if not on_node:
                del self._nodes[node]

    def closed(self, node: str, namespace: str, manners: SharedCardRules | None) -> set[str]:
        """The node's cards that take no such pod."""
        cards: Mapping[str, Mapping[str, _Guest]] = self._nodes.get(node, {})
        newcomer = _Guest(namespace, manners, held=False)
        return {card for card, guests in cards.items() if not _get_along([*guests.values(), newcomer])}

    def conflict(self, key: str, node: str) -> Rejection | None:
        """Given all earlier claims. Holds are one process's own, so they do not count."""
        own = (guests for guests in self._nodes.get(node, {}).values() if key in guests)
        fine = all(_get_along([guest for guest in guests.values() if not guest.held]) for guests in own)
        return None if fine else CardClosed(curable=True)


def _get_along(guests: list[_Guest]) -> bool:
    mixed = len({guest.namespace for guest in guests}) > 1
    rules = (guest.manners for guest in guests if guest.manners)
    return not any((one.most and len(guests) > one.most) or (one.one_namespace and mixed) for one in rules)
