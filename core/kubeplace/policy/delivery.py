"""The filter that keeps a pod off nodes where its cards could not reach it."""

from dataclasses import dataclass

from kubeplace.placement.counting import COUNTED, outnumbered
from kubeplace.placement.names import CARD_CLASSES, MANAGED, UNDELIVERABLE
from kubeplace.placement.rejections import Rejection
from kubeplace.placement.trees import State
from kubeplace.policy.interfaces import Shape


@dataclass(frozen=True, slots=True)
class VendorMode(Rejection):
    def __str__(self) -> str:
        return (
            "Node in vendor mode: it serves only whole cards by the vendor's resource name, and this "
            "request needs a node labelled kubeplace.io/devices=managed"
        )


@dataclass(frozen=True, slots=True)
class Undeliverable(Rejection):
    def __str__(self) -> str:
        return "Node's agent cannot hand over cards: `kubectl describe rp NODE` says why"


class Delivery:
    def reject(self, shape: Shape, state: State) -> Rejection | None:
        profiles = state.layout.profiles
        if MANAGED in profiles[0].traits:
            classes = (ask.resource_class for group in shape.request.groups for ask in group.asks)
            stuck = UNDELIVERABLE in profiles[0].traits and not CARD_CLASSES.isdisjoint(classes)
            return Undeliverable() if stuck else None
        if not shape.managed_only:
            return _by_count(shape, state)
        # On a node without cards the mode is beside the point, and the search gives the better reason.
        return None if all(CARD_CLASSES.isdisjoint(profile.cells) for profile in profiles) else VendorMode()


def _by_count(shape: Shape, state: State) -> Rejection | None:
    for name in COUNTED:
        wanted = sum(
            ask.amount for group in shape.request.groups for ask in group.asks if ask.resource_class == name
        )
        if wanted and (rejection := outnumbered(state, name, wanted)):
            return rejection
    return None
