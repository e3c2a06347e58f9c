"""Who holds how much, what it costs, and what is left that nobody can use."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

from kubeplace.advisor.answers import Usage
from kubeplace.advisor.claim_users import deallocated, place, users_of_claims
from kubeplace.advisor.drivers import driver_cells, nodes_with_a_driver
from kubeplace.api import names
from kubeplace.api.models import ModelNames
from kubeplace.api.names import Json
from kubeplace.api.reports import ReportSpec, card_name
from kubeplace.api.schema import read_spec
from kubeplace.api.selectors import parse_selector, selects
from kubeplace.placement.amounts import ONE, Exact
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import namespace_of
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.measure import CARD_KINDS, measured, physical_cards
from kubeplace.placement.names import DISABLED, FPGA, MEMORY, PGPU, VCPU
from kubeplace.placement.providers import Cell
from kubeplace.policy.cost import fleet_cost, holding_cost
from kubeplace.scheduling.node_filters import labels_of
from kubeplace.scheduling.snapshot import Snapshot, is_movable, key_of, name_of, unbound
from kubeplace.state.claims import Holding, Room

_COLUMNS = {"gpus": PGPU, "fpgas": FPGA, "cpus": VCPU, "memoryMib": MEMORY}
_TIME_SLICED = ("nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")

_Totals = defaultdict[str, defaultdict[str, Exact]]


def holders(world: Snapshot) -> Iterator[tuple[Json, Holding]]:
    """Yield each pod with what it holds. A consumer outside Kubernetes stands as a pod without a spec.

    Room that the queue holds is left out, since nobody pays for it. A ResourceClaim's devices count for the
    first of its pods, and only a claim without any stands by itself.
    """
    mirror, held = world.mirror, {room.key for room in held_rooms(world)}
    claims, users = mirror.resource_claims, users_of_claims(world)
    parts = [(key, mirror.charged(claim)) for key, claim in mirror.claims.items() if key not in held]
    for key in world.pods:
        if key not in mirror.claims and (seat := mirror.seat_of(key)):
            parts.append((key, seat))
    holdings: dict[str, Holding] = {}
    # Pods come first, since the sum keeps the first holding's node and supply.
    for key, part in sorted([*parts, *claims.unrecorded.items()], key=lambda one: one[0] in claims.by_key):
        holder = users[key][0] if users.get(key) else key
        holdings[holder] = _sum(holdings[holder], part) if holder in holdings else part
    for key, holding in holdings.items():
        yield world.pods.get(key) or _stand_in(world, key), holding


def _sum(first: Holding, second: Holding) -> Holding:
    return replace(first, uses=dict(Counter(first.uses) + Counter(second.uses)))


def _stand_in(world: Snapshot, key: str) -> Json:
    claim = world.mirror.resource_claims.by_key.get(key)
    name = claim.name if claim else world.mirror.claims[key].consumer
    kind = {"kind": "ResourceClaim"} if claim else {}
    return kind | {"metadata": {"namespace": namespace_of(key), "name": name}, "spec": {}}


def held_rooms(world: Snapshot) -> list[Room]:
    return [room for rooms in world.mirror.rooms.held().values() for room in rooms]


def user_of(pod: Json, key: str) -> str:
    """Return the pod's label or annotation `key`, or else its account: Kubernetes records no creator."""
    metadata = pod["metadata"]
    if key:
        return str(((metadata.get("annotations") or {}) | labels_of(pod)).get(key, "(none)"))
    account = pod["spec"].get("serviceAccountName", "default") if pod["spec"] else "(external)"
    return f"{metadata.get('namespace', 'default')}/{account}"


def scope(namespace: str | None, selector: str) -> Callable[[Json], bool]:
    """Return the test of whether a pod has these labels, and is in this namespace if one is given."""
    wanted = parse_selector(selector)

    def counts(pod: Json) -> bool:
        inside = not namespace or namespace == pod["metadata"].get("namespace", "default")
        return inside and selects(wanted, pod["metadata"].get("labels") or {})

    return counts


def usage(world: Snapshot, counts: Callable[[Json], bool], user_key: str = "") -> Usage:
    """Return the whole cluster's capacity, and the use and the wait of the pods that `counts` admits."""
    ledger, hosts = world.mirror.ledger, world.mirror.hosts
    models = ModelNames(ledger.forest)
    by_class: _Totals = defaultdict(lambda: defaultdict(int))
    by_model: _Totals = defaultdict(lambda: defaultdict(int))

    hidden = driver_cells(ledger.forest)

    def add(cell: Cell, what: str, amount: Exact) -> None:
        if cell in hidden:
            return
        by_class[cell[1]][what] += amount
        if cell[1] in CARD_KINDS:
            by_model[models.of(cell[0]) or f"(unknown {cell[1]})"][what] += amount

    for cell, capacity, free in _supply(ledger):
        add(cell, "capacity", capacity)
        add(cell, "free", free)
    groups: dict[str, defaultdict[str, defaultdict[str, float]]] = {
        kind: defaultdict(lambda: defaultdict(float)) for kind in ("namespace", "user")
    }
    cost, of_others = 0.0, list[Holding]()
    for pod, holding in holders(world):
        if counts(pod):
            price = holding_cost(hosts, holding.node, holding.uses, holding.supply)
            amounts = defaultdict[str, Exact](int)
            cost += price
            for cell, amount in measured(ledger.forest, holding.uses).items():
                add(cell, "used", amount)
                amounts[cell[1]] += amount
            row = {
                "pods": int(pod.get("kind") != "ResourceClaim"),
                **{k: float(amounts[name] / ONE) for k, name in _COLUMNS.items()},
                "costPerHour": price,
            }
            for kind, name in (
                ("namespace", pod["metadata"].get("namespace", "default")),
                ("user", user_of(pod, user_key)),
            ):
                for column, value in row.items():
                    groups[kind][name][column] += value
        else:
            of_others.append(holding)

    def table(key: str, totals: _Totals) -> list[Json]:
        columns = "capacity", "used", "free"
        return [
            {key: name, **{c: _number(float(row[c] / ONE)) for c in columns}}
            for name, row in sorted(totals.items())
        ]

    def ranked(kind: str) -> list[Json]:
        rows = sorted(groups[kind].items(), key=lambda item: (-item[1]["gpus"], item[0]))
        return [
            {kind: name, **{column: _number(value) for column, value in row.items()}} for name, row in rows
        ]

    waiting = [pod for pod in world.waiting() if counts(pod)]
    found: Usage = {
        "installed": world.installed,
        "class": table("class", by_class),
        "model": table("model", by_model),
        "namespace": ranked("namespace"),
        "user": ranked("user"),
        "strandedGpus": _number(sum(stranded(world).values())),
        "heldCards": _number(sum(world.mirror.counted(room).size.cards for room in held_rooms(world)) / ONE),
        "idleCards": list(idle_cards(world, counts)),
        "costPerHour": {"used": _number(cost), "fleet": _number(fleet_cost(hosts))},
        "waiting": {"pods": len(waiting)}
        | ({} if world.installed or not waiting else would_fit(world, waiting)),
    }
    if others_cards := sum(holding.size.cards for holding in of_others):
        found["othersCards"] = _number(others_cards / ONE)
    return found


