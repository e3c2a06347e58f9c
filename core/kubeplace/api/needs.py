"""From a pod to its request. Pods of one shape share one `Needs`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache

import msgspec

from kubeplace.api import aliases, names
from kubeplace.api.card_rules import OTHERS, CardRules, card_rules
from kubeplace.api.cards import PodCards, pod_cards, with_annotated
from kubeplace.api.characters.stated import Stated
from kubeplace.api.container_cards import USABLE, memory_percent
from kubeplace.api.extra_specs import ExtraSpecs, parse_extra_specs
from kubeplace.api.models import function_trait
from kubeplace.api.native import pod_total
from kubeplace.api.pods import Container, Pod, Quantities, Resources
from kubeplace.api.resources import SPOT
from kubeplace.placement.amounts import Amount
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.names import CARD_CLASSES, FPGA, GPU_MEMORY, PGPU
from kubeplace.placement.query import parse_group_policy
from kubeplace.placement.requests import Ask, Group, Match, Request
from kubeplace.policy.conditions import as_number
from kubeplace.policy.interfaces import Hints, Query, Shape
from kubeplace.policy.json_filter import parse_query

_READ = (
    names.GPU_MODELS,
    names.GPU_TOPOLOGY,
    names.FPGA_SHELL,
    names.FPGA_FUNCTION,
    names.EXTRA_SPECS,
    names.FLAVOR,
    names.POLICY,
    names.QUERY,
    names.CHARACTER,
    names.SERVICE_LEVEL,
    names.SUPPLY,
    names.MAX_PRICE,
)
# These say nothing of what it needs.
_OF_ITS_STANDING = names.DO_NOT_MOVE, names.MAY_MOVE, names.RUN_TIME, names.GANG_SIZE, names.GANG_TOPOLOGY
_WRITTEN = (names.ALLOCATION, names.CARDS, names.NUDGED, names.FENCED, names.FLAVOR_SPECS)
_FOREIGN = aliases.CONTAINER, names.WATCHER_CHARACTER
# A larger description is worked out each time, which keeps the cache's memory bounded.
_MAX_CACHED = 8192


@dataclass(frozen=True, slots=True)
class Wish:
    """A request, and which of its groups' cards each container gets."""

    request: Request = field(default_factory=Request)
    containers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Needs:
    """`shape` is None if the request cannot be read, and `error` then says why."""

    shape: Shape | None = None
    error: str = ""
    containers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Classes whose amounts the extra specs set, and which therefore do not follow a resize.
    pinned: frozenset[str] = frozenset()
    # What its FPGAs must hold.
    function: str = ""
    hints: Hints = field(default_factory=Hints)
    stated: Stated = field(default_factory=Stated)
    policy: str = ""
    flavor: str = ""
    # As JSON. They are the Binding's for a bound pod, and `with_flavor` gives them to any other.
    flavor_specs: str = ""
    # Kept while it lacks them.
    description: bytes = b""
    # The rest is what the pod holds whoever placed it: its cards on a managed node, and on a vendor node.
    native: Mapping[str, Amount] = field(default_factory=dict)
    cards: Wish = field(default_factory=Wish)
    vendor_cards: Wish = field(default_factory=Wish)

    @property
    def lacks_flavor(self) -> bool:
        return bool(self.description)


class _Description(msgspec.Struct, array_like=True):
    """All of a pod that its needs depend on."""

    containers: list[Container]
    init_containers: list[Container]
    pod_level: Resources | None
    overhead: Quantities
    granted: dict[str, list[Quantities]]
    resize_refused: bool
    annotations: dict[str, str]
    labels: dict[str, str]
    flavor_specs: str
    queued: bool


_decode = msgspec.json.Decoder(_Description).decode


def needs_of(pod: Pod) -> Needs:
    spec, status = pod.spec, pod.status
    description = _Description(
        spec.containers,
        spec.init_containers,
        spec.resources,
        spec.overhead,
        {
            container.name: [container.resources.requests, container.allocated_resources]
            for container in (*status.container_statuses, *status.init_container_statuses)
            if container.resources
        },
        status.resize == "Infeasible"
        or any(c.type == "PodResizePending" and c.reason == "Infeasible" for c in status.conditions),
        {k: v for k, v in pod.metadata.annotations.items() if _is_read(k)},
        {k: v for k, v in pod.metadata.labels.items() if k.startswith(names.PREFIX) and k != names.GANG},
        pod.metadata.annotations.get(names.FLAVOR_SPECS, "") if spec.node_name else "",
        not names.KUEUE_LABELS.isdisjoint(pod.metadata.labels),
    )
    return _lookup(description)


