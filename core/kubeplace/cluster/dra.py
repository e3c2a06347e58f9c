"""Follows DRA's objects while the cluster serves them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypedDict

import msgspec
from msgspec import Raw

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client
from kubeplace.cluster.filter_inputs import FilterInputs
from kubeplace.cluster.optional_kinds import OptionalKind, OptionalWatch, Presence
from kubeplace.state.manifests import DRA, dra_setters
from kubeplace.state.mirror import Mirror

GROUP = "resource.k8s.io"
KINDS = {
    # The rules are in whichever version the cluster has them.
    kind: OptionalKind(GROUP, plural, "" if kind == "DeviceTaintRule" else "v1")
    for kind, plural in ({"ResourceSlice": "resourceslices"} | DRA).items()
}


class _Metadata(TypedDict, total=False):
    name: str
    namespace: str
    uid: str
    resourceVersion: str
    creationTimestamp: str | None
    deletionTimestamp: str | None
    finalizers: list[str]


class _Brief(TypedDict, total=False):
    metadata: _Metadata
    spec: Any
    status: Any


_decode: Callable[[Raw], Any] = msgspec.json.Decoder(_Brief).decode


def dra_watches(client: Client, mirror: Mirror, filter_inputs: FilterInputs | None) -> list[OptionalWatch]:
    def sink(kind: str, store: Callable[[str, Json | None], None], key: str, raw: Raw | None) -> None:
        if filter_inputs and kind == "DeviceClass":
            filter_inputs.set_object(kind, key, raw)
        store(key, None if raw is None else _decode(raw))

    def present(presence: Presence) -> None:
        mirror.set_dra(served=presence is not Presence.ABSENT)
        if filter_inputs:
            filter_inputs.objects.set_listed("ResourceClaim", is_listed=presence is Presence.SERVED)

    # Until claims are known to be absent, their pods must wait rather than start without devices.
    present(Presence.SERVED)
    sinks = {kind: partial(sink, kind, store) for kind, store in dra_setters(mirror).items()}
    claims = OptionalWatch(client, KINDS["ResourceClaim"], sinks.pop("ResourceClaim"), present, presumed=True)
    mirror.resource_claims.are_being_listed = claims.is_listing
    return [claims, *(OptionalWatch(client, KINDS[kind], own, lambda _: None) for kind, own in sinks.items())]
