"""The kinds of consumer, and the one way in which an Allocation is written for any of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kubeplace.api import names
from kubeplace.api.names import Json, derived
from kubeplace.api.reservations import ReservationSpec, room_name
from kubeplace.api.resources import RESERVED, SPOT
from kubeplace.placement.keys import claim_key
from kubeplace.state.claims import AtBind, Holding
from kubeplace.state.pods import LivePod


@dataclass(frozen=True)
class Consumer:
    """Whom an Allocation is for, and all that it stores besides the holding."""

    namespace: str
    allocation_name: str
    # The Allocation's `spec.consumer`.
    reference: Json
    # The garbage collector deletes the Allocation when these have gone.
    owners: Sequence[Json]
    spec: Json = field(default_factory=dict)
    # The labels that are set to "true".
    flags: Sequence[str] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def pod(
        cls, pod: LivePod, at_bind: AtBind | None = None, flags: Iterable[str] = (), verdict: str = ""
    ) -> "Consumer":
        reference = {"kind": "Pod", "name": pod.name, "uid": pod.uid}
        spec: Json = {"atBind": (at_bind or AtBind.of(pod)).spec()}
        if pod.needs.hints.bid is not None:
            spec["supply"] = SPOT
        if pod.needs.hints.group:
            spec["serverGroup"] = pod.needs.hints.group
        owners = [{"apiVersion": "v1", **reference}]
        return cls(pod.namespace, pod.uid, reference, owners, spec, tuple(flags), {names.VERDICT: verdict})

    @classmethod
    def reservation(cls, metadata: Json, spec: ReservationSpec, slot: int) -> "Consumer":
        reference = {"kind": "Reservation", "name": metadata["name"], "uid": metadata["uid"]}
        owners = [{"apiVersion": names.API_VERSION, **reference}]
        terms = {"supply": RESERVED, "heldFor": spec.held_for()}
        return cls(metadata["namespace"], room_name(metadata["uid"], slot), reference, owners, terms)

    @classmethod
    def nomination(cls, name: str, uid: str, pods: Sequence[LivePod], held_for: Json) -> "Consumer":
        """The room is named by the `uid` of its first nominee, and lasts while any of the `pods` does."""
        owners = [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid} for pod in pods]
        reference = {"kind": "Nomination", "name": name}
        return cls(pods[0].namespace, f"nomination-{uid}", reference, owners, {"heldFor": held_for})

    @classmethod
    def resource_claim(cls, namespace: str, name: str, uid: str) -> "Consumer":
        owners = [{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "name": name, "uid": uid}]
        return cls(namespace, uid, {"kind": "External", "name": name, "uid": uid}, owners)

    @property
    def key(self) -> str:
        return claim_key(self.namespace, self.allocation_name)

    def allocation(self, holding: Holding) -> Json:
        """Return the manifest of the Allocation by which it holds this."""
        labels = dict.fromkeys(self.flags, "true")
        if holding.node:
            labels[names.NODE] = derived(holding.node, names.MAX_LABEL)
        annotations = {names.CARDS: holding.describe_cards(), **self.annotations}
        metadata = {
            "name": self.allocation_name,
            "namespace": self.namespace,
            "labels": labels,
            "annotations": {key: text for key, text in annotations.items() if text},
            "ownerReferences": list(self.owners),
        }
        # Only a pod runs in what it holds. The other claims may go with their owners at any time.
        if self.reference["kind"] == "Pod":
            metadata["finalizers"] = [names.FINALIZER]
        held = {key: value for key, value in holding.spec().items() if value is not None}
        spec = {"consumer": self.reference, **held, **self.spec}
        return {"apiVersion": names.API_VERSION, "kind": "Allocation", "metadata": metadata, "spec": spec}
