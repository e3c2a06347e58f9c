"""Corrects a claim on a vendor node, from the cards that we guessed to those that the kubelet handed out."""

from collections import Counter, defaultdict
from dataclasses import replace

from kubeplace.api.reports import ReportSpec, units
from kubeplace.placement.amounts import ONE
from kubeplace.placement.counting import COUNTED
from kubeplace.placement.keys import claim_key
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.names import GPU_MEMORY
from kubeplace.state.claims import Holding

# Each container's providers. A time-sliced card may be there more than once.
Given = dict[str, list[str]]


def given_by_pod(node: str, report: ReportSpec) -> dict[str, Given]:
    provider_of = {unit.id: name for name, (_, unit) in units(node, report.cards).items()}
    pods: defaultdict[str, Given] = defaultdict(dict)
    for holder in report.holders:
        providers = [provider_of[device] for device in holder.devices if device in provider_of]
        pods[claim_key(holder.namespace, holder.pod_uid)][holder.container] = providers
    return pods


def corrected(ledger: Ledger, holding: Holding, given: Given) -> Holding | None:
    """Return the holding on the `given` cards, or None if there are none or the ledger lacks one.

    The kubelet leaves out init containers. They reuse the others' cards, and any more stay a guess.
    """
    taken = Counter(card for cards in given.values() for card in cards)
    inventories = ledger.forest.inventories
    if not taken or any(inventories(card).keys().isdisjoint(COUNTED) for card in taken):
        return None
    guessed = holding.cards
    count = sum(amount for (_, name), amount in holding.uses.items() if name in COUNTED) // ONE
    taken.update([card for card in guessed if card not in taken][: max(count - taken.total(), 0)])
    uses = {cell: amount for cell, amount in holding.uses.items() if cell[0] not in guessed}
    for card, times in taken.items():
        for name, inventory in inventories(card).items():
            if name in COUNTED or (name == GPU_MEMORY and inventory.capacity):
                uses[card, name] = times * ONE if name in COUNTED else inventory.capacity
    containers = {name: list(taken)[: len(cards)] for name, cards in holding.containers.items()} | given
    distinct = {name: tuple(sorted(set(own))) for name, own in containers.items()}
    return replace(holding, uses=uses, containers=distinct)
