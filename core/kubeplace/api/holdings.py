"""What a pod holds on its node, and the Allocation that says so."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from sys import intern

from kubeplace.api import names
from kubeplace.api.cards import memory_percent
from kubeplace.api.names import Json, derived
from kubeplace.api.native import NATIVE
from kubeplace.api.needs import Needs, needs_of
from kubeplace.api.pods import Pod
from kubeplace.placement.amounts import format_amount, to_json
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.names import CARD_CLASSES, GPU_MEMORY, PGPU
from kubeplace.placement.parts import parts_of
from kubeplace.placement.plan import Candidate, Plan
from kubeplace.placement.providers import Cell, Uses
from kubeplace.placement.rejections import Rejection
from kubeplace.placement.requests import Ask, Match, Request
from kubeplace.placement.search import Search
from kubeplace.placement.trees import Tree


def claim_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


@dataclass(frozen=True, slots=True)
class LivePod:
    """A pod that has not finished, trimmed to what the ledger needs. Its claim has the same `key`."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    node: str
    scheduler: str
    refused: bool
    needs: Needs

    @classmethod
    def of(cls, pod: Pod) -> "LivePod":
        meta, spec = pod.metadata, pod.spec
        return cls(
            intern(meta.namespace),
            meta.name,
            meta.uid,
            meta.resource_version,
            intern(spec.node_name),
            intern(spec.scheduler_name),
            pod.refusal is not None,
            needs_of(pod),
        )

    @property
    def key(self) -> str:
        return claim_key(self.namespace, self.uid)


@dataclass(frozen=True, slots=True)
class Holding:
    """`containers` gives each container's cards."""

    node: str | None
    uses: Uses
    containers: Mapping[str, tuple[str, ...]]

    @classmethod
    def of(cls, needs: Needs, node: str, candidate: Candidate) -> "Holding":
        cards = {provider for provider, resource_class in candidate.uses if resource_class in CARD_CLASSES}
        containers = {
            container: tuple(
                sorted(cards & {p for suffix in suffixes for p in candidate.mappings.get(suffix, ())})
            )
            for container, suffixes in needs.containers.items()
        }
        return cls(node, candidate.uses, {name: own for name, own in containers.items() if own})

    @property
    def cards(self) -> list[str]:
        return sorted({provider for provider, resource_class in self.uses if resource_class in CARD_CLASSES})

    def describe_cards(self) -> str:
        """For people: `gpu-0=460m,gpu-1=2000Mi`."""
        described = []
        for card in self.cards:
            amounts = {name: amount for (provider, name), amount in self.uses.items() if provider == card}
            name = min(amounts, key=lambda name: (name not in CARD_CLASSES, name == GPU_MEMORY))
            unit = "Mi" if name == GPU_MEMORY else ""
            described.append(f"{card.removeprefix(f'{self.node}.')}={format_amount(amounts[name])}{unit}")
        return ",".join(described)

    def spec(self) -> Json:
        resources = [
            {"provider": provider, "resourceClass": resource_class, "amount": to_json(amount)}
            for (provider, resource_class), amount in self.uses.items()
        ]
        containers = [{"name": name, "devices": list(cards)} for name, cards in self.containers.items()]
        return {"nodeName": self.node, "resources": resources} | (
            {"containers": containers} if containers else {}
        )


def allocation_manifest(pod: LivePod, holding: Holding, *, adopted: bool = False) -> Json:
    consumer = {"kind": "Pod", "name": pod.name, "uid": pod.uid}
    labels = {names.NODE: derived(holding.node or "", names.MAX_LABEL)}
    return {
        "apiVersion": names.API_VERSION,
        "kind": "Allocation",
        "metadata": {
            "name": pod.uid,
            "namespace": pod.namespace,
            "labels": labels | ({names.ADOPTED: "true"} if adopted else {}),
            "annotations": {names.CARDS: holding.describe_cards()} if holding.cards else {},
            "finalizers": [names.FINALIZER],
            "ownerReferences": [{"apiVersion": "v1", **consumer}],
        },
        "spec": {"consumer": consumer, **holding.spec()},
    }


def followed(ledger: Ledger, needs: Needs, holding: Holding) -> Holding:
    """The holding after an in-place resize, and after its cards' memory has become known."""
    uses, root = dict(holding.uses), ledger.forest.root_of_node(holding.node or "")
    for resource_class, _ in NATIVE.values():
        held = next((cell for cell in uses if cell[1] == resource_class), None)
        cell = held or (root and (root, resource_class))
        # With unreadable extra specs, what is held may have been set by them.
        if cell and resource_class not in needs.pinned and (needs.shape or not held):
            uses[cell] = needs.native.get(resource_class, 0)
    for (card, resource_class), share in holding.uses.items():
        memory = ledger.forest.inventories(card).get(GPU_MEMORY) if resource_class == PGPU else None
        if memory and _takes_memory(needs):
            uses.setdefault((card, GPU_MEMORY), Ask(GPU_MEMORY, percent=memory_percent(share)).of(memory))
    uses = {cell: amount for cell, amount in uses.items() if amount}
    return holding if uses == holding.uses else replace(holding, uses=uses)


def _takes_memory(needs: Needs) -> bool:
    request = needs.shape.request if needs.shape else needs.cards
    return any(ask.optional for group in request.groups for ask in group.asks)


def seat(ledger: Ledger, pod: LivePod) -> Holding:
    """Where to count a pod that was bound without a claim: on cards with room, or else on the emptiest."""
    tree = ledger.tree_of_node(pod.node) if pod.needs.cards.groups else None
    candidate = Candidate({}, {})
    if tree:
        candidate = _first(pod.needs.cards, tree) or _one_by_one(ledger, pod.needs.cards, tree)
    return Holding.of(pod.needs, pod.node, candidate)


def _first(request: Request, tree: Tree) -> Candidate | None:
    plan = Plan(request, parts_of(request), tree.state.layout)
    found = Search(plan, tree.state).best(1)
    return None if isinstance(found, Rejection) else plan.candidate(found[0], tree)


def _one_by_one(ledger: Ledger, request: Request, tree: Tree) -> Candidate:
    layout = tree.state.layout
    uses: Counter[Cell] = Counter()
    mappings: dict[str, tuple[str, ...]] = {}

    def used(cell: Cell) -> int:
        return ledger.used(cell) + uses[cell]

    for group in request.groups:
        # The pod is there already, so a card that is out of order may well be the one that it has.
        alone = Request((replace(group, traits=Match(group.traits.required)),))
        emptiest = Tree.arrange(layout, tree.names, used, fullest_first=False)
        if found := _first(alone, emptiest) or _first(alone, Tree(emptiest.names, layout.vacant)):
            uses.update(found.uses)
            mappings.update(found.mappings)
    return Candidate(dict(uses), mappings)
