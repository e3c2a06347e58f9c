"""Every card by rack and model: who holds it, what it really does, its health, and what is stranded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from kubeplace.advisor.answers import CardHolder, CardMap, CardState, CardTotals, NodeCards
from kubeplace.advisor.usage import held_rooms, holders, idle_since, stranded
from kubeplace.api.models import ModelNames
from kubeplace.api.names import ANOTHER_TENANT, Json
from kubeplace.cluster.visibility import Question
from kubeplace.placement.amounts import ONE
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.keys import namespace_of
from kubeplace.placement.measure import CARD_KINDS, PhysicalCard, card_of, measured, physical_cards
from kubeplace.placement.names import DISABLED, GPU_MEMORY, UNDELIVERABLE
from kubeplace.placement.trees import Tree
from kubeplace.scheduling.node_filters import labels_of
from kubeplace.scheduling.snapshot import Snapshot, name_of
from kubeplace.state.claims import Holding, Room

UNKNOWN_MODEL = "Unknown model"
# Where no label is called a rack, the first of these that some node has stands for one.
_LIKE_A_RACK = (
    "nvidia.com/gpu.clique",
    "accelerator.topograph.run/domain",
    "fabric.topograph.run/tier-0",
    "network.topology.nvidia.com/leaf",
    "cloud.google.com/gce-topology-subblock",
    "topology.k8s.aws/network-node-layer-3",
    "topology.kubernetes.io/zone",
)
_MEASURED = "busyPercent", "memoryUsedMib", "idleSince"


class CardUse(NamedTuple):
    """What the cards really do, by a card's UUID or by its provider's name."""

    busy_percent: Mapping[str, float] = {}
    memory_mib: Mapping[str, float] = {}


NOT_MEASURED = CardUse()


class Cards:
    """It is worked out once for a snapshot, and each `view` of it is quick."""

    def __init__(self, world: Snapshot, use: CardUse = NOT_MEASURED, rack_label: str = "") -> None:
        self._world, self._use = world, use
        self._models, self._idle = ModelNames(world.mirror.ledger.forest), idle_since(world)
        self._rack_label = rack_label or _rack_label(world.nodes.values())
        self._holders = _holders(world)
        self._waiting = Counter(namespace_of(name_of(pod)) for pod in world.waiting())
        self._conditions = {
            one["metadata"]["name"]: _unready(one) for one in world.of_kind("ResourceProvider")
        }
        nodes = (self._node(name, lost) for name, lost in stranded(world).items())
        self._nodes = sorted((node for node in nodes if node["cards"]), key=_place)
        self._fleet = _totals("", self._nodes)
        self._by_model, self._by_rack = self._totals_by("model"), self._totals_by("rack")

    def view(self, question: Question) -> CardMap:
        """Return the nodes that the question chooses, as the snapshot's viewer may see them."""
        text = question.search.strip().lower()
        chosen = [
            node
            for node in self._nodes
            if question.name in ("", node["name"])
            and question.rack in ("", node["rack"])
            and question.model in ("", node["model"])
            and (text in node["name"] or any(self._has(card, text) for card in node["cards"]))
        ]
        if question.name and not chosen:
            raise InputError(f"no node with cards is named {quote(question.name)}")
        shown = chosen[question.window]
        return {
            "installed": self._world.installed,
            "fleet": self._fleet,
            "models": self._by_model,
            "rackLabel": self._rack_label,
            "racks": self._by_rack if self._rack_label else [],
            "matching": len(chosen),
            "nodes": [node | {"cards": [self._seen(card, text) for card in node["cards"]]} for node in shown],
            "waitingPods": self._waiting[question.namespace] if question.namespace else self._waiting.total(),
        }

    def _has(self, card: CardState, text: str) -> bool:
        """Return whether a holder's name has this text. A search must not find what its viewer cannot see."""
        return any(text in self._world.shown(holder["name"]) for holder in card["holders"])

    def _seen(self, card: CardState, text: str) -> CardState:
        """Return the card with other tenants as one holder. Only its holders may see what it really does."""
        own = [one for one in card["holders"] if self._world.sees(one["name"])]
        seen = card | {"holders": list(own)}
        if len(own) < len(card["holders"]):
            share = sum(one["share"] for one in card["holders"]) - sum(one["share"] for one in own)
            seen["holders"].append({"name": ANOTHER_TENANT, "kind": "Pod", "share": round(share, 3)})
        if self._world.viewer and not own:
            for key in _MEASURED:
                seen.pop(key, None)  # type: ignore[misc]
        if text and self._has(card, text):
            seen["found"] = True
        return seen

    def _node(self, name: str, lost: float) -> NodeCards:
        tree, manifest = self._world.mirror.ledger.tree_of_node(name), self._world.nodes[name]
        assert tree
        cards = [self._card(tree, card) for card in physical_cards(tree.state.layout)]
        cards.sort(key=lambda card: (len(card["name"]), card["name"]))
        problem = "Cordoned" if (manifest.get("spec") or {}).get("unschedulable") else ""
        if tree.state.layout.profiles[0].traits & {DISABLED, UNDELIVERABLE}:
            problem = self._conditions.get(tree.root) or "Out of service"
        return {
            "name": name,
            "rack": str(labels_of(manifest).get(self._rack_label, "")),
            "model": cards[0]["model"] if cards else "",
            "stranded": round(lost, 3),
            "problem": _unready(manifest) or problem,
            "cards": cards,
        }

    def _card(self, tree: Tree, card: PhysicalCard) -> CardState:
        state, name = tree.state, tree.names[card.number]
        forest, size = (
            self._world.mirror.ledger.forest,
            max(card.size, sum(one.size for _, one in card.units)),
        )
        is_off = all(DISABLED in state.layout.profiles[number].traits for number, _ in card.units)
        found: CardState = {
            "name": name,
            "model": self._models.of(name) or UNKNOWN_MODEL,
            "promised": round(float(card.held(state) / size), 3),
            "free": round(float(card.free(state) / size), 3),
            "problem": (self._conditions.get(name) or "Out of service") if is_off else "",
            "holders": sorted(self._holders.get(name, ()), key=lambda one: one["name"]),
        }
        memory, device = forest.inventories(name).get(GPU_MEMORY), forest.providers[name].device
        if memory:
            found["memoryMib"] = memory.total // ONE
        if name in self._idle:
            found["idleSince"] = self._idle[name]
        for known_as in (name, (device and device.id) or ""):
            if known_as in self._use.busy_percent:
                found["busyPercent"] = self._use.busy_percent[known_as]
            if known_as in self._use.memory_mib:
                found["memoryUsedMib"] = self._use.memory_mib[known_as]
        return found

    def _totals_by(self, key: Literal["model", "rack"]) -> list[CardTotals]:
        groups = defaultdict[str, list[NodeCards]](list)
        for node in self._nodes:
            groups[node[key]].append(node)
        return [_totals(name, nodes) for name, nodes in groups.items()]


