"""Who is right when the two servers list different candidates.

The brute-force reading of the rules decides, on the world that the original holds. Ours must equal it, and
each candidate on which the original departs from it must meet the conditions of a listed fault.
"""

import re
from urllib.parse import urlsplit

from kubeplace.placement.providers import Inventory, Provider
from kubeplace.placement.query import parse_query
from tests.placement.brute_force import SHARES, brute_force, lineage
from tests.placement.worlds import World

FIELDS = "total", "reserved", "min_unit", "max_unit", "step_size", "allocation_ratio"


def world_of(api):
    world = World()
    for provider in api.get("/resource_providers")["resource_providers"]:
        uuid, parent = provider["uuid"], provider["parent_provider_uuid"]
        traits, aggregates, inventories, usages = (
            api.get(f"/resource_providers/{uuid}/{part}")[part]
            for part in ("traits", "aggregates", "inventories", "usages")
        )
        world.providers[uuid] = Provider(uuid, parent, None, frozenset(traits), frozenset(aggregates))
        for name, stated in inventories.items():
            world.inventories[uuid, name] = Inventory(*(round(stated[field] * 1000) for field in FIELDS))
            world.used[uuid, name] = usages[name] * 1000
    return world


def listed(body):
    """An answer's candidates, in the form that `brute_force` gives."""
    return [
        (
            frozenset(
                ((uuid, name), amount * 1000)
                for uuid, share in request["allocations"].items()
                for name, amount in share["resources"].items()
            ),
            frozenset((suffix, tuple(sorted(uuids))) for suffix, uuids in request["mappings"].items()),
        )
        for request in body["allocation_requests"]
    ]


def summaries(world, candidates):
    roots = {lineage(world, u)[-1] for _, mappings in candidates for _, uuids in mappings for u in uuids}
    return {
        uuid: {
            "resources": {
                name: {
                    "capacity": inventory.capacity // 1000,
                    "used": world.used.get((uuid, name), 0) // 1000,
                }
                for (owner, name), inventory in world.inventories.items()
                if owner == uuid
            },
            "traits": sorted(provider.traits),
            "parent_provider_uuid": provider.parent,
            "root_provider_uuid": lineage(world, uuid)[-1],
        }
        for uuid, provider in world.providers.items()
        if lineage(world, uuid)[-1] in roots
    }


def follows_the_rules(body, world, request):
    right = set().union(*(brute_force(world, request, root) for root in world.roots))
    found = listed(body)
    return (len(found), set(found), body["provider_summaries"]) == (
        len(right),
        right,
        summaries(world, right),
    )


def fault_of(candidate, world, request, *, missing):
    mappings = dict(candidate[1])
    plain = [world.providers[uuid] for uuid in mappings.get("", ())]
    sharing = [provider for provider in plain if SHARES in provider.traits]
    if not sharing:
        return None
    (member_of,) = (group.aggregates for group in request.groups if not group.suffix)
    # It keeps such a choice for the unsuffixed group under only one of its anchors.
    if missing and sharing == plain and len(mappings) > 1:
        return "a pool's lost anchor"
    # For a pool that serves another tree, it ignores the root's aggregates and forbids by the anchor's.
    nested = any(provider.parent for provider in sharing)
    if member_of and (nested or (missing and sharing == plain and member_of.forbidden)):
        return "a pool's member_of"
    return None


def originals_fault(ours, original, path):
    """The names of the faults that explain all of the difference, or None."""
    whole = re.sub(r"&limit=\d+", "", path)
    world, query = world_of(original), parse_query(urlsplit(path).query)
    mine, theirs = ours.get(whole), original.call("GET", whole)
    count = len(mine["allocation_requests"])
    if len(ours.get(path)["allocation_requests"]) != min(count, query.limit or count):
        return None
    if not follows_the_rules(mine, world, query.request):
        return None
    if theirs.status_code == 500:
        return "a crash"
    right, found = set(listed(mine)), set(listed(theirs.json()))
    faults = {fault_of(one, world, query.request, missing=one in right) for one in right ^ found}
    return " and ".join(sorted(faults)) if faults and None not in faults else None
