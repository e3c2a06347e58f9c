"""Random small fleets and requests. They are rich in twins and equal groups, where pruning could go wrong."""

from dataclasses import dataclass, field, replace

from kubeplace.placement.ledger import Ledger
from kubeplace.placement.providers import UNLIMITED, Inventory, Provider
from kubeplace.placement.requests import Ask, Group, Match, Request
from tests.placement.brute_force import SHARES

TRAITS, AGGREGATES = ("CUSTOM_A", "CUSTOM_B"), ("x", "y")


@dataclass
class World:
    providers: dict = field(default_factory=dict)
    inventories: dict = field(default_factory=dict)
    used: dict = field(default_factory=dict)

    @property
    def roots(self):
        return [name for name, provider in self.providers.items() if not provider.parent]

    @property
    def nodes(self):
        return [provider.node_name for provider in self.providers.values() if provider.node_name]

    def ledger(self):
        ledger = Ledger()
        for name, provider in self.providers.items():
            ledger.set_provider(name, provider)
        for cell, inventory in self.inventories.items():
            ledger.set_inventory(*cell, inventory)
        ledger.allocate("tenant", dict(self.used))
        return ledger


def some(rng, names, chance=0.4):
    return frozenset(name for name in names if rng.random() < chance)


def random_inventory(rng):
    return Inventory(
        total=rng.randint(2, 6) * 1000,
        reserved=rng.choice([0, 0, 1000]),
        min_unit=rng.choice([1000] * 7 + [2000]),
        max_unit=rng.choice([UNLIMITED] * 4 + [2000]),
        step_size=rng.choice([1000] * 7 + [2000]),
        ratio=rng.choice([1000, 1000, 1500]),
    )


def random_world(rng):
    world = World()

    def kind(classes, chance=0.7):
        inventories = {name: random_inventory(rng) for name in classes if rng.random() < chance}
        return some(rng, TRAITS), some(rng, AGGREGATES), inventories

    def add(name, of_kind, parent=None, node=None, shares=False):
        traits, aggregates, inventories = of_kind
        traits |= {"CUSTOM_DEVICES_MANAGED"} if node else set()
        world.providers[name] = Provider(
            name, parent, node, traits | ({SHARES} if shares else set()), aggregates
        )
        for resource_class, inventory in inventories.items():
            world.inventories[name, resource_class] = inventory
            if rng.random() < 0.3:
                world.used[name, resource_class] = rng.randint(1, 2) * 1000

    host, cell = kind(["VGPU", "DISK_GB"]), kind(["VGPU"])
    cards = [kind(["PGPU"], 1), kind(["PGPU", "VGPU"])]
    for h in range(rng.randint(1, 3)):
        root = f"host{h}"
        add(root, host if rng.random() < 0.7 else kind(["VGPU"]), node=root)
        parents = [f"{root}.numa{i}" for i in range(rng.choice([0, 0, 2]))]
        for parent in parents:
            add(parent, cell, root)
        own = rng.choices(cards, [3, 1], k=rng.randint(1, 2 if parents else 4))
        for parent in parents or [root]:
            for i, card in enumerate(own):
                add(f"{parent}.card{i}", card, parent, shares=rng.random() < 0.04)
    for p in range(rng.randint(0, 2)):
        add(f"pool{p}", kind(["DISK_GB"], 1), shares=True)
    return world


def random_match(rng, names, chance):
    if rng.random() > chance:
        return Match()
    first, second = rng.sample(names, 2)
    return rng.choice(
        [
            Match.of([first]),
            Match.of(names),
            Match.of(forbidden=[second]),
            Match(frozenset({frozenset(names)})),
        ]
    )


def random_request(rng, world, in_tree=True):
    def group(suffix, classes):
        asks = tuple(Ask(name, rng.choice([1000, 1000, 2000])) for name in classes)
        tree = rng.choice(list(world.providers)) if in_tree and rng.random() < 0.05 else None
        return Group(suffix, asks, random_match(rng, TRAITS, 0.2), random_match(rng, AGGREGATES, 0.12), tree)

    groups = []
    for i in range(rng.randint(0, 4)):
        classes = rng.choice([["PGPU"], ["PGPU"], ["PGPU"], ["VGPU"], ["DISK_GB"], ["PGPU", "VGPU"]])
        repeat = groups and rng.random() < 0.6
        groups.append(replace(rng.choice(groups), suffix=f"_{i}") if repeat else group(f"_{i}", classes))
    suffixes = [g.suffix for g in groups]
    isolate = tuple(some(rng, suffixes, rng.choice([0.6, 1])) for _ in range(rng.randint(0, 2)))
    subtrees = [chosen for _ in range(rng.choice([0, 0, 1, 2])) if (chosen := some(rng, suffixes, 0.6))]
    if subtrees and rng.random() < 0.6:
        groups.append(group("_top", []))
        subtrees[0] |= {"_top"}
    if not groups or rng.random() < 0.4:
        groups.append(group("", rng.sample(["PGPU", "VGPU", "DISK_GB"], rng.randint(1, 2))))
    return Request(tuple(groups), isolate, tuple(subtrees), random_match(rng, TRAITS, 0.1))
