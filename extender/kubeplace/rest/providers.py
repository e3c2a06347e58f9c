"""/resource_providers, with each one's traits and aggregates."""

from http import HTTPStatus
from uuid import uuid4

from msgspec import UNSET

from kubeplace.api.names import Json, derived
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.forest import MAX_DEPTH
from kubeplace.rest import bodies, errors, records
from kubeplace.rest.call import DONE, Call, Reply, check_generation, with_generation
from kubeplace.rest.records import GENERATION_OFFSET, INVENTORIES, PROVIDERS, Record, checked_uuid
from kubeplace.rest.store import Store
from kubeplace.rest.vocabulary import TRAITS

_LINKS = ("inventories", "usages", "aggregates", "traits", "allocations")


def describe(store: Store, provider: Record) -> Json:
    uuid = store.uuid_of(provider.key)
    parent, root = provider.spec.get("parent"), store.ledger.forest.root_of(provider.key)
    address = f"/resource_providers/{uuid}"
    return {
        "uuid": uuid,
        "name": records.provider_name(provider),
        "generation": records.provider_generation(provider),
        "parent_provider_uuid": parent and store.uuid_of(parent),
        "root_provider_uuid": store.uuid_of(root or provider.key),
        "links": [{"rel": "self", "href": address}, *({"rel": r, "href": f"{address}/{r}"} for r in _LINKS)],
    }


def _parent(store: Store, uuid: str, child: str = "") -> str:
    parent, forest = store.find_provider(checked_uuid(uuid)), store.ledger.forest
    if parent is None:
        raise InputError(f"the parent {uuid} does not exist")
    below = forest.descendants([child]) if child else set()
    if parent.key in below:
        raise InputError(f"the parent {uuid} is the provider itself, or lies below it")
    height = max((sum(p.name in below for p in forest.lineage(name)) for name in below), default=1)
    if len(list(forest.lineage(parent.key))) + height > MAX_DEPTH:
        raise InputError(f"the tree would be deeper than the limit of {MAX_DEPTH} levels")
    return parent.key


def _duplicate(store: Store, name: str, uuid: str, own: str = "") -> errors.ApiError | None:
    for index, term in (("name", name), ("uuid", uuid)):
        if set(store.keys(index, term)) - {own}:
            return errors.conflict(f"another provider has the {index} {quote(term)}", errors.DUPLICATE_NAME)
    return None


async def create(call: Call) -> Reply:
    body, store = call.body(bodies.NewProvider), call.store
    uuid = str(uuid4()) if body.uuid is UNSET else checked_uuid(body.uuid)
    parent = body.parent_provider_uuid
    if isinstance(parent, str) and parent.lower() == uuid:
        raise InputError("a provider cannot be its own parent")
    spec = {"parent": _parent(store, parent)} if isinstance(parent, str) else {}
    if duplicate := _duplicate(store, body.name, uuid):
        raise duplicate
    # A provider that was renamed keeps its object's name.
    key = derived(f"{body.name}-{uuid}" if derived(body.name) in store.records[PROVIDERS] else body.name)
    identity = {records.UUID: uuid, records.NAME: body.name}
    provider = await call.writes.seen(await call.writes.create(PROVIDERS, key, spec, identity))
    # Another replica's twin that was stored earlier has come through the watch by now.
    if duplicate := _duplicate(store, body.name, uuid, key):
        await call.writes.delete(provider)
        raise duplicate
    return Reply(describe(store, provider), HTTPStatus.OK, f"/resource_providers/{uuid}")


async def show(call: Call) -> Reply:
    return Reply(describe(call.store, call.provider))


async def update(call: Call) -> Reply:
    provider, body, store = call.provider, call.body(bodies.ProviderChange), call.store
    parent, uuid = provider.spec.get("parent"), records.provider_uuid(provider)
    if (stated := body.parent_provider_uuid) is not UNSET:
        parent = None if stated is None else _parent(store, stated, provider.key)
    if duplicate := _duplicate(store, body.name, uuid, provider.key):
        raise duplicate
    # In Placement a move leaves the generation alone.
    offset = provider.number(GENERATION_OFFSET) - (parent != provider.spec.get("parent"))
    annotations = {records.NAME: body.name, GENERATION_OFFSET: str(offset)}
    written = await call.writes.patch(provider, {"parent": parent}, annotations)
    return Reply(describe(store, await call.writes.seen(written)))


async def delete(call: Call) -> Reply:
    provider, store, ledger = call.provider, call.store, call.store.ledger
    if ledger.forest.children(provider.key):
        raise errors.conflict(f"provider {provider.key} has children", errors.PROVIDER_IS_PARENT)
    if any(ledger.used((provider.key, name)) for name in ledger.forest.inventories(provider.key)):
        raise errors.conflict(f"provider {provider.key} has allocations", errors.PROVIDER_IN_USE)
    for record in (*store.find(INVENTORIES, "owner", provider.key), provider):
        await call.writes.delete(record)
    return DONE


def _traits(provider: Record) -> Reply:
    return Reply(with_generation(provider, {"traits": sorted(provider.spec.get("traits", ()))}))


async def _replace_traits(call: Call, provider: Record, traits: list[str]) -> Record:
    if set(traits) == set(provider.spec.get("traits", ())):
        return provider
    return await call.writes.advance(provider, {"traits": sorted(set(traits))})


async def show_traits(call: Call) -> Reply:
    return _traits(call.provider)


async def set_traits(call: Call) -> Reply:
    body, provider = call.body(bodies.Traits), call.provider
    check_generation(provider, body.resource_provider_generation)
    TRAITS.check(call.store, body.traits)
    return _traits(await _replace_traits(call, provider, body.traits))


async def delete_traits(call: Call) -> Reply:
    await _replace_traits(call, call.provider, [])
    return DONE


def _aggregates(provider: Record) -> Reply:
    uuids = sorted(map(records.aggregate_uuid, provider.spec.get("aggregates", ())))
    return Reply(with_generation(provider, {"aggregates": uuids}))


async def show_aggregates(call: Call) -> Reply:
    return _aggregates(call.provider)


async def set_aggregates(call: Call) -> Reply:
    provider, body = call.provider, call.body(bodies.Aggregates)
    names = {call.store.aggregate_named(checked_uuid(uuid)) for uuid in body.aggregates}
    if len(names) < len(body.aggregates):
        raise InputError("an aggregate is listed twice")
    check_generation(provider, body.resource_provider_generation)
    return _aggregates(await call.writes.advance(provider, {"aggregates": sorted(names)}))
