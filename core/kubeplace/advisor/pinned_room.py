"""Which PodDisruptionBudgets keep a waiting pod from preempting, sought as the operator seeks its victims."""

from dataclasses import replace
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from kubeplace.advisor.gang_room import gang_key
from kubeplace.advisor.held_room import request_of
from kubeplace.advisor.slips import is_ours
from kubeplace.advisor.wording import some
from kubeplace.api.names import Json
from kubeplace.cluster.clock import stamp
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.disruption_budgets import Budgets
from kubeplace.scheduling.eviction_rules import might_evict, notice_to
from kubeplace.scheduling.gang_progress import waiting_members
from kubeplace.scheduling.gangs import Grant, Means, WorkloadPlacer
from kubeplace.scheduling.queue import workloads_of
from kubeplace.scheduling.snapshot import Snapshot, key_of
from kubeplace.state.claims import RoomKind
from kubeplace.state.pods import LivePod

_MAX_NAMED = 3
# All members of a gang have the same answer, so it is sought once for each snapshot and viewer.
_ANSWERS = WeakKeyDictionary[Snapshot, dict[tuple[str, str], list[str]]]()


def pinned_room(world: Snapshot, pod: Json) -> list[str]:
    """Return sentences about the budgets without which the pod would preempt, or none if there are none."""
    live = world.mirror.pods.get(key_of(pod))
    if not (live and world.budgets.of_pod and is_ours(world, pod) and might_evict(world.mirror, live)):
        return []
    answers = _ANSWERS.setdefault(world, {})
    question = world.viewer, gang_key(world.mirror, live) or live.key
    if question not in answers:
        try:
            answers[question] = _sentences(world, live)
        except InputError:
            answers[question] = []
    return answers[question]


def _sentences(world: Snapshot, pod: LivePod) -> list[str]:
    mirror, budgets = world.mirror, world.budgets
    gang = gang_key(mirror, pod)
    workloads = workloads_of(mirror, waiting_members(mirror, gang) if gang else [pod])
    members, need = request_of(world, workloads[0]) if workloads else ([], 0)
    if not members or any(room.kind is RoomKind.PREEMPTION for room in mirror.rooms.held_for(pod)):
        return []

    def search(within: Budgets) -> Grant | None:
        return WorkloadPlacer(mirror, world.names, world.rules, within).grant(members, need, Means.EVICT)

    unhindered = search(Budgets())
    if unhindered is None or budgets.allow(unhindered.evicted) or search(budgets):
        return []
    warned = search(replace(budgets, overrides=lambda key: bool(notice_to(mirror, key))))
    victims = (warned or unhindered).evicted
    found, refusing = [], set(budgets.refusing(victims))
    seen = set(filter(world.sees, refusing))
    for name in sorted(seen)[:_MAX_NAMED]:
        protected = [key for key in victims if name in budgets.of_pod.get(key, ())]
        pods = some(world.shown_pods(protected), _MAX_NAMED)
        allowed = budgets.allowed[name]
        why = f"allows {allowed} disruption{'s' * (allowed != 1)}"
        if allowed >= len(protected):
            why = "overlaps with another, and the API server evicts no pod that has two"
        found.append(f"It would preempt {pods}, but PodDisruptionBudget {name} {why}")
    hidden = refusing - seen
    if hidden:
        protected = [key for key in victims if not hidden.isdisjoint(budgets.of_pod.get(key, ()))]
        pods = some(world.shown_pods(protected))
        found.append(f"It would preempt {pods}, but a PodDisruptionBudget does not allow that")
    notices = filter(None, (notice_to(mirror, key) for key in (warned.despite_budgets if warned else ())))
    due = max((notice.due for notice in notices), default=None)
    if due is not None:
        found.append(f"Its guarantee comes back all the same at {stamp(datetime.fromtimestamp(due, UTC))}")
    return found