def _supply(ledger: Ledger) -> Iterator[tuple[Cell, Exact, Exact]]:
    """Yield each physical card and each other inventory, with its capacity and how much of it is free."""
    for tree in ledger.trees():
        state = tree.state
        for card in physical_cards(state.layout):
            yield (tree.names[card.number], card.kind), card.size, card.free(state)
        for name, profile in zip(tree.names, state.layout.profiles, strict=True):
            for resource_class, cell in profile.cells.items():
                if resource_class not in CARD_KINDS:
                    free = 0 if DISABLED in profile.traits else max(state.free[cell], 0)
                    yield (name, resource_class), state.layout.capacities[cell], free


def idle_since(world: Snapshot) -> dict[str, str]:
    """Return since when each card has been idle, if its agent has not found it busy for a while."""
    idle: dict[str, str] = {}
    for report in world.of_kind("DeviceReport"):
        with suppress(InputError):
            cards = read_spec(ReportSpec, report.get("spec")).cards
            idle |= {card_name(report["metadata"]["name"], c): c.idle_since for c in cards if c.idle_since}
    return idle


def idle_cards(world: Snapshot, counts: Callable[[Json], bool]) -> Iterator[Json]:
    """Yield each pod that holds an idle card."""
    idle = idle_since(world)
    if not idle:
        return
    for pod, holding in holders(world):
        began = str((pod.get("status") or {}).get("startTime", ""))
        for card in holding.cards:
            if card in idle and pod["spec"] and counts(pod):
                yield {"card": card, "pod": name_of(pod), "idleSince": max(idle[card], began)}


def stranded(world: Snapshot) -> dict[str, float]:
    """Return, by node, the free GPUs that a typical pod of this cluster could not use."""
    trees = ((node, world.mirror.ledger.tree_of_node(node)) for node in world.names)
    return {
        node: world.mirror.catalogue.fragmentation.stranded(tree.state) / ONE for node, tree in trees if tree
    }


def _number(value: float) -> int | float:
    rounded = round(value, 3)
    return int(rounded) if rounded == int(rounded) else rounded


def would_fit(world: Snapshot, waiting: list[Json]) -> dict[str, int]:
    """Return how many of these pods fit now, and how many would if kubeplace had placed all with cards."""
    shares = any(pod.needs.shape and pod.needs.shape.managed_only for pod in world.mirror.pods.values())
    to_manage = world.nodes.keys() - nodes_with_a_driver(world) if shares else set()
    objects = [
        _managed(item) if item["kind"] == "Node" and item["metadata"]["name"] in to_manage else item
        for item in world.objects
    ]
    as_it_stands = Snapshot(objects)
    now = sum(bool(place(as_it_stands, pod)) for pod in waiting)
    live = world.mirror.pods
    claiming = {key for users in users_of_claims(world).values() for key in users}
    with_cards = [
        pod
        for key, pod in world.pods.items()
        if live[key].node and (live[key].needs.cards.containers or key in claiming) and is_movable(pod)
    ]
    moved = set(map(key_of, with_cards))
    objects = deallocated(objects, moved)
    afresh = Snapshot([_again(i) if i["kind"] == "Pod" and key_of(i) in moved else i for i in objects])
    in_order = sorted(with_cards, key=lambda pod: str(pod["metadata"].get("creationTimestamp")))
    again = sum(bool(place(afresh, _again(pod))) for pod in (*in_order, *waiting)) - len(with_cards)
    return {"fitNow": now, "fitIfPlacedByKubeplace": max(again, 0)}


def _again(pod: Json) -> Json:
    """Return the pod without its node, but with the claims that were made for it."""
    made = (pod.get("status") or {}).get("resourceClaimStatuses") or []
    return unbound(pod) | {"status": {"resourceClaimStatuses": made}}


def _managed(node: Json) -> Json:
    """Return the node in managed mode, unless it is time-sliced: each pod would then take a whole card."""
    if any(labels_of(node).get(key, "1") not in ("0", "1") for key in _TIME_SLICED):
        return node
    copy = deepcopy(node)
    copy["metadata"]["labels"] = labels_of(node) | {names.DEVICES: "managed"}
    return copy
