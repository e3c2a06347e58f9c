"""Spot pods leave a Reservation's room when its own pod has come, and has no other room."""

from collections.abc import Iterator
from contextlib import suppress

from kubeplace.placement.errors import InputError
from kubeplace.scheduling.cycle import gate
from kubeplace.scheduling.minimiser import minimal_victims
from kubeplace.scheduling.rooms import case_without_metrics, fit_in
from kubeplace.state.claims import Claim
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod


def borrowers_to_evict(mirror: Mirror) -> Iterator[tuple[LivePod, Claim, list[LivePod]]]:
    """Yield each waiting pod with its room, and the spot pods that must be evicted from that room."""
    if not any(map(mirror.rooms.lodgers, mirror.rooms.unused())):
        return
    spoken_for = set[str]()
    for pod in [mirror.pods[key] for key in mirror.roster.unbound]:
        if not pod.refused or gate(mirror, pod):
            continue
        with suppress(InputError):
            rooms = [room for room in mirror.rooms.held_for(pod) if room.key not in spoken_for]
            options = [(_in_the_way(mirror, room, pod), room) for room in rooms]
            possible = [(keys, room) for keys, room in options if keys is not None]
            if possible:
                keys, room = min(possible, key=lambda option: len(option[0]))
                spoken_for.add(room.key)
                if keys:
                    yield pod, room, [mirror.pods[key] for key in keys]


def _in_the_way(mirror: Mirror, room: Claim, pod: LivePod) -> list[str] | None:
    """Return the spot pods to evict so that `pod` fits its reserved room, or None if it cannot fit.

    Pods that are terminating count as gone.
    """
    case = case_without_metrics(mirror, pod)
    borrowers = {claim.key for claim in mirror.rooms.lodgers(room)}
    running = sorted((borrowers & mirror.pods.keys()) - mirror.roster.leaving)
    with mirror.what_if() as trial:
        trial.remove(*borrowers)
        return minimal_victims(
            trial, [[key] for key in running], lambda _: fit_in(mirror, room, pod.key, case)
        )
