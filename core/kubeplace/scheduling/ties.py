"""Turns what a gang asks of the topology into ties: sets of members that must share a domain."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from kubeplace.policy.server_groups import HOST
from kubeplace.scheduling.members import Member
from kubeplace.scheduling.node_filters import required_terms
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod
from kubeplace.workload.gangs import Gang
from kubeplace.workload.topology import Topology

GANG, POD_SET, SEGMENT = range(3)


class Tie(NamedTuple):
    """The members with an equal tie share one domain of its `level`. A wider scope sorts first."""

    scope: int
    preferred: bool
    # Which pod set or segment it is.
    part: str
    level: str


@dataclass(frozen=True)
class Arrangement:
    """One way in which a gang may lie in the topology."""

    # By a member's key, the widest first.
    ties: Mapping[str, tuple[Tie, ...]] = field(default_factory=dict)
    # The domain of each tie that has running members already.
    homes: Mapping[Tie, str] = field(default_factory=dict)
    # The levels, widest first, of which the gang takes as few domains as it can; and where it runs already.
    preferred: tuple[str, ...] = ()
    running_on: tuple[str, ...] = ()


def arrangements_for(mirror: Mirror, members: Sequence[Member], domain: str = "") -> list[Arrangement]:
    """Return the arrangements to try, the most preferred first. The last has only what is required.

    Pods that are not all of one gang have no ties, except that all share a domain of the level `domain`.
    """
    is_one_gang = len({_gang_key(mirror, member.pod) for member in members}) == 1
    pods = {member.pod.key: member.pod for member in members}
    others = mirror.roster.gang_members(members[0].pod) - pods.keys() if is_one_gang else set()
    running = [pod for pod in map(mirror.pods.__getitem__, sorted(others)) if pod.node]
    pods |= {pod.key: pod for pod in running if not pod.standing.leaving}
    near = {member.pod.key: _affinity_level(member) for member in members if len(members) > 1}
    wishes = _Wishes(mirror, pods, domain, near, of_gang=is_one_gang)
    found: list[Arrangement] = []
    for arrangement in wishes.arrangements():
        if not found or arrangement.ties != found[-1].ties:
            found.append(arrangement)
    return found


def _gang_key(mirror: Mirror, pod: LivePod) -> tuple[str, str]:
    gang = mirror.roster.gang_of(pod)
    return pod.namespace, gang.name if gang else ""


def domain_of(mirror: Mirror, node: str, level: str) -> str | None:
    return node if level == HOST else mirror.hosts.label(node, level)


def _affinity_level(member: Member) -> str:
    """Return the level of its pod affinity. That usually selects its own gang, so it is tried as a tie."""
    terms = required_terms(member.manifest, "podAffinity")
    return str(terms[0].get("topologyKey", "")) if terms and isinstance(terms[0], dict) else ""


class _Wishes:
    """What the waiting and the running members ask for. One member's wish for the gang counts for all."""

    def __init__(
        self,
        mirror: Mirror,
        pods: Mapping[str, LivePod],
        domain: str,
        near: Mapping[str, str],
        *,
        of_gang: bool,
    ) -> None:
        self._mirror, self._pods, self._near = mirror, pods, near
        self._gangs = {
            key: (mirror.roster.gang_of(pod) if of_gang else None) or Gang("") for key, pod in pods.items()
        }
        distinct = dict.fromkeys(gang.topology for gang in self._gangs.values())
        self._shared = reduce(Topology.over, distinct, Topology(domain))
        # A launcher with no cards need not be near the others.
        self._with_cards = {key for key, pod in pods.items() if pod.has_cards} or set(pods)
        self._segments = self._number_segments()

    def arrangements(self) -> Iterator[Arrangement]:
        levels = self._shared.preferred
        for level in (*levels, ""):
            yield self._arrangement(level, with_parts=True)
            yield self._arrangement(level, with_parts=False)

    def _arrangement(self, preferred: str, *, with_parts: bool) -> Arrangement:
        ties = {
            key: tuple(sorted(self._ties_of(key, preferred, with_parts=with_parts))) for key in self._pods
        }
        running = [pod for pod in self._pods.values() if pod.node]
        homes = defaultdict[Tie, Counter[str]](Counter)
        for pod in running:
            for tie in ties[pod.key]:
                home = domain_of(self._mirror, pod.node, tie.level)
                if home is not None:
                    homes[tie][home] += 1
        shared = self._shared
        return Arrangement(
            ties,
            {tie: counts.most_common(1)[0][0] for tie, counts in homes.items()},
            tuple(reversed(shared.preferred)) or tuple(filter(None, [shared.set_preferred])),
            tuple(pod.node for pod in running if pod.key in self._with_cards),
        )

    def _ties_of(self, key: str, preferred: str, *, with_parts: bool) -> list[Tie]:
        gang, segment = self._gangs[key], self._segments.get(key, "")
        own = gang.topology
        pod_set = own.set_name or (gang.role.pod_set if gang.role else "")
        ties = [
            Tie(GANG, False, "", self._shared.required),
            Tie(GANG, True, "", preferred if key in self._with_cards else ""),
            Tie(POD_SET, False, pod_set, own.set_required),
            Tie(SEGMENT, False, segment, own.segment_required),
        ]
        if with_parts:
            ties += [
                Tie(POD_SET, True, pod_set, own.set_preferred or self._near.get(key, "")),
                Tie(SEGMENT, True, segment, own.segment_preferred),
            ]
        return [tie for tie in ties if tie.level]

    def _number_segments(self) -> dict[str, str]:
        """Return the name of each member's segment, if it is in one."""
        segments, unnumbered = {}, defaultdict[tuple[str, str, int], list[LivePod]](list)
        for key, pod in self._pods.items():
            gang = self._gangs[key]
            role, level = gang.role, gang.topology.segment_required or gang.topology.segment_preferred
            size = gang.topology.segment_size or (role.per_job if role else 0)
            pod_set = role.pod_set if role else pod.standing.job
            if not (level and size):
                continue
            if pod.ordinal is None:
                unnumbered[pod_set, level, size].append(pod)
            else:
                rank = role.first_rank + role.index_of(pod.ordinal) if role else pod.ordinal[1]
                segments[key] = f"{pod_set} {rank // size:04}"
        for (pod_set, level, size), pods in unnumbered.items():
            for number, segment in enumerate(self._fill_segments(pods, level, size)):
                segments |= {pod.key: f"{pod_set} unnumbered {number:04}" for pod in segment}
        return segments

    def _fill_segments(self, pods: list[LivePod], level: str, size: int) -> list[list[LivePod]]:
        """Divide pods that have no ranks. Those that wait first fill the gaps among those that run."""
        by_domain = defaultdict[str | None, list[LivePod]](list)
        for pod in pods:
            if pod.node:
                by_domain[domain_of(self._mirror, pod.node, level)].append(pod)
        segments = [own[at : at + size] for own in by_domain.values() for at in range(0, len(own), size)]
        waiting = sorted((pod for pod in pods if not pod.node), key=lambda pod: pod.name)
        for segment in segments:
            gap = size - len(segment)
            segment += waiting[:gap]
            del waiting[:gap]
        return segments + [waiting[at : at + size] for at in range(0, len(waiting), size)]
