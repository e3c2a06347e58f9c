"""/resource_providers/{uuid}/inventories. The provider's generation moves first, which shuts out a rival."""

from collections.abc import Iterable, Mapping
from http import HTTPStatus

from msgspec import UNSET

from kubeplace.api.names import Json, derived, inventory_name
from kubeplace.api.resources import InventorySpec
from kubeplace.api.schema import read_spec
from kubeplace.placement.amounts import ONE, format_amount, parse_amount
from kubeplace.placement.errors import InputError, quote
from kubeplace.placement.providers import Inventory
from kubeplace.rest import bodies, errors
from kubeplace.rest.bodies import MAX_INT
from kubeplace.rest.call import DONE, Call, Reply, check_generation, with_generation
from kubeplace.rest.records import INVENTORIES, Record, rounded_up
from kubeplace.rest.store import Store
from kubeplace.rest.vocabulary import CLASSES


def _describe(inventory: Inventory) -> Json:
    return {
        "total": inventory.total // ONE,
        "reserved": min(rounded_up(inventory.reserved), inventory.total // ONE),
        "min_unit": rounded_up(inventory.min_unit),
        "max_unit": min(inventory.max_unit // ONE, MAX_INT),
        "step_size": rounded_up(inventory.step_size),
        "allocation_ratio": inventory.ratio / ONE,
    }


def stored(store: Store, provider: str) -> dict[str, Record]:
    """By class, the Inventories that are in force."""
    mirror, owned = store.cache.mirror, store.find(INVENTORIES, "owner", provider)
    faults = ((record, mirror.inventory_fault(record.key)) for record in owned)
    return {r.spec["resourceClass"]: r for r, fault in faults if not (fault and fault.reason == "Duplicate")}


def to_core(spec: Json) -> Inventory:
    return read_spec(InventorySpec, spec).to_core()


def specs_of(store: Store, provider: Record, stated: Mapping[str, bodies.Inventory]) -> dict[str, Json]:
    """A field that is sent back as it was read keeps its fraction, so that cards can still be shared."""
    specs, present = {}, stored(store, provider.key)
    for name, body in stated.items():
        if body.reserved > body.total or body.min_unit > body.max_unit:
            raise InputError(f"{name}: reserved is above total, or min_unit is above max_unit")
        spec = dict(present[name].spec) if name in present else {}
        shown = _describe(to_core(spec)) if spec else {}
        for field, key, value in (
            ("total", "total", body.total),
            ("reserved", "reserved", body.reserved),
            ("min_unit", "minUnit", body.min_unit),
            ("max_unit", "maxUnit", None if body.max_unit == MAX_INT else body.max_unit),
            ("step_size", "stepSize", body.step_size),
            ("allocation_ratio", "allocationRatio", format_amount(parse_amount(body.allocation_ratio))),
        ):
            if shown.get(field) != getattr(body, field):
                spec[key] = value
        specs[name] = spec | {"provider": provider.key, "resourceClass": name}
        to_core(specs[name])
    return specs


def check_unused(store: Store, provider: str, names: Iterable[str], code: str) -> None:
    if used := sorted(name for name in names if store.ledger.used((provider, name))):
        raise errors.conflict(f"{', '.join(used)} of provider {provider} is in use", code)


async def write(call: Call, provider: str, specs: Mapping[str, Json], removed: Iterable[str] = ()) -> None:
    store, writes, present = call.store, call.writes, stored(call.store, provider)
    for name, spec in specs.items():
        if name not in present:
            key = inventory_name(provider, name)
            key = derived(f"{provider}.{name}") if key in store.records[INVENTORIES] else key
            await writes.seen(await writes.create(INVENTORIES, key, spec))
        elif spec != present[name].spec:
            await writes.seen(await writes.patch(present[name], {"maxUnit": None} | spec))
    gone = set(removed)
    for record in store.find(INVENTORIES, "owner", provider):
        if record.spec["resourceClass"] in gone:
            await writes.delete(record)


async def _change(
    call: Call,
    provider: Record,
    stated: Mapping[str, bodies.Inventory],
    removed: Iterable[str] = (),
    code: str = errors.INVENTORY_IN_USE,
) -> Record:
    specs = specs_of(call.store, provider, stated)
    CLASSES.check(call.store, stated)
    check_unused(call.store, provider.key, removed, code)
    provider = await call.writes.advance(provider)
    await write(call, provider.key, specs, removed)
    return provider


def _all(store: Store, provider: Record) -> Json:
    return {name: _describe(one) for name, one in store.ledger.forest.inventories(provider.key).items()}


def _one(store: Store, provider: Record, name: str) -> Json:
    if name not in (described := _all(store, provider)):
        raise errors.not_found(f"inventory of {quote(name)} on provider {provider.key}")
    return with_generation(provider, described[name])


async def show_all(call: Call) -> Reply:
    return Reply(with_generation(call.provider, {"inventories": _all(call.store, call.provider)}))


async def replace_all(call: Call) -> Reply:
    provider, body = call.provider, call.body(bodies.Inventories)
    check_generation(provider, body.resource_provider_generation)
    removed = stored(call.store, provider.key).keys() - body.inventories.keys()
    provider = await _change(call, provider, body.inventories, removed)
    return Reply(with_generation(provider, {"inventories": _all(call.store, provider)}))


async def delete_all(call: Call) -> Reply:
    await _change(call, call.provider, {}, stored(call.store, call.provider.key))
    return DONE


async def create(call: Call) -> Reply:
    provider, body = call.provider, call.body(bodies.NewInventory)
    name = body.resource_class
    specs_of(call.store, provider, {name: body})
    if name in stored(call.store, provider.key):
        raise errors.conflict(f"provider {provider.key} has {name} already", errors.CONCURRENT_UPDATE)
    provider = await _change(call, provider, {name: body})
    location = f"/resource_providers/{call.path['uuid']}/inventories/{name}"
    return Reply(_one(call.store, provider, name), HTTPStatus.CREATED, location)


async def show(call: Call) -> Reply:
    return Reply(_one(call.store, call.provider, call.path["name"]))


async def replace(call: Call) -> Reply:
    provider, body, name = call.provider, call.body(bodies.Inventory), call.path["name"]
    if body.resource_provider_generation is UNSET:
        raise InputError("resource_provider_generation is required")
    check_generation(provider, body.resource_provider_generation)
    if name not in stored(call.store, provider.key):
        if body.reserved <= body.total:
            CLASSES.existing(call)
        raise InputError(f"provider {provider.key} has no inventory of {quote(name)} to replace")
    return Reply(_one(call.store, await _change(call, provider, {name: body}), name))


async def delete(call: Call) -> Reply:
    _one(call.store, call.provider, call.path["name"])
    await _change(call, call.provider, {}, [call.path["name"]], errors.CONCURRENT_UPDATE)
    return DONE
