"""Evicts those that have borrowed a room, a Reservation's or the queue's, when its own pod is due."""

import math

from kubeplace.cluster.client import ClusterError
from kubeplace.operator.evictor import Evictor
from kubeplace.operator.lookups import Lookups
from kubeplace.operator.preemption.changes import Alarm
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import ANOTHER_TENANT, claim_key, shown_to
from kubeplace.scheduling.backfill import in_the_way, to_turn_out
from kubeplace.scheduling.borrowers import borrowers_to_evict, owners_waiting
from kubeplace.state.claims import Room
from kubeplace.state.mirror import Mirror

_RETRY_SECONDS = 5.0


async def evict_borrowers(mirror: Mirror, lookups: Lookups, evictor: Evictor, look: Alarm) -> None:
    """Set `look` for another try after a failure whose end no watch would tell of."""
    members = []
    for pod in owners_waiting(mirror):
        # A pod that cannot be fetched or checked evicts nobody, and stops no other.
        try:
            member, known = await lookups.applicant(pod)
        except InputError:
            continue
        except ClusterError:
            look.set_in(_RETRY_SECONDS)
            continue
        if known:
            members.append(member)
    if not members:
        return
    filters = await lookups.rules(members)
    manifests = {member.pod.key: member.manifest for member in members}
    for pod, room, borrowers in list(borrowers_to_evict(mirror, filters, manifests)):
        whom = claim_key(pod.namespace, pod.name)
        own = f"Preempted for {whom}: Reservation {room.consumer} is needed"
        other = f"Preempted for {ANOTHER_TENANT}: its Reservation is needed"
        victims = {one.key: (one, own if one.namespace == pod.namespace else other) for one in borrowers}
        refusal = await evictor.evict(victims, for_whom=whom)
        if refusal and lookups.watched_budgets().allow(one.key for one in borrowers):
            look.set_in(_RETRY_SECONDS)


async def turn_out_backfillers(mirror: Mirror, rooms: list[Room], evictor: Evictor, look: Alarm) -> None:
    """Evict those that must leave one workload's held rooms now, and set `look` to when others must."""
    look.set_by_the_wall(rooms[0].held_for.starts_by or math.inf)
    for claim in in_the_way(mirror, rooms):
        look.set_by_the_wall(mirror.stay_of(claim).leaves_by or math.inf)
    for pod in to_turn_out(mirror, rooms):
        shown = shown_to(pod.namespace, rooms[0].owner)
        message = f"Preempted for {shown}: it was let into room that is held for that, which is now due"
        if await evictor.evict({pod.key: (pod, message)}, for_whom=rooms[0].owner):
            # The hold stays, and moves if other room will be free sooner than this pod's.
            mirror.note_refused_eviction(pod.key)
            look.set_in(0)
