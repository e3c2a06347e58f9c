"""The cluster's ResourceClaims: what they ask for, who waits for them, and what the allocated ones hold.

An allocated claim counts from the moment that it is seen, by whatever part of it no Allocation has.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec import Struct

from kubeplace.api.names import Json
from kubeplace.discovery.devices import device_amount
from kubeplace.placement.amounts import Amount
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import KeyIndex, claim_key, name_in, namespace_of
from kubeplace.placement.providers import Cell, Uses
from kubeplace.state.claims import Claim, HeldClaim, Holding, guess_key
from kubeplace.state.device_pools import pool_key
from kubeplace.state.pods import LivePod
from kubeplace.workload.resource_claims import ClaimReference, StatedClaim

if TYPE_CHECKING:
    from kubeplace.state.mirror import Mirror

FINALIZER = "resource.kubernetes.io/delete-protection"
# Kubernetes' limit on the pods that share a claim.
_MAX_USERS = 256


class Result(Struct, rename="camel", frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool | None = None
    consumed_capacity: Json = {}
    binding_conditions: list[str] = []

    def __str__(self) -> str:
        return f"{self.driver}/{self.pool}/{self.device}"


@dataclass(frozen=True, slots=True)
class ResourceClaim:
    """`devices` is its `spec.devices` as JSON, and `results` is None while it is not allocated."""

    namespace: str
    name: str
    uid: str
    resource_version: str
    finalizers: tuple[str, ...]
    is_being_deleted: bool
    devices: str
    results: tuple[Result, ...] | None
    node_selector: str
    # The UIDs of those for whom it is reserved.
    users: tuple[str, ...]

    @classmethod
    def read(cls, manifest: Json) -> "ResourceClaim":
        metadata, status = manifest["metadata"], manifest.get("status") or {}
        allocation, results = status.get("allocation"), None
        if allocation is not None:
            try:
                results = msgspec.convert(
                    allocation.get("devices", {}).get("results", ()), tuple[Result, ...]
                )
            except msgspec.ValidationError as error:
                raise InputError(f"status.allocation: {error}") from None
        selector = (allocation or {}).get("nodeSelector")
        return cls(
            metadata.get("namespace", "default"),
            metadata["name"],
            # In a file it may have no UID, and the name of its pod, which then stands for that pod's UID.
            metadata.get("uid") or f"resourceclaim.{metadata['name']}",
            metadata.get("resourceVersion", ""),
            tuple(metadata.get("finalizers") or ()),
            bool(metadata.get("deletionTimestamp")),
            _text((manifest.get("spec") or {}).get("devices") or {}),
            results,
            _text(selector) if selector else "",
            tuple(user["uid"] for user in status.get("reservedFor") or ()),
        )

    @property
    def key(self) -> str:
        """The key of its own Allocation, which it has while no one pod's holds its devices."""
        return claim_key(self.namespace, self.uid)

    @property
    def reference(self) -> Json:
        about = {"namespace": self.namespace, "name": self.name, "uid": self.uid}
        return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"} | about


def _text(part: Json) -> str:
    return _shared(msgspec.json.encode(part, order="sorted").decode())


@lru_cache(maxsize=1024)
def _shared(text: str) -> str:
    return text


class Holder(NamedTuple):
    """The Allocation of the pod that a claim was allocated for, and its entry for that claim."""

    allocation: Claim
    held: HeldClaim


