"""/reshaper: add the new inventories, move the claims, and only then remove the old inventories."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from kubeplace.api.names import Json
from kubeplace.cluster.client import ClusterError
from kubeplace.rest import bodies, errors, inventories
from kubeplace.rest.call import DONE, Call, Reply, check_generation
from kubeplace.rest.claims import claim, refusal, supposing
from kubeplace.rest.consumers import Change, changes_of
from kubeplace.rest.records import checked_uuid
from kubeplace.rest.store import Store
from kubeplace.rest.vocabulary import CLASSES

log = logging.getLogger(__name__)

# By provider and class.
_Specs = Mapping[str, Mapping[str, Json]]


async def reshape(call: Call) -> Reply:
    store, body = call.store, call.body(bodies.Reshape)
    providers = []
    for uuid, stated in body.inventories.items():
        if not (provider := store.find_provider(checked_uuid(uuid))):
            detail = f"there is no resource provider {uuid}"
            raise errors.ApiError(HTTPStatus.BAD_REQUEST, detail, errors.PROVIDER_NOT_FOUND)
        check_generation(provider, stated.resource_provider_generation)
        providers.append((provider, stated.inventories))
    changes = changes_of(store, body.allocations)
    wanted = {provider.key: inventories.specs_of(store, provider, stated) for provider, stated in providers}
    CLASSES.check(store, (name for specs in wanted.values() for name in specs))
    former = {key: {name: r.spec for name, r in inventories.stored(store, key).items()} for key in wanted}
    _rehearse(store, former, wanted, changes)

    for provider, stated_inventories in providers:
        if stated_inventories:
            await call.writes.advance(provider)
    try:
        for key, specs in wanted.items():
            await inventories.write(call, key, specs)
        await claim(call, changes)
    except (errors.ApiError, ClusterError, TimeoutError):
        await _undo(call, former, wanted)
        raise
    # The claims have moved, so a rival's write to a provider is no longer a reason to fail.
    for key, specs in wanted.items():
        await inventories.write(call, key, {}, former[key].keys() - specs.keys())
        await call.writes.try_to_advance(key)
    return DONE


async def _undo(call: Call, former: _Specs, wanted: _Specs) -> None:
    """A new inventory stays if somebody else has claimed from it meanwhile."""
    for key, specs in wanted.items():
        added = (
            name for name in specs.keys() - former[key].keys() if not call.store.ledger.used((key, name))
        )
        try:
            await inventories.write(call, key, former[key], added)
        except (errors.ApiError, ClusterError, TimeoutError) as error:
            log.warning("provider %s may keep inventories of a reshape that failed: %r", key, error)


def _rehearse(store: Store, former: _Specs, wanted: _Specs, changes: Sequence[Change]) -> None:
    """Try the reshape in this process's ledger alone, so that one that cannot work writes nothing."""
    ledger = store.ledger
    with ledger.what_if() as trial:
        for key, specs in wanted.items():
            for name, spec in specs.items():
                trial.set_inventory(key, name, inventories.to_core(spec) if spec else None)
        if refused := refusal(ledger, changes):
            raise refused
        with supposing(ledger, changes):
            for key, specs in wanted.items():
                inventories.check_unused(
                    store, key, former[key].keys() - specs.keys(), errors.INVENTORY_IN_USE
                )
