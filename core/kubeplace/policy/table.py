"""One shape's answers for every state, in arrays that are indexed by the state's slot."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from kubeplace.placement.amounts import Amount
from kubeplace.placement.candidates import useful_lenders
from kubeplace.placement.index import Indexes
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.parts import parts_of
from kubeplace.placement.plan import Choice, Plan
from kubeplace.placement.providers import Cell
from kubeplace.placement.rejections import NoProvider, Rejection
from kubeplace.placement.search import MAX_STEPS, Search, never_fits
from kubeplace.placement.trees import SIZED, Layout, Lender, State
from kubeplace.policy.connections import pair_worth, wants_several_gpus
from kubeplace.policy.interfaces import Shape, Values
from kubeplace.policy.policies import Policy

FITS = 0

# Choices weighed on one host. They come fullest first, so the rest are seldom better.
_MAX_CHOICES = 32
# That order knows nothing of links. This covers every set out of 12 cards that are all linked differently.
_MAX_LINKED_CHOICES = 1024
# Search steps for all hosts in one decision, past which each further host gets only a short look.
_DECISION_STEPS = 200_000
_SHORT_LOOK = 400
_MAX_VACANCIES = 64
# A plan takes about as much memory as this many answers.
_PLAN_SIZE = 32


class Table:
    """`verdicts` holds FITS or the rejection's kind; `outcomes` the best choice or the rejection."""

    def __init__(self, ledger: Ledger, policy: Policy, shape: Shape) -> None:
        self._ledger, self._policy, self._shape = ledger, policy, shape
        self._parts = parts_of(shape.request)
        self._several_gpus = wants_several_gpus(shape)
        self._asks = [ask for part in self._parts for ask in part.asks]
        # A percentage of a root's total is the one thing that a family's plan could not work out.
        self._by_family = not any(ask.percent and ask.resource_class in SIZED for ask in self._asks)
        self._wanted = {name: sum(a.amount for a in self._asks if a.resource_class == name) for name in SIZED}
        self._plans: dict[Layout, Plan] = {}
        self._vacancies: dict[Hashable, Rejection | None] = {}
        self._lenders: list[Lender] = []
        self._lent: list[Amount] = []
        self._steps_left = _DECISION_STEPS
        self._kinds: dict[Hashable, int] = {}
        self._serials = np.zeros(1, np.int64)
        self.verdicts = np.zeros(1, np.int32)
        self.nearness = np.zeros(1, np.int64)
        self.values: Values = np.zeros((len(policy.by_tree), 1))
        self.outcomes: list[Choice | Rejection] = [()]
        self._reject(0, NoProvider())

    def refresh(self, slots: Indexes) -> None:
        """Evaluate those of these states that have no current answer."""
        index = self._ledger.index
        self._grow(len(index.serials))
        self._follow_lenders()
        stale = set(slots[self._serials[slots] != index.serials[slots]].tolist())
        if not stale:
            return
        self._steps_left = _DECISION_STEPS
        fitting: defaultdict[Layout, list[tuple[int, State, list[Choice]]]] = defaultdict(list)
        for slot in stale:
            state = index.states[slot]
            assert state is not None
            found = self._search(state)
            if isinstance(found, Rejection):
                self._reject(slot, found)
            else:
                fitting[state.layout.family].append((slot, state, found))
        for layout, hosts in fitting.items():
            self._accept(layout, hosts)
        done = list(stale)
        self._serials[done] = index.serials[done]

    def forget_values(self) -> None:
        """Rejections stay: they do not depend on the weighers."""
        self._serials[self.verdicts == FITS] = 0

    def ranked(self, state: State) -> list[tuple[Choice, list[float]]] | Rejection:
        """One host's choices, best first, with each weigher's value times its multiplier."""
        self._follow_lenders()
        self._steps_left = _DECISION_STEPS
        found = self._search(state)
        if isinstance(found, Rejection):
            return found
        keys = self._keys(self._weigh(state.layout.family, ((state, choice) for choice in found)))
        return sorted(zip(found, keys, strict=True), key=lambda pair: pair[1], reverse=True)

    @property
    def size(self) -> int:
        """Its memory, in answers."""
        return len(self.outcomes) + len(self._vacancies) + len(self._plans) * _PLAN_SIZE

    def plan(self, layout: Layout) -> Plan:
        layout = layout.family if self._by_family else layout
        plan = self._plans.get(layout)
        if plan is None:
            lenders = [lender for lender in self._lenders if lender.lends_to(layout)]
            plan = self._plans[layout] = Plan(self._shape.request, self._parts, layout, lenders)
        return plan

    def _search(self, state: State) -> list[Choice] | Rejection:
        plan = self.plan(state.layout)
        vetoes = [veto for rule in self._policy.filters if (veto := rule.reject(self._shape, state))]
        if lasting := [veto for veto in vetoes if not veto.curable]:
            return lasting[0]
        if never := self._never(plan, state.layout):
            return never
        search = self._begin(plan, state, self._ledger.used)
        linked = self._several_gpus and pair_worth(state.layout.family) is not None
        found = search.best(_MAX_LINKED_CHOICES if linked else _MAX_CHOICES)
        self._steps_left -= search.steps
        return vetoes[0] if vetoes and not isinstance(found, Rejection) else found

    def _never(self, plan: Plan, layout: Layout) -> Rejection | None:
        """Hosts of one family that are large enough for the request give the same answer."""
        root = layout.profiles[0].cells
        key = (
            plan,
            *[
                min(layout.capacities[root[name]], most)
                for name, most in self._wanted.items()
                if name in root
            ],
        )
        if key not in self._vacancies:
            if len(self._vacancies) > _MAX_VACANCIES + len(self._plans):
                self._vacancies.clear()
            search = self._begin(plan, layout.vacant, lambda _: 0)
            self._vacancies[key] = never_fits(search)
            self._steps_left -= search.steps
        return self._vacancies[key]

    def _begin(self, plan: Plan, state: State, used: Callable[[Cell], Amount]) -> Search:
        patience = min(MAX_STEPS, max(self._steps_left, _SHORT_LOOK))
        return Search(plan, state, plan.lent(used) if plan.lenders else (), patience)

    def _weigh(self, layout: Layout, choices: Iterable[tuple[State, Choice]]) -> Values:
        own = len(layout.capacities)
        rows: list[Amount] = []
        count = 0
        for state, choice in choices:
            rows += state.free
            after = len(rows)
            rows += state.free
            for _, takes in choice:
                for cell, amount in takes:
                    if cell < own:
                        rows[after + cell] -= amount
            count += 1
        free = np.array(rows, np.int64).reshape(count, 2, own)
        values = [t.weigher.weigh(self._shape, layout, free[:, 0], free[:, 1]) for t in self._policy.by_tree]
        return np.array(values).reshape(len(values), count)

    def _keys(self, values: Values) -> list[list[float]]:
        """For each choice, a key that is greater for a better one."""
        keys: list[list[float]] = (values.T * [term.multiplier for term in self._policy.by_tree]).tolist()
        return keys

    def _accept(self, layout: Layout, hosts: Sequence[tuple[int, State, list[Choice]]]) -> None:
        values = self._weigh(layout, ((state, choice) for _, state, found in hosts for choice in found))
        keys, first, slots, winners = self._keys(values), 0, [], []
        for slot, _, found in hosts:
            winner = max(range(first, first + len(found)), key=keys.__getitem__)
            self.outcomes[slot] = found[winner - first]
            slots.append(slot)
            winners.append(winner)
            first += len(found)
        self.verdicts[slots] = FITS
        self.values[:, slots] = values[:, winners]

    def _reject(self, slot: int, rejection: Rejection) -> None:
        self.outcomes[slot] = rejection
        self.verdicts[slot] = self._kinds.setdefault(rejection.kind, len(self._kinds) + 1)
        self.nearness[slot] = rejection.nearness

    def _follow_lenders(self) -> None:
        """A pool's usage changes no answer while it has room for all that the request could take from it."""
        lenders = useful_lenders(self._ledger, self._shape.request)
        lent = [
            min(
                inventory.capacity - self._ledger.used((lender.name, name)),
                sum(ask.of(inventory) for ask in self._asks if ask.resource_class == name),
            )
            for lender in lenders
            for name, inventory in lender.inventories
        ]
        if lenders != self._lenders:
            self._plans.clear()
            self._vacancies.clear()
        if (lenders, lent) != (self._lenders, self._lent):
            self._lenders, self._lent = lenders, lent
            self._serials[:] = 0

    def _grow(self, size: int) -> None:
        if (more := size - len(self.outcomes)) > 0:
            self._serials = np.concatenate((self._serials, np.zeros(more, np.int64)))
            self.verdicts = np.concatenate((self.verdicts, np.zeros(more, np.int32)))
            self.nearness = np.concatenate((self.nearness, np.zeros(more, np.int64)))
            self.values = np.concatenate((self.values, np.zeros((len(self.values), more))), axis=1)
            self.outcomes += [()] * more
