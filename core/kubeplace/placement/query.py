"""Placement's `GET /allocation_candidates` query string, at microversion 1.39."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote_plus

from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.names import check_class, check_trait
from kubeplace.placement.requests import Ask, Group, Match, Request

MAX_LENGTH = 65536
SUFFIX = r"[a-zA-Z0-9_-]{0,64}"

_GROUP_KEY = re.compile(rf"(resources|required|member_of|in_tree)({SUFFIX})")
_OTHER_KEYS = ("group_policy", "same_subtree", "root_required", "limit")
_REPEATABLE = ("required", "member_of", "same_subtree")


@dataclass(frozen=True, slots=True)
class Query:
    request: Request
    limit: int | None


def parse_query(text: str) -> Query:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the query is longer than the limit of {MAX_LENGTH} characters")
    values: defaultdict[str, list[str]] = defaultdict(list)
    suffixes: dict[str, None] = {}
    for pair in filter(None, text.strip().removeprefix("?").split("&")):
        key, _, value = (unquote_plus(part).strip() for part in pair.partition("="))
        if match := _GROUP_KEY.fullmatch(key):
            suffixes[match[2]] = None
        elif key not in _OTHER_KEYS:
            raise InputError(f"unknown query parameter {quote(key)}")
        if not value:
            raise InputError(f"{key} has no value")
        if values[key] and not key.startswith(_REPEATABLE):
            raise InputError(f"{key} is given twice")
        values[key].append(value)

    groups = tuple(_group(suffix, values) for suffix in suffixes)
    if not any(group.asks for group in groups):
        raise InputError("the query asks for no resources; try resources=VCPU:1")
    suffixed = frozenset(suffixes) - {""}
    if len(suffixed) > 1 and not values["group_policy"]:
        raise InputError("group_policy (none or isolate) is required with more than one suffixed group")
    if any(value.startswith("in:") for value in values["root_required"]):
        raise InputError("root_required does not take in:")
    request = Request(
        groups,
        isolate=parse_group_policy(_single(values["group_policy"]) or "none", suffixed),
        same_subtree=tuple(frozenset(split(value)) for value in values["same_subtree"]),
        root_traits=_traits(values["root_required"]),
    )
    return Query(request, _limit(_single(values["limit"])))


def parse_group_policy(value: object, suffixes: frozenset[str]) -> tuple[frozenset[str], ...]:
    if value not in ("none", "isolate"):
        raise InputError(f"group_policy is {quote(value)}, and must be none or isolate")
    return (suffixes,) if value == "isolate" else ()


def split(value: str) -> list[str]:
    items = [item.strip() for item in value.split(",")]
    if not all(items):
        raise InputError(f"{quote(value)} has an empty item")
    return items


def _single(values: list[str]) -> str | None:
    return values[0] if values else None


def _limit(value: str | None) -> int | None:
    if value is not None and not re.fullmatch(r"[1-9][0-9]{0,17}", value):
        raise InputError(f"limit is {quote(value)}, and must be a whole number from 1")
    return int(value) if value else None


def _group(suffix: str, values: defaultdict[str, list[str]]) -> Group:
    asks: dict[str, Ask] = {}
    for value in values[f"resources{suffix}"]:
        for item in split(value):
            name, colon, amount = item.partition(":")
            if not colon:
                raise InputError(f"resources{suffix} has {quote(item)}, where CLASS:AMOUNT is expected")
            if name in asks:
                raise InputError(f"resources{suffix} names {name} twice")
            asks[name] = Ask.parse(check_class(name), amount)
            if not asks[name]:
                raise InputError(f"resources{suffix} asks for {quote(item)}; an amount must be above 0")
    return Group(
        suffix,
        tuple(asks.values()),
        _traits(values[f"required{suffix}"]),
        _aggregates(values[f"member_of{suffix}"]),
        _single(values[f"in_tree{suffix}"]),
    )


def _any_of(value: str, check: Callable[[str], str]) -> frozenset[str]:
    names = split(value.removeprefix("in:"))
    if any(name.startswith("!") for name in names):
        raise InputError(f"{quote(value)} has a ! inside in:, which is not allowed")
    return frozenset(map(check, names))


def _traits(values: list[str]) -> Match:
    required, forbidden = set[frozenset[str]](), set[str]()
    for value in values:
        if value.startswith("in:"):
            required.add(_any_of(value, check_trait))
            continue
        for name in split(value):
            if name.startswith("!"):
                forbidden.add(check_trait(name[1:]))
            else:
                required.add(frozenset({check_trait(name)}))
    return Match(frozenset(required), frozenset(forbidden))


def _aggregates(values: list[str]) -> Match:
    required, forbidden = set[frozenset[str]](), set[str]()
    for value in values:
        listed = value.removeprefix("!")
        if "," in listed and not listed.startswith("in:"):
            raise InputError(f"member_of is {quote(value)}; several aggregates need the prefix in:")
        names = _any_of(listed, str)
        if value.startswith("!"):
            forbidden |= names
        else:
            required.add(names)
    return Match(frozenset(required), frozenset(forbidden))
