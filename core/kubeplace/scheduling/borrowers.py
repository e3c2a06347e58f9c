"""Spot pods leave a Reservation's room when its own pod has come, and has no other room."""

from collections.abc import Iterator
from contextlib import suppress

from kubeplace.placement.errors import InputError
from kubeplace.scheduling.preemption import without
from kubeplace.scheduling.rooms import fit_in
from kubeplace.state.claims import Claim
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod


def borrowers_to_evict(mirror: Mirror) -> Iterator[tuple[LivePod, Claim, list[LivePod]]]:
    """Each waiting pod with its room, and the lodgers that must be evicted for it."""
    lodged = {room.key for room in mirror.rooms.unused() if mirror.rooms.lodgers(room)}
    spoken_for = set[str]()
    for pod in [mirror.pods[key] for key in mirror.roster.unbound] if lodged else ():
        rooms = (
            [room for room in mirror.rooms.held_for(pod) if room.key not in spoken_for] if pod.refused else []
        )
        if any(room.held_for and room.held_for.paused for room in rooms):
            continue
        with suppress(InputError):
            options = [(keys, room) for room in rooms if (keys := _in_the_way(mirror, room, pod)) is not None]
            if options:
                keys, room = min(options, key=lambda option: len(option[0]))
                spoken_for.add(room.key)
                if keys:
                    yield pod, room, [mirror.pods[key] for key in keys]


def _in_the_way(mirror: Mirror, room: Claim, pod: LivePod) -> list[str] | None:
    """But for those that are leaving already. None if the pod would not fit this room without them."""
    case = mirror.catalogue.without_metrics(mirror.catalogue.case(pod.namespace, pod.name, pod.needs))
    lodgers = [claim.key for claim in mirror.rooms.lodgers(room)]
    keys = [key for key in lodgers if key in mirror.pods and key not in mirror.roster.leaving]

    def fits_with(staying: set[str]) -> bool:
        with without(mirror, (key for key in lodgers if key not in staying)):
            return bool(fit_in(mirror, room, pod.key, case))

    if not fits_with(staying := set[str]()):
        return None
    for key in keys:
        if fits_with(staying | {key}):
            staying.add(key)
    return [key for key in keys if key not in staying]