def _place(node: NodeCards) -> tuple[object, ...]:
    """Return a key by which rack-2 comes before rack-10, and nodes without a rack come last."""
    return not node["rack"], len(node["rack"]), node["rack"], node["model"], len(node["name"]), node["name"]


def _totals(name: str, nodes: list[NodeCards]) -> CardTotals:
    cards = [card for node in nodes for card in node["cards"]]
    return {
        "name": name,
        "cards": len(cards),
        "promised": round(sum(card["promised"] for card in cards), 2),
        "free": round(sum(card["free"] for card in cards), 2),
        "stranded": round(sum(node["stranded"] for node in nodes), 2),
        "outOfService": sum(bool(card["problem"]) for card in cards),
    }


def _rack_label(nodes: Iterable[Json]) -> str:
    keys = {str(key) for node in nodes for key in labels_of(node)}
    racks = sorted(key for key in keys if key.rpartition("/")[2] in ("rack", "topology-rack"))
    return next((key for key in (*racks, *_LIKE_A_RACK) if key in keys), "")


def _unready(manifest: Json) -> str:
    """Return the message of a Ready condition that is not true, or an empty text."""
    for condition in (manifest.get("status") or {}).get("conditions") or ():
        if condition.get("type") == "Ready" and condition.get("status") != "True":
            return str(condition.get("message") or "Not ready")
    return ""


def _holders(world: Snapshot) -> dict[str, list[CardHolder]]:
    forest, found = world.mirror.ledger.forest, defaultdict[str, list[CardHolder]](list)
    for holder, holding in _holdings(world):
        shares = defaultdict[str, float](float)
        for (unit, kind), amount in measured(forest, holding.uses).items() if holding.cards else ():
            if kind in CARD_KINDS:
                shares[card_of(forest, unit)] += float(amount / ONE)
        for card, share in shares.items():
            found[card].append(holder | {"share": round(share, 3)})
    return found


def _holdings(world: Snapshot) -> Iterator[tuple[CardHolder, Holding]]:
    rooms = {room.owner for room in world.mirror.claims.values() if isinstance(room, Room)}
    for pod, holding in holders(world):
        holder: CardHolder = {"name": name_of(pod), "kind": "Pod", "share": 0}
        if pod.get("kind") == "ResourceClaim":
            holder["kind"] = "ResourceClaim"
        elif not pod["spec"]:
            holder["kind"] = "Room" if holder["name"] in rooms else "External"
        yield holder, holding
    for room in held_rooms(world):
        yield {"name": room.owner, "kind": "Room", "share": 0}, world.mirror.counted(room)
