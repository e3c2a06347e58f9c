"""Server groups: the one rule that the filter, the choice of cards and the check of a claim all apply."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kubeplace.placement.keys import name_in
from kubeplace.placement.rejections import Rejection
from kubeplace.policy.hosts import Hosts, Occupant, ServerGroup, Stage
from kubeplace.policy.interfaces import FilterContext, Mask, Subject, Values, Weigher

HOST, CARD = "host", "card"


@dataclass(frozen=True, slots=True)
class GroupRule(Rejection):
    name: str
    group: ServerGroup

    def __str__(self) -> str:
        group = self.group
        if group.together:
            return f"ServerGroup {self.name} (affinity) has its members on another {group.domain}"
        return (
            f"ServerGroup {self.name} (anti-affinity) is at its limit of {group.most} on that {group.domain}"
        )


@dataclass(frozen=True, slots=True)
class NoDomain(Rejection):
    name: str
    label: str

    def __str__(self) -> str:
        return f"Host lacks the label {self.label}, which ServerGroup {self.name} goes by"


class Spread:
    """Where a group's members are."""

    def __init__(self, hosts: Hosts, key: str, members: Iterable[Occupant]) -> None:
        self._hosts, self.group, self.members = hosts, hosts.groups[key], list(members)
        self.name = name_in(key)
        self.counts = Counter(domain for member in self.members for domain in self.domains(member))
        bound = {domain for m in self.members if m.stage >= Stage.STARTING for domain in self.domains(m)}
        # A claim may yet be withdrawn, so without a bound member a domain must have all the others.
        claimed = [set(domains) for domains in map(self.domains, self.members) if domains]
        self.homes = bound or (set.intersection(*claimed) if claimed else None)

    @classmethod
    def of(cls, hosts: Hosts, pod: Subject) -> "Spread | None":
        if pod.group not in hosts.groups:
            return None
        return cls(hosts, pod.group, hosts.members.get(pod.group, {}).values())

    def domains(self, member: Occupant) -> Sequence[str]:
        if self.group.domain == CARD:
            return member.cards
        if self.group.domain == HOST:
            return [member.node]
        value = self._hosts.label(member.node, self.group.domain)
        return [] if value is None else [value]

    def admits(self, domain: str) -> bool:
        if self.group.together:
            return self.homes is None or domain in self.homes
        return self.counts[domain] < self.group.most

    @property
    def rejection(self) -> Rejection:
        return GroupRule(self.name, self.group, curable=not self.group.together)

    def on_rows(self, look: FilterContext, domains: Iterable[str]) -> Values:
        """Return for each host how many of these domains it is in, or has as cards."""
        hosts, wanted = look.hosts, Counter(domains)
        if self.group.domain not in (HOST, CARD):
            values, numbers = hosts.domains(self.group.domain)
            _, first, where = np.unique(numbers[look.rows], return_index=True, return_inverse=True)
            return np.array([wanted[value] for value in values[look.rows[first]]], np.float64)[where]
        node_of = {card: member.node for member in self.members for card in member.cards}
        nodes = [node_of[name] if self.group.domain == CARD else name for name in wanted]
        index = hosts.ledger.index
        counts = np.bincount(index.rows(nodes), list(wanted.values()), len(index.slot_of_row))
        return counts[look.rows].astype(np.float64)


def group_conflict(hosts: Hosts, key: str, claimant: Occupant) -> Rejection | None:
    """Return the rejection if this claim breaks its hard group's rule, given all earlier claims.

    Holds are one process's own, so they do not count.
    """
    if claimant.group not in hosts.groups or not hosts.groups[claimant.group].hard:
        return None
    members = hosts.members.get(claimant.group, {})
    others = (member for other, member in members.items() if other != key and member.stage > Stage.HELD)
    spread = Spread(hosts, claimant.group, others)
    return None if all(map(spread.admits, spread.domains(claimant))) else spread.rejection


class ServerGroups:
    """Applies hard groups over hosts and labels. The `Placer` applies those over cards, in the search."""

    def refuse(self, look: FilterContext) -> Iterator[tuple[Rejection, Mask]]:
        spread = Spread.of(look.hosts, look.pod)
        if spread is None or not spread.group.hard or spread.group.domain == CARD:
            return
        if spread.group.domain != HOST:
            unlabelled = look.hosts.domains(spread.group.domain)[1][look.rows] == 0
            yield NoDomain(spread.name, spread.group.domain), unlabelled
        if not spread.group.together:
            full = (domain for domain in spread.counts if not spread.admits(domain))
            yield spread.rejection, spread.on_rows(look, full) > 0
        elif spread.homes is not None:
            yield spread.rejection, spread.on_rows(look, spread.homes) == 0


class SoftGroup(Weigher):
    """Weighs the group's members in the host's domain, negated for anti-affinity."""

    def __init__(self, *, together: bool) -> None:
        self._together = together

    def weigh_hosts(self, look: FilterContext) -> Values | None:
        group = look.hosts.groups.get(look.pod.group)
        if not group or group.hard or group.together != self._together:
            return None
        spread = Spread(look.hosts, look.pod.group, look.hosts.members.get(look.pod.group, {}).values())
        return spread.on_rows(look, spread.counts.elements()) * (1 if self._together else -1)
