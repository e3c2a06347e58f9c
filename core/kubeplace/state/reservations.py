"""The Allocations that hold a Reservation's room."""

from kubeplace.api import names
from kubeplace.api.names import Json, derived
from kubeplace.api.reservations import Place, ReservationSpec, room_name
from kubeplace.api.resources import RESERVED, amounts_of
from kubeplace.state.claims import Holding


def holding_of(place: Place) -> Holding:
    """Return the room that a Reservation's `place` names."""
    return Holding(place.node_name, amounts_of(place.resources), {})


def room_manifest(metadata: Json, spec: ReservationSpec, slot: int, holding: Holding) -> Json:
    """Without a finalizer: nothing runs in a room, so it may go with its Reservation at any time."""
    consumer = {"kind": "Reservation", "name": metadata["name"], "uid": metadata["uid"]}
    return {
        "apiVersion": names.API_VERSION,
        "kind": "Allocation",
        "metadata": {
            "name": room_name(metadata["uid"], slot),
            "namespace": metadata["namespace"],
            "labels": {names.NODE: derived(holding.node or "", names.MAX_LABEL)},
            "annotations": {names.CARDS: holding.describe_cards()},
            "ownerReferences": [{"apiVersion": names.API_VERSION, **consumer}],
        },
        "spec": {"consumer": consumer, **holding.spec(), "supply": RESERVED, "heldFor": spec.held_for()},
    }
