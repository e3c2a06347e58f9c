"""One request worked out for one layout: which providers could serve each part, if they had the room."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from kubeplace.placement.amounts import Amount
from kubeplace.placement.footholds import FOOTHOLD
from kubeplace.placement.names import GPU_MEMORY, MEMORY, PGPU
from kubeplace.placement.parts import Part
from kubeplace.placement.providers import UNLIMITED, Cell, Uses, host_memory
from kubeplace.placement.rejections import (
    NoInventory,
    OutsideTree,
    Rejection,
    WrongAggregates,
    WrongRoot,
    WrongTraits,
    WrongUnits,
)
from kubeplace.placement.requests import Match, Request, meets
from kubeplace.placement.trees import Layout, Lender, Profile, Tree

_MAX_KNOWN_LAYOUTS = 64
_MAX_KNOWN_PARTS = 256


class Option(NamedTuple):
    """A provider that could serve a part, and the (cell, amount) that it would give."""

    provider: int
    takes: tuple[tuple[int, Amount], ...]


# One option for each part.
Choice: TypeAlias = tuple[Option, ...]


@dataclass(frozen=True, slots=True)
class Candidate:
    """A choice with names: what is taken from where, and which providers serve each suffix."""

    uses: Uses
    mappings: Mapping[str, tuple[str, ...]]


class _Known:
    """What the plans for the same providers share. Many requests differ in one part alone, such as CPU."""

    def __init__(self, profiles: Sequence[Profile]) -> None:
        inventories = [item for profile in profiles for item in profile.inventories.items()]
        self.classes = [resource_class for resource_class, _ in inventories]
        # The provider of each cell. A card with unified memory takes of its host's cell too.
        self.owners = [number for number, profile in enumerate(profiles) for _ in profile.inventories]
        self.max_units = [
            (cell, inventory.max_unit)
            for cell, (_, inventory) in enumerate(inventories)
            if inventory.max_unit < UNLIMITED
        ]
        self.options: dict[Hashable, list[Option] | Rejection] = {}


@lru_cache(maxsize=_MAX_KNOWN_LAYOUTS)
def _known_of(layout: Layout) -> _Known:
    return _Known(layout.profiles)


class Plan:
    """Lenders are numbered after the layout's own providers, and their cells after its cells.

    `in_trees` gives, for each provider that an `in_tree` names, the numbers of the providers in its tree.
    """

    def __init__(
        self,
        request: Request,
        parts: Sequence[Part],
        layout: Layout,
        lenders: Sequence[Lender] = (),
        in_trees: Mapping[str, frozenset[int]] | None = None,
    ) -> None:
        self.request, self.parts, self.layout, self.lenders = request, parts, layout, lenders
        self._in_trees = in_trees or {}
        self.profiles = [*layout.profiles, *_profiles(layout, lenders)]
        self._root_aggregates = [layout.profiles[0].aggregates] * len(layout.profiles)
        self._root_aggregates += [lender.root_aggregates for lender in lenders]
        self._known = _Known(self.profiles) if lenders or in_trees else _known_of(layout)
        self.classes, self.max_units = self._known.classes, self._known.max_units
        self.owners = self._known.owners
        self.unsuffixed = sum(not part.group.suffix for part in parts)
        self._has_footholds = any(part.needs_foothold for part in parts)
        self.options: list[list[Option]] = []
        # Set if the request cannot fit this layout, whatever is free.
        self.rejection = self._find_options()

    def _find_options(self) -> Rejection | None:
        wanted, root, known = self.request.root_traits, self.profiles[0], self._known.options
        if not wanted.admits(root.traits):
            return WrongRoot(_unmet(wanted, [root.traits]))
        for part in self.parts:
            options = self.options[-1] if part.repeats else known.get(part.terms)
            if options is None:
                if len(known) >= _MAX_KNOWN_PARTS:
                    del known[next(iter(known))]
                options = known[part.terms] = self._options(part)
            if isinstance(options, Rejection):
                return options
            self.options.append(options)
        return None

    def _options(self, part: Part) -> list[Option] | Rejection:
        """Narrow the providers rule by rule. The rule that leaves none is the reason."""
        group, profiles = part.group, self.profiles
        left = list(range(len(profiles)))

        def narrow(keep: Callable[[int], bool]) -> bool:
            kept = list(filter(keep, left))
            left[:] = kept or left
            return bool(kept)

        for ask in part.asks:
            left = [i for i in left if ask.optional or ask.resource_class in profiles[i].cells]
            if not left:
                return NoInventory(ask)
        # The unsuffixed group's required traits may be spread over its providers: the search checks them.
        traits = group.traits if group.suffix else Match(forbidden=group.traits.forbidden)
        if traits and not narrow(lambda i: traits.admits(profiles[i].traits)):
            unmet = _unmet(traits, [profiles[i].traits for i in left])
            return WrongTraits(part.asks[0].resource_class if part.asks else None, unmet)
        if group.aggregates and not narrow(lambda i: self._is_member(i, part)):
            return WrongAggregates(group.aggregates)
        if group.in_tree and not narrow(self._in_trees.get(group.in_tree, frozenset()).__contains__):
            return OutsideTree(group.in_tree)

        results = [self._option(provider, part) for provider in left]
        options = [result for result in results if isinstance(result, Option)]
        return options or next(result for result in results if isinstance(result, Rejection))

    def _is_member(self, provider: int, part: Part) -> bool:
        wanted, own = part.group.aggregates, self.profiles[provider].aggregates
        if part.group.suffix:
            return wanted.admits(own)
        root = self._root_aggregates[provider]
        return (wanted.finds(own) or wanted.finds(root)) and wanted.allows(own | root)

    def _option(self, provider: int, part: Part) -> Option | Rejection:
        root, profile, takes = self.profiles[0], self.profiles[provider], []
        for ask in part.asks:
            inventory = profile.inventories.get(ask.resource_class)
            amount = ask.of(inventory) if inventory else 0
            if inventory is None or (ask.optional and not amount):
                continue
            if not inventory.accepts(amount):
                return WrongUnits(ask.resource_class, amount, inventory)
            takes.append((profile.cells[ask.resource_class], amount))
            of_host = (
                host_memory(profile.traits, inventory, amount) if ask.resource_class == GPU_MEMORY else 0
            )
            if of_host and MEMORY in root.cells:
                takes.append((root.cells[MEMORY], of_host))
        compute = profile.inventories.get(PGPU)
        if part.needs_foothold and compute and compute.capacity:
            takes.append((profile.cells[PGPU], FOOTHOLD))
        return Option(provider, tuple(takes))

    def claimed(self, choice: Choice) -> Choice:
        """Return the choice as a claim states it, which is without its footholds."""
        if not self._has_footholds:
            return choice
        return tuple(
            Option(provider, tuple(take for take in takes if self.classes[take[0]] != PGPU))
            if part.needs_foothold
            else Option(provider, takes)
            for part, (provider, takes) in zip(self.parts, choice, strict=True)
        )

    def lent(self, used: Callable[[Cell], Amount]) -> tuple[Amount, ...]:
        """What is free in the lenders' cells."""
        return tuple(
            inventory.capacity - used((lender.name, resource_class))
            for lender in self.lenders
            for resource_class, inventory in lender.inventories
        )

    def candidate(self, choice: Choice, tree: Tree) -> Candidate:
        names = (*tree.names, *(lender.name for lender in self.lenders))
        uses: defaultdict[Cell, Amount] = defaultdict(int)
        mappings: defaultdict[str, set[str]] = defaultdict(set)
        for part, (provider, takes) in zip(self.parts, self.claimed(choice), strict=True):
            mappings[part.group.suffix].add(names[provider])
            for cell, amount in takes:
                uses[names[self.owners[cell]], self.classes[cell]] += amount
        return Candidate(dict(uses), {suffix: tuple(sorted(found)) for suffix, found in mappings.items()})


def _profiles(layout: Layout, lenders: Sequence[Lender]) -> list[Profile]:
    numbers = {lender.name: i for i, lender in enumerate(lenders, start=len(layout.profiles))}
    profiles, first_cell = [], len(layout.capacities)
    for lender in lenders:
        inventories = dict(lender.inventories)
        cells = {name: cell for cell, name in enumerate(inventories, start=first_cell)}
        lineage = frozenset(numbers[name] for name in lender.lineage if name in numbers)
        profiles.append(Profile(lender.traits, lender.aggregates, inventories, cells, lineage))
        first_cell += len(cells)
    return profiles


def _unmet(wanted: Match, offered: Sequence[frozenset[str]]) -> Match:
    """The clauses that every provider fails; all of them if each provider fails a different one."""
    unmet = Match(
        frozenset(clause for clause in wanted.required if not any(meets(clause, names) for names in offered)),
        wanted.forbidden.intersection(*offered),
    )
    return unmet or wanted
