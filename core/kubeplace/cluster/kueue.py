"""Follows Kueue's Workloads while Kueue is installed."""

import msgspec
from msgspec import Raw

from kubeplace.api.names import KUEUE, Json
from kubeplace.cluster.client import Client
from kubeplace.cluster.optional_kinds import OptionalKind, OptionalWatch, Presence
from kubeplace.state.mirror import Mirror

WORKLOADS = OptionalKind(KUEUE, "workloads")

_decode = msgspec.json.Decoder(Json).decode


def kueue_watch(client: Client, mirror: Mirror) -> OptionalWatch:
    def sink(key: str, raw: Raw | None) -> None:
        mirror.set_workload(key, None if raw is None else _decode(raw))

    def present(presence: Presence) -> None:
        mirror.set_kueue(installed=presence is not Presence.ABSENT)

    # Its list may take any time, or the pods that Kueue has admitted would seem for a moment not to be.
    watch = OptionalWatch(client, WORKLOADS, sink, present)
    mirror.awaits_admissions = watch.awaits_first_list
    return watch
