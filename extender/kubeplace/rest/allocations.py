"""/allocations and /usages."""

import re
from collections import Counter, defaultdict

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import namespace_of
from kubeplace.rest import bodies
from kubeplace.rest.call import DONE, Call, Reply, with_generation
from kubeplace.rest.claims import claim
from kubeplace.rest.consumers import Consumer, changes_of, writable
from kubeplace.rest.errors import not_found
from kubeplace.rest.records import ALLOCATIONS, PROVIDERS, provider_generation, rounded_up


async def show(call: Call) -> Reply:
    store = call.store
    stored = store.allocation(call.path["uuid"])
    if not stored or not (consumer := Consumer.of(store, stored)).uses:
        return Reply({"allocations": {}})
    await call.may_read(namespace_of(stored.key))
    allocations: Json = {}
    for (key, name), amount in consumer.uses.items():
        provider = store.records[PROVIDERS].get(key)
        empty = {"resources": {}, "generation": provider_generation(provider) if provider else 0}
        allocations.setdefault(store.uuid_of(key), empty)["resources"][name] = rounded_up(amount)
    return Reply(
        {
            "allocations": allocations,
            "project_id": consumer.project,
            "user_id": consumer.user,
            "consumer_generation": consumer.generation,
            "consumer_type": consumer.type,
        }
    )


async def replace(call: Call) -> Reply:
    await claim(call, changes_of(call.store, {call.path["uuid"]: call.body(bodies.Claim)}))
    return DONE


async def replace_several(call: Call) -> Reply:
    claims = call.body(dict[str, bodies.Claim])
    if not 0 < len(claims) <= bodies.MAX_CONSUMERS:
        raise InputError(f"one call takes from 1 to {bodies.MAX_CONSUMERS} consumers")
    await claim(call, changes_of(call.store, claims))
    return DONE


async def delete(call: Call) -> Reply:
    stored = writable(call.store, call.path["uuid"].lower())
    if stored is None:
        raise not_found("such consumer")
    await call.writes.delete(stored)
    return DONE


async def of_provider(call: Call) -> Reply:
    store, provider, allocations = call.store, call.provider, {}
    for stored in store.find(ALLOCATIONS, "holder", provider.key):
        consumer = Consumer.of(store, stored)
        if held := {name: rounded_up(n) for (key, name), n in consumer.uses.items() if key == provider.key}:
            allocations[store.consumer_uuid(stored)] = {
                "resources": held,
                "consumer_generation": consumer.generation,
            }
    return Reply(with_generation(provider, {"allocations": allocations}))


async def usages_of_provider(call: Call) -> Reply:
    ledger, provider = call.store.ledger, call.provider
    used = {
        name: rounded_up(ledger.used((provider.key, name)))
        for name in ledger.forest.inventories(provider.key)
    }
    return Reply(with_generation(provider, {"usages": used}))


async def usages(call: Call) -> Reply:
    given = call.parameters("project_id", "user_id", "consumer_type")
    if "project_id" not in given or not all(given.values()):
        raise InputError("project_id is required, and no parameter may be empty")
    wanted = given.get("consumer_type")
    if wanted and not re.fullmatch(r"[A-Z0-9_]+|all|unknown", wanted):
        raise InputError("consumer_type must be all, unknown, or of A-Z, 0-9, _")
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    counts: Counter[str] = Counter()
    for stored in call.store.records[ALLOCATIONS].values():
        consumer = Consumer.of(call.store, stored)
        owned = consumer.project == given["project_id"] and given.get("user_id") in (None, consumer.user)
        if owned and consumer.uses and wanted in (None, "all", consumer.type):
            counts[group := wanted or consumer.type] += 1
            for (_, name), amount in consumer.uses.items():
                sums[group][name] += amount
    totals = {
        group: {name: rounded_up(amount) for name, amount in used.items()} | {"consumer_count": counts[group]}
        for group, used in sums.items()
    }
    return Reply({"usages": totals})