def with_flavor(needs: Needs, specs: Mapping[str, str]) -> Needs:
    description = _decode(needs.description)
    description.flavor_specs = msgspec.json.encode(specs).decode()
    return _lookup(description)


def _lookup(description: _Description) -> Needs:
    encoded = msgspec.json.encode(description)
    return _cached(encoded) if len(encoded) <= _MAX_CACHED else _needs(description)


def _is_read(annotation: str) -> bool:
    if annotation.startswith(names.PREFIX):
        return annotation not in _WRITTEN and annotation not in _OF_ITS_STANDING
    alias = aliases.TABLE.get(annotation)
    return alias.annotation if alias else annotation in OTHERS or annotation in _FOREIGN


@lru_cache(maxsize=2048)
def _cached(encoded: bytes) -> Needs:
    return _needs(_decode(encoded))


def _needs(pod: _Description) -> Needs:
    """Each step keeps what the steps before it found, so a bad annotation does not hide a pod's usage."""
    policy, flavor = (pod.annotations.get(key, "").strip() for key in (names.POLICY, names.FLAVOR))
    hints = Hints(group=pod.labels.get(names.SERVER_GROUP, ""), queued=pod.queued)
    needs = Needs(hints=hints, policy=policy, flavor=flavor)
    try:
        native = pod_total(
            pod.containers, pod.init_containers, pod.pod_level, pod.overhead, pod.granted, pod.resize_refused
        )
        needs = replace(needs, native=native)
        plain = _wish(pod_cards(pod.containers, pod.init_containers, by_plugin=True), CardRules())
        needs = replace(needs, cards=plain, vendor_cards=plain)
        cards = pod_cards(with_annotated(pod.containers, pod.annotations), pod.init_containers)
        needs = replace(needs, cards=_wish(cards, CardRules()))
        needs = replace(needs, hints=replace(needs.hints, bid=_bid(pod.annotations)))
        _check_names(pod)
        if flavor and not pod.flavor_specs:
            return replace(needs, error="Its Flavor is not known", description=msgspec.json.encode(pod))
        specs = parse_extra_specs(
            pod.annotations.get(names.EXTRA_SPECS, ""), _flavor(pod.flavor_specs if flavor else "")
        )
        rules, query = card_rules(pod.annotations), _query(pod.annotations.get(names.QUERY, ""))
        if rules.fpga and all(card.resource_class != FPGA for card in cards.cards):
            raise InputError(f"an FPGA's shell or function needs a container with {names.FPGA}: 1")
        needs = replace(needs, cards=_wish(cards, rules))
        request = _with_specs(needs.cards.request, native, specs, rules.gpu)
    except InputError as error:
        return replace(needs, error=f"Unreadable request: {error}")

    containers = dict(needs.cards.containers)
    with_cards = [
        suffix
        for suffix, asks in specs.asks.items()
        if any(asks[name] for name in CARD_CLASSES & asks.keys())
    ]
    if with_cards and pod.containers:
        first = pod.containers[0].name
        containers = containers | {first: (*containers.get(first, ()), *with_cards)}
    pinned = frozenset(name for asks in specs.asks.values() for name in asks)
    # A vendor's plugin picks among the node's cards as it likes.
    chosen = cards.needs_agent or bool(with_cards or rules.fpga or request.linked)
    preferred = specs.preferred | ({function_trait(rules.function)} if rules.function else set())
    capabilities, of_aggregates = (tuple(conditions.items()) for conditions in specs.conditions)
    return replace(
        needs,
        shape=Shape(request, chosen, frozenset(preferred)),
        containers=containers,
        pinned=pinned,
        function=rules.function,
        hints=replace(needs.hints, capabilities=capabilities, aggregate_specs=of_aggregates, query=query),
        stated=_stated(pod.annotations, specs.stated),
        flavor_specs=pod.flavor_specs,
    )


