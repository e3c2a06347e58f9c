"""Candidates and provider summaries as JSON, with a blank for each UUID, so that equal trees share them.

A blank holds the provider's number in its layout or plan. No trait, class or suffix has a % in it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

import msgspec

from kubeplace.api.names import Json
from kubeplace.placement.amounts import ONE, Amount
from kubeplace.placement.plan import Choice, Plan
from kubeplace.placement.trees import State
from kubeplace.rest.records import rounded_up

_Takes = tuple[tuple[int, Amount], ...]


class Requests(NamedTuple):
    """`text` holds `members` members of `allocation_requests`, which name these `providers`."""

    text: bytes
    members: int
    providers: set[int]


def fill(template: bytes, uuids: Sequence[str]) -> bytes:
    return template % {b"%d" % number: uuid.encode() for number, uuid in enumerate(uuids)}


def _blank(provider: int) -> str:
    return f"%({provider})b"


def _members(value: Json) -> bytes:
    return msgspec.json.encode(value)[1:-1]


def requests(plan: Plan, choices: Iterable[Choice]) -> Requests:
    """Choices differ only in how they combine a few words, so each word is encoded once."""
    named: set[int] = set()

    @cache
    def share(provider: int, takes: _Takes) -> bytes:
        resources = Counter[str]()
        for cell, amount in takes:
            resources[plan.classes[cell]] += amount // ONE
        return _members({_blank(provider): {"resources": resources}})

    @cache
    def mapping(suffix: str, *providers: int) -> bytes:
        named.update(providers)
        return _members({suffix: [_blank(provider) for provider in sorted(set(providers))]})

    texts, plain = [], plan.unsuffixed
    suffixes = [part.group.suffix for part in plan.parts[plain:]]
    for choice in map(plan.claimed, choices):
        taken: dict[int, _Takes] = {}
        for _, takes in choice:
            for take in takes:
                owner = plan.owners[take[0]]
                taken[owner] = (*taken.get(owner, ()), take)
        providers = [option.provider for option in choice]
        mappings = [mapping("", *providers[:plain])] if plain else []
        mappings += map(mapping, suffixes, providers[plain:])
        shares = b",".join(map(share, taken, taken.values()))
        texts.append(b'{"allocations":{%b},"mappings":{%b}}' % (shares, b",".join(mappings)))
    return Requests(b",".join(texts), len(texts), named)


def summaries(state: State) -> bytes:
    """The members of `provider_summaries` for one tree."""
    capacities, described = state.layout.capacities, {}
    for provider, profile in enumerate(state.layout.profiles):
        ancestors = profile.lineage - {provider}
        described[_blank(provider)] = {
            "resources": {
                name: {"capacity": capacities[at] // ONE, "used": rounded_up(capacities[at] - state.free[at])}
                for name, at in profile.cells.items()
            },
            "traits": sorted(profile.traits),
            "parent_provider_uuid": _blank(max(ancestors)) if ancestors else None,
            "root_provider_uuid": _blank(0),
        }
    return _members(described)
