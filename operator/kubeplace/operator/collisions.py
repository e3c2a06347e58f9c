"""Warns of each ResourceClaim that has been given a device beyond what there is."""

from prometheus_client import CollectorRegistry, Counter

from kubeplace.cluster.client import Client
from kubeplace.cluster.events import warn
from kubeplace.cluster.queue import WorkQueue
from kubeplace.operator.stored import FIELD_MANAGER
from kubeplace.state.collisions import Collision, collision_of
from kubeplace.state.mirror import Mirror

_LOOK_AGAIN_SECONDS = 1


class CollisionReports:
    """Each claim is looked at as it comes, so that a collision that is soon over is reported too."""

    def __init__(self, client: Client, mirror: Mirror, registry: CollectorRegistry) -> None:
        self._client, self._mirror, self._claims = client, mirror, mirror.resource_claims
        # By a claim's key: what is still to be reported, and what was last found.
        self._found: dict[str, Collision] = {}
        self._known: dict[str, str] = {}
        text = "ResourceClaims that were found to share more of a device than there is."
        self._count = Counter("kubeplace_device_collisions", text, registry=registry)
        self.queue = WorkQueue("collision", self._report, 2)
        self._claims.watchers.append(self._claim_changed)

    def sweep(self) -> None:
        for key in self._claims.by_key:
            self._claim_changed(key)

    def _claim_changed(self, key: str) -> None:
        claim = self._claims.by_key.get(key)
        first = collision_of(self._mirror, claim) if claim and claim.results else None
        if first is None:
            self._known.pop(key, None)
            return
        if self._claims.are_being_listed():
            self.queue.add_after(key, _LOOK_AGAIN_SECONDS)
            return
        for collision in (first, *(collision_of(self._mirror, other) for other in first.others)):
            if collision and self._known.get(collision.claim.key) != str(collision):
                self._found[collision.claim.key], self._known[collision.claim.key] = collision, str(collision)
                self._count.inc()
                self.queue.add(collision.claim.key)

    async def _report(self, key: str) -> None:
        # It may have been put off by a list.
        self._claim_changed(key)
        collision = self._found.get(key)
        if collision:
            source = {"component": FIELD_MANAGER}
            await warn(self._client, collision.claim.reference, "DeviceCollision", str(collision), source)
            if self._found[key] is collision:
                del self._found[key]
