"""The fewest pods whose leaving lets one pod fit: to evict them, or to wait for their end."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from kubeplace.placement.amounts import Exact
from kubeplace.placement.candidates import useful_lenders
from kubeplace.placement.measure import cards_held
from kubeplace.placement.plan import Candidate
from kubeplace.placement.trees import Layout
from kubeplace.policy.quotas import Charge, Item
from kubeplace.scheduling.eviction_rules import gang_at_bind, grounds, right_to_evict
from kubeplace.scheduling.victims import Victims, Wanted
from kubeplace.state.catalogue import Case
from kubeplace.state.claims import Holding
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod

# Nodes whose sets of victims are listed, and nodes on which pods are taken away and given back one by one.
_MAX_NODES, _MAX_PRUNED_NODES = 200, 16
_MAX_ELSEWHERE = 256


@dataclass(frozen=True)
class Budgets:
    """PodDisruptionBudgets: those of each pod, by key, and how many disruptions each allows."""

    of_pod: Mapping[str, Sequence[str]] = field(default_factory=dict)
    allowed: Mapping[str, int] = field(default_factory=dict)

    def allow(self, keys: Iterable[str]) -> bool:
        own = [self.of_pod.get(key, ()) for key in keys]
        wanted = Counter(name for names in own for name in names)
        return all(len(names) < 2 for names in own) and all(
            n <= self.allowed[name] for name, n in wanted.items()
        )


class Eviction(NamedTuple):
    cost: tuple[float, ...]
    holding: Holding
    # By key, the ground for each; empty texts where they are only waited for.
    victims: dict[str, str]


@contextmanager
def without(mirror: Mirror, keys: Iterable[str]) -> Iterator[None]:
    with ExitStack() as stack:
        for key in keys:
            stack.enter_context(mirror.without(key))
        yield


def fit_on(mirror: Mirror, case: Case, node: str) -> Holding | None:
    if case.placer.decide(case.shape, mirror.ledger.index.rows([node]), case.pod).best is None:
        return None
    found = case.placer.choose(case.shape, node, case.pod)
    return Holding.of(case.needs.containers, node, found) if isinstance(found, Candidate) else None


class Preemption:
    """Keys that are `gone` count as having left, and the `evicted` among them against the budgets.

    The room of a `barred` one is promised to another. `copies` pods like this one come together. A `patient`
    search evicts nobody.
    """

    def __init__(
        self,
        mirror: Mirror,
        pod: LivePod,
        case: Case,
        *,
        budgets: Budgets,
        gone: Collection[str],
        evicted: Collection[str],
        barred: Collection[str],
        patient: bool,
        copies: int = 1,
    ) -> None:
        self._mirror, self._pod, self._case, self._budgets, self._patient = (
            mirror,
            pod,
            case,
            budgets,
            patient,
        )
        self._gone, self._evicted, self._barred, self._copies = gone, evicted, barred, copies
        self._vacant: dict[Layout, tuple[Wanted | None, frozenset[Item]]] = {}

    def cheapest(self, nodes: Sequence[str]) -> Eviction | None:
        mirror, best, bounds, unsolved = self._mirror, None, [], []
        elsewhere = self._elsewhere()
        for node in nodes:
            wanted, entitlement = self._on_vacant(node)
            keys = [key for key in sorted(mirror.keys_on(node)) if self._may_go(key, entitlement)]
            if elsewhere:
                unsolved.append((len(keys), node, keys, entitlement))
            elif keys and wanted and (tree := mirror.ledger.tree_of_node(node)):
                victims = Victims(mirror.ledger, tree, wanted, {k: mirror.ledger.uses_of(k) for k in keys})
                if victims.possible:
                    least = min(self._cost([key])[1:] for key in keys)
                    bounds.append((victims.fewest(), least, node, victims, keys, entitlement))
        for fewest, _, node, victims, keys, entitlement in sorted(bounds)[:_MAX_NODES]:
            if best and fewest > best.cost[0]:
                break
            for cost, chosen in sorted(
                (self._cost(whole := self._whole(one, entitlement)), whole) for one in victims.sets()
            ):
                if best and cost >= best.cost:
                    break
                best = self._tried(node, chosen, entitlement) or best
            unsolved.append((len(keys), node, keys, entitlement))
        # What the sets know nothing of: a pool, a group, a quota, or a limit on a host's pods.
        for _, node, keys, entitlement in [] if best else sorted(unsolved)[:_MAX_PRUNED_NODES]:
            others = [key for key in elsewhere if key not in keys and self._may_go(key, entitlement)]
            found = self._pruned(node, [*keys, *others[:_MAX_ELSEWHERE]], entitlement)
            best = found if found and (best is None or found.cost < best.cost) else best
        return best

    def _elsewhere(self) -> list[str]:
        """The consumers on any node that can be in its way."""
        mirror = self._mirror
        pools = {lender.name for lender in useful_lenders(mirror.ledger, self._case.shape.request)}
        claims = mirror.claims.items() if pools else ()
        return sorted(
            key for key, claim in claims if any(provider in pools for provider, _ in claim.holding.uses)
        )

    def _on_vacant(self, node: str) -> tuple[Wanted | None, frozenset[Item]]:
        tree, quotas, shape = (
            self._mirror.ledger.tree_of_node(node),
            self._mirror.hosts.quotas,
            self._case.shape,
        )
        if tree is None:
            return None, frozenset()
        if tree.state.layout not in self._vacant:
            found, wanted = self._case.placer.on_vacant(shape, tree), None
            # A full pool refuses it even here, and the request itself must then say what it takes.
            asks = (ask for group in shape.request.groups for ask in group.asks)
            charge: Charge = tuple(((ask.resource_class, ""), ask.amount) for ask in asks)
            if isinstance(found, Candidate):
                wanted = Wanted.of(found.uses, tree, linked=bool(shape.request.linked))
                charge = quotas.charge(found.uses)
            total = defaultdict[Item, Exact](int)
            for item, amount in charge:
                total[item] += amount * self._copies
            self._vacant[tree.state.layout] = (
                wanted,
                quotas.entitlement(self._pod.namespace, tuple(total.items())),
            )
        return self._vacant[tree.state.layout]

    def _may_go(self, key: str, entitlement: frozenset[Item]) -> bool:
        pod = self._mirror.pods.get(key)
        if not (pod and pod.node and key in self._mirror.claims) or key in self._gone or key in self._barred:
            return False
        if self._patient:
            return not pod.standing.rooted
        return bool(right_to_evict(self._mirror, self._pod, entitlement, pod)) and self._budgets.allow([key])

    def _unit(self, key: str, entitlement: frozenset[Item]) -> list[str]:
        """Return the pod with the rest of its gang, which would be of no use without it.

        A member that may not be evicted stays, and does not protect the others.
        """
        if self._patient:
            return [key]
        mirror = self._mirror
        return [
            member
            for member in gang_at_bind(mirror, key)
            if member == key
            or (
                member not in self._gone
                and member not in self._barred
                and right_to_evict(mirror, self._pod, entitlement, mirror.pods[member])
            )
        ]

    def _units(self, keys: Iterable[str], entitlement: frozenset[Item]) -> list[list[str]]:
        units, seen = [], set[str]()
        for key in keys:
            if key not in seen:
                units.append(self._unit(key, entitlement))
                seen.update(units[-1])
        return units

    def _whole(self, keys: Iterable[str], entitlement: frozenset[Item]) -> list[str]:
        return sorted(member for unit in self._units(keys, entitlement) for member in unit)

    def _cost(self, keys: Sequence[str]) -> tuple[float, ...]:
        """How many; then spot pods, low priorities, few cards and young pods. Or else the soonest end."""
        pods = [self._mirror.pods[key] for key in keys]
        if self._patient:
            return len(pods), max(
                p.created + p.standing.seconds if p.standing.seconds else math.inf for p in pods
            )
        ledger = self._mirror.ledger
        return (
            len(pods),
            sum(pod.needs.hints.bid is None for pod in pods),
            max(pod.standing.priority for pod in pods),
            float(sum(cards_held(ledger.forest, ledger.uses_of(key)) for key in keys)),
            -min(pod.created for pod in pods),
        )

    def _tried(self, node: str, keys: list[str], entitlement: frozenset[Item]) -> Eviction | None:
        why = dict.fromkeys(keys, "")
        if not self._patient:
            why = grounds(self._mirror, self._pod, entitlement, self._units(keys, entitlement))
            if not (why and self._budgets.allow([*self._evicted, *keys])) or any(
                k in self._barred for k in keys
            ):
                return None
        with without(self._mirror, keys):
            holding = fit_on(self._mirror, self._case, node)
        return Eviction(self._cost(keys), holding, why) if holding else None

    def _pruned(self, node: str, keys: list[str], entitlement: frozenset[Item]) -> Eviction | None:
        """Takes them all away, and gives back each that it can: gangs first, and then the smallest."""
        units = sorted(self._units(keys, entitlement), key=self._dearness)
        away, needed = [ExitStack() for _ in units], list[str]()
        with ExitStack() as everything:
            for unit, stack in zip(units, away, strict=True):
                everything.enter_context(stack).enter_context(without(self._mirror, unit))
            if not fit_on(self._mirror, self._case, node):
                return None
            for unit, stack in zip(units, away, strict=True):
                stack.close()
                if not fit_on(self._mirror, self._case, node):
                    stack.enter_context(without(self._mirror, unit))
                    needed += unit
        return self._tried(node, needed, entitlement) if needed else None

    def _dearness(self, unit: list[str]) -> tuple[int, int, int]:
        size = sum(sum(self._mirror.claims[key].holding.uses.values()) for key in unit)
        return -len(unit), -max(self._mirror.pods[key].standing.priority for key in unit), size
