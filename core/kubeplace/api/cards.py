"""The cards that a pod's containers ask for, taken together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kubeplace.api import aliases, names
from kubeplace.api.container_cards import Card, container_cards
from kubeplace.api.pods import Container, Quantities, Resources
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.requests import MAX_GROUPS


@dataclass(frozen=True, slots=True)
class PodCards:
    """`containers` gives each container's cards, by their positions in `cards`."""

    cards: list[Card]
    containers: dict[str, list[int]]
    needs_agent: bool


def pod_cards(
    containers: Sequence[Container], init_containers: Sequence[Container], *, by_plugin: bool = False
) -> PodCards:
    """An ordinary init container reuses the cards of what starts after it, which grow if they must.

    `by_plugin` counts only what a vendor's device plugin acts on.
    """
    cards: list[Card] = []
    positions: dict[str, list[int]] = {}
    needs_agent = False
    for container, in_turn in [
        *((container, False) for container in containers),
        *((container, not container.is_sidecar) for container in reversed(init_containers)),
    ]:
        own: list[int] = []
        for card in container_cards(
            _as_the_plugin_sees(container) if by_plugin else container, aliases=not by_plugin
        ):
            needs_agent |= card.needs_agent
            reusable = [
                i for i, other in enumerate(cards) if in_turn and i not in own and other.can_serve(card)
            ]
            if reusable:
                own.append(max(reusable, key=lambda i: (cards[i].share, cards[i].memory)))
                cards[own[-1]] = cards[own[-1]].grown_for(card)
            else:
                own.append(len(cards))
                cards.append(card)
            if len(cards) > MAX_GROUPS:
                raise InputError(f"the pod asks for more than the limit of {MAX_GROUPS} cards")
        if own:
            positions[container.name] = own
    return PodCards(cards, positions, needs_agent)


def with_annotated(containers: Sequence[Container], annotations: Mapping[str, str]) -> list[Container]:
    """The amounts that are given as annotations, moved into their container's resources."""
    stated: Quantities = {key: value for key, value in annotations.items() if key in aliases.TABLE}
    if not stated or not containers:
        return list(containers)
    name = annotations.get(aliases.CONTAINER, containers[0].name)
    if all(container.name != name for container in containers):
        raise InputError(f"annotation {aliases.CONTAINER}: {quote(name)} is none of the pod's containers")
    return [_with(c, c.resources.wanted() | stated) if c.name == name else c for c in containers]


def _as_the_plugin_sees(container: Container) -> Container:
    return _with(
        container, {k: v for k, v in container.resources.wanted().items() if names.is_vendor_card(k)}
    )


def _with(container: Container, wanted: Quantities) -> Container:
    return Container(container.name, Resources(wanted), container.restart_policy)
