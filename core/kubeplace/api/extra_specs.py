"""The `kubeplace.io/extra-specs` annotation: a YAML map in Nova's spelling."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import yaml

from kubeplace.api.characters.stated import Stated
from kubeplace.api.names import EXTRA_SPECS, WATCHER_CHARACTER
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.names import check_class, check_trait
from kubeplace.placement.query import SUFFIX, parse_group_policy, split
from kubeplace.placement.requests import Ask, Match
from kubeplace.policy.conditions import condition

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
    """By suffix. An ask of 0 is kept: in the unsuffixed group it removes the pod's own request."""

    asks: defaultdict[str, dict[str, Ask]] = field(default_factory=lambda: defaultdict(dict))
    traits: defaultdict[str, Match] = field(default_factory=lambda: defaultdict(Match))
    group_policy: str = "none"
    same_subtree: tuple[frozenset[str], ...] = ()
    preferred: set[str] = field(default_factory=set)
    # For each of the scopes: its keys, with the conditions on them.
    conditions: tuple[dict[str, str], dict[str, str]] = field(default_factory=lambda: ({}, {}))
    stated: Stated = field(default_factory=Stated)


def parse_extra_specs(text: str, flavor: Mapping[str, str]) -> ExtraSpecs:
    """The annotation's keys override the flavor's."""
    try:
        read_extra_specs(flavor)
    except InputError as error:
        raise InputError(f"its Flavor: {error}") from None
    try:
        return read_extra_specs({**flavor, **spec_pairs(text)})
    except InputError as error:
        raise InputError(f"{EXTRA_SPECS}: {error}") from None


def read_extra_specs(pairs: Mapping[str, str]) -> ExtraSpecs:
    specs = ExtraSpecs()
    for key, value in pairs.items():
        try:
            _add(specs, key, value.strip())
        except InputError as error:
            raise InputError(f"{quote(key)} is {quote(value)}: {error}") from None
    if sum(map(len, specs.conditions)) > MAX_CONDITIONS:
        raise InputError(f"more than the limit of {MAX_CONDITIONS} conditions on the host")
    return specs


def spec_pairs(text: str) -> dict[str, str]:
    """Read as events and as text: nothing nests or expands, and YAML turns no `010` into 8."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"longer than the limit of {MAX_LENGTH} characters")
    scalars: list[str] = []
    maps = 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            maps += isinstance(event, yaml.MappingStartEvent)
            stray = isinstance(event, yaml.ScalarEvent) and not maps and event.value
            if maps > 1 or stray or isinstance(event, yaml.SequenceStartEvent | yaml.AliasEvent):
                raise InputError(f"{quote(text)} is not a flat YAML map, such as 'resources:CUSTOM_X: 1'")
            if maps and isinstance(event, yaml.ScalarEvent):
                scalars.append(event.value.strip())
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise InputError(f"{quote(text)} is not YAML: {getattr(error, 'problem', error)}") from None
    pairs: dict[str, str] = {}
    for key, value in zip(scalars[::2], scalars[1::2], strict=False):
        if key in pairs:
            raise InputError(f"{quote(key)} is given twice")
        pairs[key] = value
    return pairs


def _add(specs: ExtraSpecs, key: str, value: str) -> None:
    match, (scope, _, name) = _KEY.fullmatch(key), key.partition(":")
    if scope in _SCOPES and name and name.isprintable():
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
    elif not match:
        raise InputError(f"unknown key; there are {_KNOWN}")
    elif match[1] == "resources":
        specs.asks[match[2]][match[3]] = Ask.parse(check_class(match[3]), value)
    elif value in ("required", "forbidden"):
        trait = [check_trait(match[3])]
        specs.traits[match[2]] &= Match.of(trait) if value == "required" else Match.of(forbidden=trait)
    elif value == "preferred":
        specs.preferred.add(check_trait(match[3]))
    else:
        raise InputError("a trait is preferred, required or forbidden")
