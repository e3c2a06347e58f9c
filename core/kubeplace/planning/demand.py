"""The fewest new nodes for pods that fit no present one: the largest first, on a new node only if need be."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kubeplace.api.names import Json
from kubeplace.api.needs import needs_of
from kubeplace.api.node_templates import TemplateSpec
from kubeplace.api.pods import read_pod
from kubeplace.placement.names import CARD_CLASSES
from kubeplace.planning.world import World, key_of
from kubeplace.policy.quotas import Item, Quotas


@dataclass
class Demand:
    """By template: how many nodes, and what is wrong with it."""

    nodes: Counter[str] = field(default_factory=Counter)
    problems: dict[str, str] = field(default_factory=dict)


def demand(
    templates: Mapping[str, TemplateSpec],
    steering: Sequence[Json],
    units: Sequence[Sequence[Json]],
    quotas: Quotas,
) -> Demand:
    """A unit's pods get room together or not at all. Templates are tried in the order of their names.

    `steering` has the policies, flavors and the like, and `quotas` what the present cluster holds.
    """
    found, charged = Demand(), dict[str, Counter[Item]]()
    left = sorted(units, key=lambda unit: -_size(unit[0]))
    for name, template in sorted(templates.items()):
        count = max(min(template.max_new_nodes, sum(map(len, left))), 1)
        world = World([*steering, *(template.node(f"new-{number}") for number in range(count))])
        if problems := [problem for problem in world.problems if problem.startswith("Node new-")]:
            found.problems[name] = problems[0].partition(": ")[2]
        elif template.max_new_nodes:
            packing = _Packing(world, quotas, charged)
            left = [unit for unit in left if not packing.add(unit)]
            found.nodes[name] = packing.opened
    return found


def _size(pod: Json) -> int:
    groups = needs_of(read_pod(pod)).cards.request.groups
    return sum(
        next((ask.amount for ask in group.asks if ask.resource_class in CARD_CLASSES), 0) for group in groups
    )


class _Packing:
    def __init__(self, world: World, quotas: Quotas, charged: dict[str, Counter[Item]]) -> None:
        self._world, self._quotas, self._charged, self.opened = world, quotas, charged, 0

    def add(self, unit: Sequence[Json]) -> bool:
        world, opened, placed = self._world, self.opened, []
        namespace = unit[0]["metadata"].get("namespace", "default")
        tenant = self._quotas.tenant(namespace).name
        charge = Counter(self._charged.get(tenant, {}))
        for pod in unit:
            holding = world.place(pod, only=np.arange(len(world.names)) < opened)
            if not holding and opened < len(world.names) and (holding := world.place(pod, only=opened)):
                opened += 1
            if not holding:
                break
            placed.append(key_of(pod))
            charge.update(dict(world.mirror.hosts.quotas.charge(holding.uses)))
        if len(placed) == len(unit) and not self._quotas.refusal(namespace, tuple(charge.items())):
            self.opened, self._charged[tenant] = opened, charge
            return True
        for key in placed:
            world.mirror.suppose(key, None)
            world.rules.put(key, {}, None)
        return False
