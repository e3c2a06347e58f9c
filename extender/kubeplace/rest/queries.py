"""/allocation_candidates and the search for providers. The core parses and answers both, in names."""

import re
from collections.abc import Iterable
from dataclasses import replace
from http import HTTPStatus
from urllib.parse import urlencode

from kubeplace.placement.candidates import candidates
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.query import Query, parse_query
from kubeplace.placement.requests import Match, Request
from kubeplace.rest import errors
from kubeplace.rest.call import Call, Reply
from kubeplace.rest.providers import describe
from kubeplace.rest.records import PROVIDERS, checked_uuid
from kubeplace.rest.store import Store
from kubeplace.rest.vocabulary import CLASSES, TRAITS

MAX_CANDIDATES = 10_000

_WHOLE = re.compile(r"[^:,]+:[0-9]+(,[^:,]+:[0-9]+)*")
# No object can have this name.
_NOWHERE = "?"
# The core's words for the faults to which Placement gives a code.
_CODES = {
    "root_required is given twice": errors.DUPLICATE_KEY,
    "asks for no resources": errors.MISSING_VALUE,
    "which only a group in same_subtree may": errors.BAD_VALUE,
    "same_subtree names": errors.BAD_VALUE,
    "both requires and forbids": errors.BAD_VALUE,
}


def _parse(store: Store, pairs: list[tuple[str, str]]) -> Query:
    for key, value in pairs:
        if key.startswith("resources") and not _WHOLE.fullmatch(value):
            raise InputError(f"{quote(value)} is not a list of CLASS:AMOUNT with whole amounts")
    query = parse_query(urlencode(pairs, safe=":,!"))
    groups = query.request.groups
    CLASSES.check(store, (ask.resource_class for group in groups for ask in group.asks))
    for match in (query.request.root_traits, *(group.traits for group in groups)):
        TRAITS.check(store, match.forbidden.union(*match.required))

    def names(uuids: Iterable[str]) -> frozenset[str]:
        return frozenset(store.aggregate_named(checked_uuid(uuid)) for uuid in uuids)

    named = (
        replace(
            group,
            aggregates=Match(
                frozenset(map(names, group.aggregates.required)), names(group.aggregates.forbidden)
            ),
            in_tree=group.in_tree and _key_of(store, group.in_tree),
        )
        for group in groups
    )
    return Query(replace(query.request, groups=tuple(named)), query.limit)


def _key_of(store: Store, uuid: str) -> str:
    provider = store.find_provider(checked_uuid(uuid))
    return provider.key if provider else _NOWHERE


async def list_candidates(call: Call) -> Reply:
    store = call.store
    try:
        query = _parse(store, call.query)
    except InputError as error:
        code = next((code for words, code in _CODES.items() if words in str(error)), errors.UNDEFINED)
        raise errors.ApiError(HTTPStatus.BAD_REQUEST, str(error), code) from None
    limit = min(query.limit or MAX_CANDIDATES, MAX_CANDIDATES)
    return Reply(store.answers.encode(store.ledger, query.request, limit))


async def list_providers(call: Call) -> Reply:
    store, forest = call.store, call.store.ledger.forest
    given = call.parameters("name", "uuid", "in_tree", "member_of", "required", "resources")
    pairs = [(key, value) for key, value in call.query if key not in ("name", "uuid", "resources")]
    # The parser wants resources. These stand in for none, and are not looked at.
    (group,) = _parse(store, [*pairs, ("resources", given.get("resources", "VCPU:1"))]).request.groups
    keys = {
        key
        for key, provider in forest.providers.items()
        if group.traits.admits(provider.traits) and group.aggregates.admits(provider.aggregates)
    }
    if "name" in given:
        keys &= set(store.keys("name", given["name"]))
    if "uuid" in given:
        keys &= set(store.keys("uuid", checked_uuid(given["uuid"])))
    if group.in_tree:
        keys &= forest.descendants([forest.root_of(group.in_tree) or group.in_tree])
    if "resources" in given:
        alone = Request((replace(group, suffix="_"),))
        keys &= {key for candidate in candidates(store.ledger, alone) for key in candidate.mappings["_"]}
    return Reply(
        {"resource_providers": [describe(store, store.records[PROVIDERS][key]) for key in sorted(keys)]}
    )
