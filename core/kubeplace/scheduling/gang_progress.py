"""How far a gang has come, and what it needs next. This is read from its controller and the ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.workload.gangs import Gang
from kubeplace.workload.owners.kinds import expected_pod
from kubeplace.workload.owners.model import Role
from kubeplace.workload.pods import read_pod


@dataclass(frozen=True)
class GangProgress:
    gang: Gang
    running: list[LivePod]
    waiting: list[LivePod]
    finished: int
    # How many more members must get room at once. The expected ones count.
    need: int = 1
    # The keys of the waiting members that it cannot start without.
    required: frozenset[str] = frozenset()
    # The role and the index of each member that is created only once others run, and needs room held.
    expected: list[tuple[Role, int]] = field(default_factory=list)
    # How many members must still be created before any gets room.
    missing: int = 0
    # How many members to come are not among the expected, because Reservations hold their room.
    reserved: int = 0


def progress_of(
    mirror: Mirror, name: str, gang: Gang, waiting: Sequence[LivePod] = (), succeeded: int = 0
) -> GangProgress:
    """Return the progress of the gang with this key. `succeeded` are its finished pods that were found."""
    members = [mirror.pods[key] for key in mirror.roster.members(name)]
    running = [pod for pod in members if pod.node and not pod.standing.leaving]
    gang, live = as_started(mirror, mirror.roster.with_size(name, gang), running), [*running, *waiting]
    by_role = by_roles(live)
    done = {role.name: role.succeeded + _succeeded_in_jobs(mirror, by_role[role.name]) for role in gang.roles}
    counted = sum(done.values()) if done else _succeeded_in_jobs(mirror, live)
    finished = max(counted, succeeded, gang.stage.succeeded if gang.stage else 0)
    if any(pod.key in mirror.claims and mirror.claims[pod.key].finishing for pod in running):
        finished = max(finished, gang.size - len(running) - len(waiting), 1)
    required, expected, optional, missing = set[str](), list[tuple[Role, int]](), list[tuple[Role, int]](), 0
    for role in gang.roles:
        own = by_role[role.name]
        waits = sorted((pod for pod in own if not pod.node), key=lambda pod: (pod.ordinal or (), pod.name))
        lacking = max(gang.minimum_of(role) - done[role.name] - (len(own) - len(waits)), 0)
        late, absent = _still_to_come(role, own, done[role.name]), max(lacking - len(waits), 0)
        required.update(pod.key for pod in waits[:lacking])
        expected += late[:absent]
        optional += late[absent:]
        missing += max(absent - len(late), 0)
    need = max(gang.size - len(running) - finished, len(required) + len(expected) + missing, 1)
    expected += optional[: max(need - len(waiting) - len(expected) - missing, 0)]
    missing = max(missing, need - len(waiting) - len(expected))
    return GangProgress(gang, running, list(waiting), finished, need, frozenset(required), expected, missing)


def short_groups(mirror: Mirror, pod: LivePod) -> list[GangProgress]:
    """Return the other gangs of the pod's owner that run in part, and have no nomination for the rest."""
    own, found = mirror.roster.gang_of(pod), []
    for name, gang in mirror.roster.gangs_of_owner(pod).items():
        if (own and own.name == gang.name) or mirror.rooms.nominated_for(name):
            continue
        progress = progress_of(mirror, name, gang, waiting_members(mirror, name))
        if progress.running and len(progress.running) + progress.finished < progress.gang.size:
            found.append(progress)
    return found


def examples_of(progress: GangProgress) -> list[tuple[Role, LivePod, int]]:
    """Return each role that has expected members, with a pod like them and their number."""
    if not progress.expected:
        return []
    membership = (*progress.waiting, *progress.running)[0].standing.membership
    assert membership
    counts, found = Counter(role.name for role, _ in progress.expected), []
    for role in progress.gang.roles:
        if counts[role.name]:
            manifest = expected_pod(replace(membership, role=role.name), role, (0, 0), {})
            manifest["metadata"]["name"] = f"{membership.owner}-{role.name}"
            found.append((role, LivePod.of(read_pod(manifest)), counts[role.name]))
    return found


def waiting_members(mirror: Mirror, name: str) -> list[LivePod]:
    """Return the members of the gang with this key that kube-scheduler could bind."""
    pods = (mirror.pods[key] for key in mirror.roster.members(name))
    return [pod for pod in pods if not (pod.node or pod.standing.gated or pod.standing.leaving)]


def as_started(mirror: Mirror, gang: Gang, running: Iterable[LivePod]) -> Gang:
    """Return a recognised gang with the size that it started with, which is 1 if it did not start as a gang.

    So a group that has been scaled up, or that ran before it was recognised, gets more members one by one.
    """
    if not gang.inferred:
        return gang
    claims = (mirror.claims.get(pod.key) for pod in running)
    records = (claim.holding.at_bind for claim in claims if claim and not claim.adopted)
    size = min((max(record.gang_size, 1) if record else 1 for record in records), default=gang.size)
    return replace(gang, size=size) if size < gang.size else gang


def by_roles(pods: Iterable[LivePod]) -> defaultdict[str, list[LivePod]]:
    found = defaultdict[str, list[LivePod]](list)
    for pod in pods:
        found[pod.standing.membership.role if pod.standing.membership else ""].append(pod)
    return found


def _succeeded_in_jobs(mirror: Mirror, pods: Iterable[LivePod]) -> int:
    jobs = {(pod.namespace, pod.standing.job) for pod in pods if pod.standing.job}
    return sum(mirror.roster.succeeded_of_job(*job) for job in jobs)


def _still_to_come(role: Role, present: Sequence[LivePod], finished: int) -> list[tuple[Role, int]]:
    if role.late_from is None or not role.template:
        return []
    taken = {role.index_of(pod.ordinal) for pod in present if pod.ordinal}
    late = [(role, index) for index in range(role.replicas) if role.is_late(index) and index not in taken]
    return late[: max(role.replicas - len(present) - finished, 0)]
