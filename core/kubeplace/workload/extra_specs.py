"""The `kubeplace.io/extra-specs` annotation: a YAML map in Nova's spelling."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import yaml

from kubeplace.api.names import EXTRA_SPECS, WATCHER_CHARACTER
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.names import check_class, check_trait
from kubeplace.placement.query import SUFFIX, parse_group_policy, split
from kubeplace.placement.requests import MAX_CLASSES, MAX_GROUPS, Ask, Match
from kubeplace.policy.conditions import condition
from kubeplace.workload.characters.stated import Stated

MAX_LENGTH = 16384
# Each costs a pass over all hosts.
MAX_CONDITIONS = 32

_KEY = re.compile(rf"(resources|trait)({SUFFIX}):(.+)")
_SCOPES = ("capabilities", "aggregate_instance_extra_specs")
_KNOWN = (
    "resources:CLASS, trait:TRAIT (each with an optional suffix), group_policy, same_subtree, "
    "capabilities:KEY, aggregate_instance_extra_specs:KEY, workload_character and service_level"
)


@dataclass
class ExtraSpecs:
    """Parsed extra specs. `asks` and `traits` are keyed by the suffix of their request group.

    An ask of 0 is kept: in the unsuffixed group it removes the pod's own request.
    """

    asks: defaultdict[str, dict[str, Ask]] = field(default_factory=lambda: defaultdict(dict))
    traits: defaultdict[str, Match] = field(default_factory=lambda: defaultdict(Match))
    group_policy: str = "none"
    same_subtree: tuple[frozenset[str], ...] = ()
    preferred: set[str] = field(default_factory=set)
    # The conditions by key: first on the host's capabilities, and then on its aggregates.
    conditions: tuple[dict[str, str], dict[str, str]] = field(default_factory=lambda: ({}, {}))
    stated: Stated = field(default_factory=Stated)


def parse_extra_specs(text: str, flavor: Mapping[str, str]) -> ExtraSpecs:
    """Return the flavor's specs with the annotation's `text` laid over them."""
    if flavor:
        try:
            read_extra_specs(flavor)
        except InputError as error:
            raise InputError(f"its Flavor: {error}") from None
    try:
        return _Reader(is_whole=True).read({**flavor, **spec_pairs(text)})
    except InputError as error:
        raise InputError(f"{EXTRA_SPECS}: {error}") from None


def read_extra_specs(pairs: Mapping[str, str]) -> ExtraSpecs:
    """Return a flavor's specs, which are not yet held to a request's limits."""
    return _Reader(is_whole=False).read(pairs)


def spec_pairs(text: str) -> dict[str, str]:
    """Return a flat YAML map's keys and values as text, so that nothing expands and `010` is not 8."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"longer than the limit of {MAX_LENGTH} characters")
    if not text:
        return {}
    try:
        return _flat_map(text)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        problem = getattr(error, "problem", error)
        raise InputError(f"{quote(text)} is not YAML, or not a flat YAML map: {problem}") from None


def _flat_map(text: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    key, in_map = None, False
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent) and in_map:
            scalar = event.value.strip()
            if key is not None:
                pairs[key], key = scalar, None
            elif scalar in pairs:
                raise InputError(f"{quote(scalar)} is given twice")
            else:
                key = scalar
        elif isinstance(event, yaml.MappingStartEvent) and not in_map:
            in_map = True
        elif isinstance(event, yaml.CollectionStartEvent | yaml.AliasEvent) or (
            isinstance(event, yaml.ScalarEvent) and event.value
        ):
            raise _not_flat(text)
    return pairs


def _not_flat(text: str) -> InputError:
    return InputError(f"{quote(text)} is not a flat YAML map, such as 'resources:CUSTOM_X: 1'")


class _Reader:
    """Takes one key after another, and stops at the first that breaks a rule or passes a limit.

    Only whole specs are held to a request's limits: an annotation can take a flavor's asks back with a 0.
    """

    def __init__(self, *, is_whole: bool) -> None:
        self._specs, self._is_whole = ExtraSpecs(), is_whole
        # By suffix, and then by whether they are required or forbidden.
        self._traits: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        # How many classes each group asks for, by its suffix.
        self._classes = Counter[str]()

    def read(self, pairs: Mapping[str, str]) -> ExtraSpecs:
        for key, value in pairs.items():
            try:
                self._add(key, value.strip())
            except InputError as error:
                raise InputError(f"{quote(key)} is {quote(value)}: {error}") from None
        for suffix, traits in self._traits.items():
            self._specs.traits[suffix] = Match.of(traits["required"], traits["forbidden"])
        return self._specs

    def _add(self, key: str, value: str) -> None:
        specs = self._specs
        scope, _, name = key.partition(":")
        if scope in _SCOPES and name and name.isprintable():
            if sum(map(len, specs.conditions)) == MAX_CONDITIONS:
                raise InputError(f"more than the limit of {MAX_CONDITIONS} conditions on the host")
            condition(value)
            specs.conditions[_SCOPES.index(scope)][name] = value
        elif key == "group_policy":
            parse_group_policy(value, frozenset())
            specs.group_policy = value
        elif key == WATCHER_CHARACTER:
            specs.stated = replace(specs.stated, characters=value)
        elif key == "service_level":
            specs.stated = replace(specs.stated, levels=value)
        elif key == "same_subtree":
            specs.same_subtree = tuple(frozenset(split(listed)) for listed in value.split(";"))
        else:
            self._add_to_group(key, value)

    def _add_to_group(self, key: str, value: str) -> None:
        match = _KEY.fullmatch(key)
        if not match:
            raise InputError(f"unknown key; there are {_KNOWN}")
        kind, suffix, name = match.groups()
        if kind == "resources":
            ask = Ask.parse(check_class(name), value)
            self._specs.asks[suffix][name] = ask
            if ask:
                self._count(suffix, classes=1)
        elif value in ("required", "forbidden"):
            self._traits[suffix][value].append(check_trait(name))
            # Without a suffix, traits alone make no group: they are the host's.
            if suffix:
                self._count(suffix, classes=0)
        elif value == "preferred":
            self._specs.preferred.add(check_trait(name))
        else:
            raise InputError("a trait is preferred, required or forbidden")

    def _count(self, suffix: str, *, classes: int) -> None:
        if not self._is_whole:
            return
        self._classes[suffix] += classes
        if len(self._classes) > MAX_GROUPS:
            raise InputError(f"the request groups are more than the limit of {MAX_GROUPS}")
        if self._classes[suffix] > MAX_CLASSES:
            raise InputError(f"its group has more than the limit of {MAX_CLASSES} resource classes")
