"""What a pod holds on its node, and the Allocation that says so."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from sys import intern

from kubeplace.api import names
from kubeplace.api.container_cards import memory_percent
from kubeplace.api.names import Json, derived
from kubeplace.api.native import NATIVE
from kubeplace.api.needs import Needs, needs_of
from kubeplace.api.pods import Pod
from kubeplace.api.resources import SPOT, AllocationSpec, HeldFor
from kubeplace.api.standing import Standing, standing_of
from kubeplace.placement.amounts import ONE, format_amount, to_json
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.names import CARD_CLASSES, GPU_MEMORY, MEMORY, PGPU
from kubeplace.placement.plan import Candidate
from kubeplace.placement.providers import Uses, host_memory
from kubeplace.placement.rejections import Rejection
from kubeplace.placement.requests import ALL, Ask
from kubeplace.policy.sharing import Manners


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
    running: bool
    # What its Binding said; None if that was not ours.
    cards: str | None
    needs: Needs
    # What Reservations match, kept only until it is bound: its labels, and its controller's UID.
    identity: tuple[Mapping[str, str], str] | None = None
    standing: Standing = field(default_factory=Standing)
    # In seconds since 1970: its creation; and, if it is leaving, the end of its grace period.
    created: int = 0
    deadline: int = 0

    @classmethod
    def of(cls, pod: Pod, needs: Needs | None = None) -> "LivePod":
        meta, spec = pod.metadata, pod.spec
        return cls(
            intern(meta.namespace),
            meta.name,
            meta.uid,
            meta.resource_version,
            intern(spec.node_name),
            intern(spec.scheduler_name),
            pod.refusal is not None,
            pod.status.phase == "Running",
            # Whoever creates a pod cannot know its UID, and so cannot forge or copy this pair.
            meta.annotations.get(names.CARDS) if meta.annotations.get(names.ALLOCATION) == meta.uid else None,
            needs or needs_of(pod),
            None if spec.node_name else (meta.labels, owner.uid if (owner := meta.controller) else ""),
            standing_of(pod),
            int(meta.creation_timestamp.timestamp()) if meta.creation_timestamp else 0,
            int(meta.deletion_timestamp.timestamp()) if meta.deletion_timestamp else 0,
        )

    @property
    def key(self) -> str:
        return claim_key(self.namespace, self.uid)

    @property
    def reference(self) -> Json:
        return {"kind": "Pod", "namespace": self.namespace, "name": self.name, "uid": self.uid}

    def asks_for(self, scheduler: str) -> bool:
        """Or for one of its cells, whose name follows a dash."""
        return f"{self.scheduler}-".startswith(f"{scheduler}-")

    def is_placed_by(self, scheduler: str) -> bool:
        return self.scheduler == scheduler or self.cards is not None


@dataclass(frozen=True, slots=True)
class Holding:
    """`containers` gives each container's cards. `takes_over` is the UID of a Reservation's claim."""

    node: str | None
    uses: Uses
    containers: Mapping[str, tuple[str, ...]]
    takes_over: str | None = None
    # `reserved` or `spot`.
    supply: str | None = None
    # It uses that room only until the room's own pod comes.
    lodges: bool = False
    manners: Manners | None = None

    @classmethod
    def of(cls, suffixes_of: Mapping[str, tuple[str, ...]], node: str, candidate: Candidate) -> "Holding":
        cards = {provider for provider, resource_class in candidate.uses if resource_class in CARD_CLASSES}
        containers = {
            container: tuple(
                sorted(cards & {p for suffix in suffixes for p in candidate.mappings.get(suffix, ())})
            )
            for container, suffixes in suffixes_of.items()
        }
        return cls(node, candidate.uses, {name: own for name, own in containers.items() if own})

    @classmethod
    def stored(cls, spec: AllocationSpec) -> "Holding":
        containers = {container.name: tuple(container.devices) for container in spec.containers}
        manners = spec.shared_cards.to_core() if spec.shared_cards else None
        return cls(
            spec.node_name, spec.uses(), containers, spec.takes_over, spec.supply, spec.lodges, manners
        )

    @property
    def cards(self) -> list[str]:
        return sorted({provider for provider, resource_class in self.uses if resource_class in CARD_CLASSES})

    def amount_of(self, *classes: str) -> int:
        return sum(amount for (_, name), amount in self.uses.items() if name in classes)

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
        optional: Json = {
            "containers": containers,
            "takesOver": self.takes_over,
            "supply": self.supply,
            "lodges": self.lodges,
        }
        if self.manners:
            rules = {"maxPods": self.manners.most, "oneNamespace": self.manners.one_namespace}
            optional["sharedCards"] = {key: value for key, value in rules.items() if value}
        return {"nodeName": self.node, "resources": resources} | {k: v for k, v in optional.items() if v}


@dataclass(slots=True)
class Claim:
    """A stored Allocation. `conflict` is what was overdrawn at the moment that it was `verified`."""

    key: str
    uid: str
    consumer: str
    pod_uid: str | None
    holding: Holding
    generation: int
    # Its pod was placed by somebody else.
    adopted: bool
    # The operator wrote it for a pod that was bound already, and its cards may still be wrong.
    unconfirmed: bool
    group: str
    # Set if it is a Reservation's or a nomination, which makes it a room.
    held_for: HeldFor | None = None
    conflict: Rejection | None = None
    verified: bool = False


def allocation_manifest(pod: LivePod, holding: Holding, flags: Iterable[str] = (), verdict: str = "") -> Json:
    consumer = {"kind": "Pod", "name": pod.name, "uid": pod.uid}
    holding = holding if pod.needs.hints.bid is None else replace(holding, supply=SPOT)
    labels, group = {names.NODE: derived(holding.node or "", names.MAX_LABEL)}, pod.needs.hints.group
    return {
        "apiVersion": names.API_VERSION,
        "kind": "Allocation",
        "metadata": {
            "name": pod.uid,
            "namespace": pod.namespace,
            "labels": labels | dict.fromkeys(flags, "true"),
            "annotations": {
                k: v for k, v in ((names.CARDS, holding.describe_cards()), (names.VERDICT, verdict)) if v
            },
            "finalizers": [names.FINALIZER],
            "ownerReferences": [{"apiVersion": "v1", **consumer}],
        },
        "spec": {"consumer": consumer, **holding.spec()} | ({"serverGroup": group} if group else {}),
    }


def followed(ledger: Ledger, needs: Needs, holding: Holding) -> Holding:
    """The holding after an in-place resize, and after its cards' memory has become known or changed."""
    uses, root = dict(holding.uses), ledger.forest.root_of_node(holding.node or "")
    native = Counter(needs.native)
    for (card, resource_class), amount in holding.uses.items():
        memory = ledger.forest.inventories(card).get(GPU_MEMORY) if resource_class == GPU_MEMORY else None
        if memory and card in ledger.forest.providers:
            native[MEMORY] += host_memory(ledger.forest.providers[card].traits, memory, amount)
    for resource_class, _ in NATIVE.values():
        held = next((cell for cell in uses if cell[1] == resource_class), None)
        cell = held or (root and (root, resource_class))
        # With unreadable extra specs, what is held may have been set by them.
        if cell and resource_class not in needs.pinned and (needs.shape or not held):
            uses[cell] = native[resource_class]
    request = needs.shape.request if needs.shape else needs.cards.request
    asks = [ask for group in request.groups for ask in group.asks if ask.resource_class == GPU_MEMORY]
    whole = all(ask.percent == ALL for ask in asks)
    for (card, resource_class), share in holding.uses.items() if any(ask.optional for ask in asks) else ():
        memory = ledger.forest.inventories(card).get(GPU_MEMORY) if resource_class == PGPU else None
        if memory and ((card, GPU_MEMORY) not in uses or (whole and share >= ONE)):
            uses[card, GPU_MEMORY] = Ask(GPU_MEMORY, percent=ALL if whole else memory_percent(share)).of(
                memory
            )
    uses = {cell: amount for cell, amount in uses.items() if amount}
    return holding if uses == holding.uses else replace(holding, uses=uses)
