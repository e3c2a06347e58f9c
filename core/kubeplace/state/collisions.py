"""Finds the ResourceClaims that together have more of a device than there is."""

from typing import NamedTuple

from kubeplace.discovery.pools import Device
from kubeplace.placement.providers import Cell, Uses
from kubeplace.state.mirror import Mirror
from kubeplace.state.resource_claims import ResourceClaim, pools_of


class Collision(NamedTuple):
    """`devices` are those of the first claim, and `others` the claims that it collides with."""

    claim: ResourceClaim
    devices: list[str]
    others: list[ResourceClaim]

    def __str__(self) -> str:
        """The other claims may be other tenants', so they are not named."""
        others = f"{len(self.others)} other ResourceClaim{'s' * (len(self.others) > 1)}"
        return (
            f"{', '.join(self.devices)}: given out beyond what there is, together with {others}. "
            "Two schedulers allocate from this pool"
        )


class _Grant(NamedTuple):
    """One device, or one share of it, that a claim has been given."""

    claim: ResourceClaim
    device: str
    uses: Uses


def collision_of(mirror: Mirror, claim: ResourceClaim) -> Collision | None:
    """Return what the claim overdraws together with others. The API server does not prevent that."""
    claims, ledger = mirror.resource_claims, mirror.hosts.ledger

    def capacity(cell: Cell) -> int:
        return ledger.forest.inventories(cell[0])[cell[1]].capacity

    doubtful = {cell for cell in claims.holding_of(claim)[0].uses if ledger.used(cell) > capacity(cell)}
    if not doubtful:
        return None
    shareable = _shareable_devices(mirror, claim)
    # The shares of one device consume its counters once, and the ledger counts them for each.
    if any(device.consumes_counters for device in shareable.values()):
        return None
    grants = [
        _Grant(one, str(result), uses)
        for one in claims.in_pools_of(claim)
        for result in one.results or ()
        if not doubtful.isdisjoint(uses := claims.uses_of(result) or {})
    ]
    # A partition that is given out twice takes its counters once, and is no harm to those beside it.
    exclusive = {grant.device: grant for grant in grants if grant.device not in shareable}
    counted = [*exclusive.values(), *(grant for grant in grants if grant.device in shareable)]
    overdrawn = {cell for cell in doubtful if sum(one.uses.get(cell, 0) for one in counted) > capacity(cell)}

    def collide(own: _Grant, other: _Grant) -> bool:
        is_given_twice = own.device == other.device and own.device in exclusive
        return is_given_twice or any(cell in own.uses and cell in other.uses for cell in overdrawn)

    pairs = [
        (own, other)
        for own in grants
        if own.claim is claim
        for other in grants
        if other.claim is not claim and collide(own, other)
    ]
    devices = dict.fromkeys(own.device for own, _ in pairs)
    others = {other.claim.key: other.claim for _, other in pairs}
    return Collision(claim, list(devices), list(others.values())) if pairs else None


def _shareable_devices(mirror: Mirror, claim: ResourceClaim) -> dict[str, Device]:
    """Return those in the claim's pools, by the names that results have."""
    return {
        f"{device.driver}/{device.pool}/{device.published.name}": device.published
        for reading in filter(None, map(mirror.devices.pools.readings.get, pools_of(claim)))
        for device in reading.devices
        if device.published.allow_multiple_allocations
    }