def _stated(annotations: Mapping[str, str], of_specs: Stated) -> Stated:
    characters = annotations.get(
        names.CHARACTER, annotations.get(names.WATCHER_CHARACTER, of_specs.characters)
    )
    return Stated(characters, annotations.get(names.SERVICE_LEVEL, of_specs.levels))


def _bid(annotations: Mapping[str, str]) -> float | None:
    supply, price = (
        annotations.get(names.SUPPLY, "on-demand").strip().lower(),
        annotations.get(names.MAX_PRICE),
    )
    if supply not in ("on-demand", SPOT):
        raise InputError(
            f"{names.SUPPLY}: {quote(supply)} must be on-demand or spot; reserved is by a Reservation"
        )
    if price is not None and not (supply == SPOT and 0 <= as_number(price) < math.inf):
        raise InputError(f"{names.MAX_PRICE}: {quote(price)} must be a number, beside {names.SUPPLY}: spot")
    return None if supply != SPOT else math.inf if price is None else as_number(price)


def _flavor(text: str) -> dict[str, str]:
    try:
        return msgspec.json.decode(text or "{}", type=dict[str, str])
    except msgspec.DecodeError as error:
        raise InputError(f"{names.FLAVOR_SPECS}: {error}") from None


def _query(text: str) -> Query:
    try:
        return parse_query(text.strip())
    except InputError as error:
        raise InputError(f"{names.QUERY}: {error}") from None


def _suffix(position: int) -> str:
    """With a dot, which a suffix in extra specs cannot have."""
    return f"_card.{position}"


def _wish(cards: PodCards, rules: CardRules) -> Wish:
    containers = {name: tuple(map(_suffix, own)) for name, own in cards.containers.items()}
    groups = tuple(card.group(_suffix(i), rules) for i, card in enumerate(cards.cards))
    distinct = tuple(frozenset(own) for own in containers.values() if len(own) > 1)
    gpus = frozenset(_suffix(i) for i, card in enumerate(cards.cards) if card.resource_class == PGPU)
    linked = tuple((gpus, prefix) for prefix in rules.links if len(gpus) > 1)
    return Wish(Request(groups, distinct, linked=linked), containers)


def _check_names(pod: _Description) -> None:
    for key, value in pod.annotations.items():
        if key.startswith(names.PREFIX) and key not in _READ:
            (nearest,) = get_close_matches(key, (*_READ, *_OF_ITS_STANDING), 1, 0)
            raise InputError(f"annotation {key}: {quote(value)} is unknown; the nearest is {nearest}")
    for key, value in pod.labels.items():
        if key != names.SERVER_GROUP:
            raise InputError(
                f"label {key}: {quote(value)} is unknown; there are {names.SERVER_GROUP} and {names.GANG}"
            )


def _with_specs(cards: Request, native: Mapping[str, Amount], specs: ExtraSpecs, models: Match) -> Request:
    groups, root_traits = [], USABLE
    for suffix in dict.fromkeys(["", *specs.asks, *specs.traits]):
        own = {} if suffix else {name: Ask(name, amount) for name, amount in native.items()}
        stated = own | specs.asks.get(suffix, {})
        asks, traits = [ask for ask in stated.values() if ask], specs.traits[suffix]
        if (gpu := stated.get(PGPU)) and GPU_MEMORY not in stated:
            asks.append(Ask(GPU_MEMORY, percent=gpu.percent or memory_percent(gpu.amount), beside=PGPU))
        elif gpu and not suffix:
            # Otherwise the unsuffixed group could take compute from one card and memory from another.
            asks = [replace(ask, beside=PGPU) if ask.resource_class == GPU_MEMORY else ask for ask in asks]
        if any(ask.resource_class in (PGPU, GPU_MEMORY) for ask in asks):
            traits &= models
        if asks or (suffix and traits):
            groups.append(Group(suffix, tuple(asks), traits & USABLE))
        elif not suffix:
            root_traits &= traits
    isolate = parse_group_policy(specs.group_policy, frozenset(group.suffix for group in groups) - {""})
    try:
        return Request(
            (*groups, *cards.groups),
            (*isolate, *cards.isolate),
            specs.same_subtree,
            root_traits,
            cards.linked,
        )
    except InputError as error:
        raise InputError(f"{names.EXTRA_SPECS}: {error}") from None
