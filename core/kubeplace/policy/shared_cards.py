"""A policy's rules for shared cards: how many pods, and of whose namespaces.

A claim records the rules that its pod was placed under, so they bind later pods of any policy.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kubeplace.placement.keys import namespace_of
from kubeplace.placement.rejections import Rejection


@dataclass(frozen=True, slots=True)
class SharedCardRules:
    """A policy's `sharedCards`: at most `most` pods on a card, and whether all must be of one namespace."""

    most: int | None = None
    one_namespace: bool = False


@dataclass(frozen=True, slots=True)
class CardClosed(Rejection):
    def __str__(self) -> str:
        return "The cards with room are at their limit of pods, or kept to another namespace"


class _PodOnCard(NamedTuple):
    namespace: str
    manners: SharedCardRules | None
    held: bool


class SharedCards:
    def __init__(self) -> None:
        # Nothing is kept until a policy or a claim has rules.
        self.enabled = False
        self.recount: Callable[[], None] = lambda: None
        self._nodes: dict[str, dict[str, dict[str, _PodOnCard]]] = {}

    def enable(self) -> None:
        if not self.enabled:
            self.enabled = True
            self.recount()

    def join(
        self, key: str, node: str, cards: Iterable[str], manners: SharedCardRules | None, *, held: bool
    ) -> None:
        for card in cards:
            pod = _PodOnCard(namespace_of(key), manners, held)
            self._nodes.setdefault(node, {}).setdefault(card, {})[key] = pod

    def leave(self, key: str, node: str, cards: Iterable[str]) -> None:
        for card in cards:
            on_node = self._nodes[node]
            del on_node[card][key]
            if not on_node[card]:
                del on_node[card]
            if not on_node:
                del self._nodes[node]

    def closed(self, node: str, namespace: str, manners: SharedCardRules | None) -> set[str]:
        """Return the node's cards that would take no pod of this namespace with these rules."""
        cards: Mapping[str, Mapping[str, _PodOnCard]] = self._nodes.get(node, {})
        newcomer = _PodOnCard(namespace, manners, held=False)
        return {card for card, pods in cards.items() if not _may_share([*pods.values(), newcomer])}

    def conflict(self, key: str, node: str) -> Rejection | None:
        """Return the rejection if this claim breaks a card's rules. Holds are local, so they do not count."""
        own = (pods for pods in self._nodes.get(node, {}).values() if key in pods)
        fine = all(_may_share([pod for pod in pods.values() if not pod.held]) for pods in own)
        return None if fine else CardClosed(curable=True)


def _may_share(pods: list[_PodOnCard]) -> bool:
    mixed = len({pod.namespace for pod in pods}) > 1
    rules = (pod.manners for pod in pods if pod.manners)
    return not any((one.most and len(pods) > one.most) or (one.one_namespace and mixed) for one in rules)