class ResourceClaims:
    """`by_name` goes by namespace/name, and all else by `ResourceClaim.key`."""

    def __init__(self, mirror: "Mirror") -> None:
        self._mirror = mirror
        # Whether the cluster has resource.k8s.io/v1. Without it, pods' claims are none of our business.
        self.served = False
        # While they are, claims that are gone still stand beside those that took their devices.
        self.are_being_listed: Callable[[], bool] = lambda: False
        self.by_name: dict[str, ResourceClaim] = {}
        self.by_key: dict[str, ResourceClaim] = {}
        # What each claim holds that no Allocation has.
        self.unrecorded: dict[str, Holding] = {}
        # Told the key of each claim that changed, or whose devices or Allocations did.
        self.watchers: list[Callable[[str], None]] = []
        self._templates: dict[str, str] = {}
        # By a claim and then an Allocation. That of a pod that has ended may outlast its use of the claim.
        self._holders: dict[str, dict[str, Holder]] = {}
        self._in_pool = KeyIndex()
        # The keys of the waiting pods, by the names of their claims and of their templates.
        self._waiting_for, self._waiting_for_template = KeyIndex(), KeyIndex()

    def set_claim(self, name: str, manifest: Json | None) -> list[str]:
        """Return the keys of the pods that wait for it. Raises InputError."""
        claim = ResourceClaim.read(manifest) if manifest else None
        former = self.by_name.pop(name, None)
        if former:
            del self.by_key[former.key]
            for pool in pools_of(former):
                self._in_pool.discard(pool, former.key)
        if claim:
            self.by_name[name] = self.by_key[claim.key] = claim
            for pool in pools_of(claim):
                self._in_pool.add(pool, claim.key)
        for key in {version.key for version in (former, claim) if version}:
            self._count(key)
        return list(self._waiting_for[name])

    def set_template(self, name: str, manifest: Json | None) -> list[str]:
        """Return the keys of the pods that wait for a claim from it."""
        self._templates.pop(name, None)
        if manifest:
            self._templates[name] = _text(
                ((manifest.get("spec") or {}).get("spec") or {}).get("devices") or {}
            )
        return list(self._waiting_for_template[name])

    def replace_pod(self, key: str, former: LivePod | None, pod: LivePod | None) -> None:
        for index, name in self._awaited_by(former):
            index.discard(name, key)
        for index, name in self._awaited_by(pod):
            index.add(name, key)

    def _awaited_by(self, pod: LivePod | None) -> Iterator[tuple[KeyIndex, str]]:
        if pod and not pod.node:
            for _, claim, template in pod.claims:
                if claim:
                    yield self._waiting_for, claim_key(pod.namespace, claim)
                if template:
                    yield self._waiting_for_template, claim_key(pod.namespace, template)

    def replace_allocation(self, key: str, former: Claim | None, claim: Claim | None) -> list[str]:
        """Take note of a change of an Allocation. Return the keys of the pods that wait for its claims."""
        touched = {key} & self.by_key.keys()
        for held in former.holding.resource_claims if former else ():
            own = claim_key(namespace_of(key), held.uid)
            if self._holders.get(own, {}).pop(key, None):
                touched.add(own)
                if not self._holders[own]:
                    del self._holders[own]
        for held in claim.holding.resource_claims if claim else ():
            own = claim_key(namespace_of(key), held.uid)
            if claim and held.devices:
                self._holders.setdefault(own, {})[key] = Holder(claim, held)
                touched.add(own)
        for own in touched:
            self._count(own)
        return [pod for own in touched & self.by_key.keys() for pod in self.waiting_for(self.by_key[own])]

    def waiting_for(self, claim: ResourceClaim) -> list[str]:
        return list(self._waiting_for[claim_key(claim.namespace, claim.name)])

    def of(self, pod: LivePod) -> Iterator[tuple[ClaimReference, ResourceClaim | None]]:
        for reference in pod.claims if self.served else ():
            yield reference, self.by_name.get(claim_key(pod.namespace, reference.claim))

    def holder_of(self, claim: ResourceClaim) -> Holder | None:
        """Return the Allocation that has the claim's devices, preferring one of its users'."""
        holders = self._holders.get(claim.key, {}).values()
        return max(holders, key=lambda holder: holder.allocation.pod_uid in claim.users, default=None)

    def sole_holder(self, claim: ResourceClaim) -> Claim | None:
        """Return the Allocation of the pod that the claim was allocated for, unless others use it too."""
        holder = self.holder_of(claim)
        is_sole = holder and all(user == holder.allocation.pod_uid for user in claim.users)
        return holder.allocation if holder and is_sole else None

    def stated(self, pod: LivePod, key: str = "") -> tuple[StatedClaim, ...]:
        """Return what the pod's claims ask for. Those that only `key` holds, by default the pod, are free."""
        return tuple(self._stated(pod, key or pod.key, *pair) for pair in self.of(pod))

    def _stated(
        self, pod: LivePod, key: str, reference: ClaimReference, claim: ResourceClaim | None
    ) -> StatedClaim:
        name, about = reference.name, f"The pod's ResourceClaim {reference.claim}"
        if claim is None:
            # A template says what its claim will ask for, before that is made or seen.
            devices = self._templates.get(claim_key(pod.namespace, reference.template))
            if not reference.claim:
                about = f"The pod's ResourceClaimTemplate {reference.template}"
            return (
                StatedClaim(name, devices)
                if devices
                else StatedClaim(name, problem=f"{about} does not exist")
            )
        if claim.is_being_deleted:
            return StatedClaim(name, problem=f"{about} is being deleted")
        holder = self.sole_holder(claim)
        if claim.results is None or (holder and holder.key == key):
            return StatedClaim(name, claim.devices)
        if len(claim.users) >= _MAX_USERS and name_in(key) not in claim.users:
            return StatedClaim(name, problem=f"{about} is in use by {_MAX_USERS} pods, Kubernetes' limit")
        return StatedClaim(name, node_selector=claim.node_selector)

    def uses_of(self, result: Result) -> Uses | None:
        """Return what one of a claim's devices takes of the ledger, or None if that does not have it."""
        if result.admin_access:
            return {}
        consumed = {name: device_amount(value) for name, value in result.consumed_capacity.items()}
        return self._mirror.devices.uses_of(result.driver, result.pool, result.device, consumed)

    def holding_of(self, claim: ResourceClaim) -> tuple[Holding, bool]:
        """Return what its devices take of the ledger, and whether the ledger has them all."""
        uses, node, is_whole = dict[Cell, Amount](), "", True
        for result in claim.results or ():
            taken = self.uses_of(result)
            is_whole = is_whole and taken is not None
            for cell, amount in (taken or {}).items():
                uses[cell] = uses.get(cell, 0) + amount
                node = node or self._mirror.devices.pools.readings[pool_key(result.driver, result.pool)].node
        return Holding(node or None, dict(sorted(uses.items())), {}), is_whole

    def in_pools_of(self, claim: ResourceClaim) -> list[ResourceClaim]:
        """Return the allocated claims that have a device of one of its pools, itself included."""
        return [
            self.by_key[key]
            for key in sorted({key for pool in pools_of(claim) for key in self._in_pool[pool]})
        ]

    def count_again(self, pools: set[str] | None = None) -> None:
        """Count the claims on these pools again, or on all."""
        for key in {
            key for pool in (self._in_pool.names() if pools is None else pools) for key in self._in_pool[pool]
        }:
            self._count(key)

    def _count(self, key: str) -> None:
        claim, mirror = self.by_key.get(key), self._mirror
        was_counted, left = self.unrecorded.pop(key, None), dict[Cell, Amount]()
        if claim and claim.results:
            holding, holder, own = self.holding_of(claim)[0], self.holder_of(claim), mirror.claims.get(key)
            recorded: list[Uses] = [holder.held.uses if holder else {}, own.holding.uses if own else {}]
            for cell, amount in holding.uses.items():
                if (rest := amount - sum(uses.get(cell, 0) for uses in recorded)) > 0:
                    left[cell] = rest
            if left:
                self.unrecorded[key] = Holding(holding.node, left, {})
        if left or was_counted:
            mirror.hosts.ledger.allocate(guess_key(key), left)
            mirror.hosts.quotas.count(guess_key(key), left)
        for watcher in self.watchers:
            watcher(key)


def pools_of(claim: ResourceClaim) -> set[str]:
    return {pool_key(result.driver, result.pool) for result in claim.results or ()}
