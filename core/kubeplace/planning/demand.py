"""The fewest new nodes for pods that fit no present one: the largest first, on a new node only if need be."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

import numpy as np

from kubeplace.api.names import Json
from kubeplace.api.node_templates import TemplateSpec
from kubeplace.placement.measure import CARD_KINDS
from kubeplace.placement.names import GPU_MEMORY
from kubeplace.policy.quotas import Item, Quotas
from kubeplace.policy.server_groups import HOST
from kubeplace.scheduling.node_filters import labels_of
from kubeplace.scheduling.snapshot import Snapshot, name_of
from kubeplace.workload.needs import needs_of
from kubeplace.workload.pods import read_pod

ONE_HOST = HOST, "kubernetes.io/hostname"


@dataclass(frozen=True)
class Unit:
    """Pods that get room together or not at all."""

    pods: Sequence[Json]
    # The label whose value they must share.
    domain: str = ""
    # Kueue's pods are in no quota.
    queued: bool = False
    # The templates that their volumes or other resources rule out.
    barred: Set[str] = frozenset()
    # The templates whose real nodes stand empty and do not take them.
    in_vain: Set[str] = frozenset()


@dataclass
class Demand:
    """By template: how many nodes, what is wrong with it, and a remark on pods that it does not serve."""

    nodes: Counter[str] = field(default_factory=Counter)
    problems: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, str] = field(default_factory=dict)


def demand(
    templates: Mapping[str, TemplateSpec], steering: Sequence[Json], units: Sequence[Unit], quotas: Quotas
) -> Demand:
    """Templates are tried in the order of their names.

    `steering` has the policies, flavors and the like, and `quotas` what the present cluster holds.
    """
    found, charged = Demand(), dict[str, Counter[Item]]()
    left = sorted(units, key=lambda unit: _size(unit.pods[0]), reverse=True)
    for name, template in sorted(templates.items()):
        count = max(min(template.max_new_nodes, sum(len(unit.pods) for unit in left)), 1)
        world = Snapshot([*steering, *(template.node(f"new-{number}") for number in range(count))])
        if problems := [problem for problem in world.problems if problem.startswith("Node new-")]:
            found.problems[name] = problems[0].partition(": ")[2]
        elif template.max_new_nodes:
            packing = _Packing(name, world, quotas, charged)
            left = [unit for unit in left if not packing.add(unit)]
            found.nodes[name], found.remarks[name] = packing.opened, packing.remark
    return found


def _size(pod: Json) -> tuple[int, int]:
    """Return the cards that it asks for, and then their memory. Without a card, the two do not compare."""
    asks = [ask for group in needs_of(read_pod(pod)).cards.request.groups for ask in group.asks]
    cards = sum(ask.amount for ask in asks if ask.resource_class in CARD_KINDS)
    return cards, sum(ask.amount for ask in asks if ask.resource_class == GPU_MEMORY)


def _without_spread(pod: Json) -> Json:
    """Return the pod without its topology spread, whose skew the new nodes alone say nothing about."""
    return pod | {"spec": pod["spec"] | {"topologySpreadConstraints": []}}


class _Packing:
    def __init__(
        self, template: str, world: Snapshot, quotas: Quotas, charged: dict[str, Counter[Item]]
    ) -> None:
        self._template, self._world, self._quotas, self._charged = template, world, quotas, charged
        self.opened, self.remark = 0, ""

    def add(self, unit: Unit) -> bool:
        world, first = self._world, name_of(unit.pods[0])
        labels = labels_of(world.nodes[world.names[0]])
        if self._template in unit.barred or unit.domain not in ("", HOST, *labels):
            return False
        if on_one_host := unit.domain in ONE_HOST:
            spans = [range(at, at + 1) for at in range(min(self.opened + 1, len(world.names)))]
        else:
            spans = [range(len(world.names))]
        for span in spans:
            mark = world.changes.mark()
            opened, charges = self._place(unit, span)
            if len(charges) < len(unit.pods):
                if not (self.opened or on_one_host) and opened == len(world.names):
                    self.remark = f"the gang of {first} needs more nodes than maxNewNodes allows"
            elif self._template in unit.in_vain:
                self.remark = (
                    f"{first} fits this template, but not its empty nodes: see `kubectl place explain`"
                )
            elif unit.queued or self._charge(unit, charges):
                self.opened = opened
                return True
            world.changes.rollback(mark)
        return False

    def _place(self, unit: Unit, span: range) -> tuple[int, list[Counter[Item]]]:
        """Place its pods until one does not fit. Return the nodes then in use, and each pod's charge."""
        world, opened, charges = self._world, self.opened, []
        positions = np.arange(len(world.names))
        for pod in map(_without_spread, unit.pods):
            holding = world.place(pod, only=(span.start <= positions) & (positions < min(opened, span.stop)))
            if not holding and opened in span and (holding := world.place(pod, only=opened)):
                opened += 1
            if not holding:
                break
            charges.append(Counter(dict(world.mirror.hosts.quotas.charge(holding.uses))))
        return opened, charges

    def _charge(self, unit: Unit, charges: list[Counter[Item]]) -> bool:
        namespace = unit.pods[0]["metadata"].get("namespace", "default")
        tenant = self._quotas.tenant(namespace).name
        total = sum(charges, self._charged.get(tenant, Counter()))
        if self._quotas.refusal(namespace, tuple(total.items())):
            return False
        self._charged[tenant] = total
        return True
