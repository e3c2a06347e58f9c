"""One shape's answers for every state, in arrays that are indexed by the state's slot."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from kubeplace.placement.amounts import Amount
from kubeplace.placement.candidates import useful_lenders
from kubeplace.placement.index import Indexes
from kubeplace.placement.ledger import Ledger
from kubeplace.placement.menu import Menu, free_rows, taken
from kubeplace.placement.parts import parts_of
from kubeplace.placement.plan import Choice, Plan
from kubeplace.placement.providers import Cell
from kubeplace.placement.rejections import NoProvider, Rejection
from kubeplace.placement.search import MAX_STEPS, Search, never_fits
from kubeplace.placement.trees import SIZED, Layout, Lender, State
from kubeplace.policy.connections import pair_worth, wants_several_gpus
from kubeplace.policy.interfaces import Free, Shape, Values
from kubeplace.policy.policies import Policy

FITS = 0
# No choice has room. Few decisions need to know why, so that is worked out when one asks.
_NO_ROOM = -1

# Choices weighed on one host. They come fullest first, so the rest are seldom better.
_MAX_CHOICES = 32
# That order knows nothing of links. This covers every set out of 12 cards that are all linked differently.
_MAX_LINKED_CHOICES = 1024
# Search steps for all hosts in one decision, past which each further host gets only a short look.
_DECISION_STEPS = 200_000
_SHORT_LOOK = 400
_MAX_VACANCIES = 64
# A plan takes about as much memory as this many answers.
_PLAN_SIZE = 64
# With fewer states of a family than this to answer, a menu costs more than it saves.
_WORTH_A_MENU = 4


class Table:
    """`verdicts` holds FITS or the rejection's kind; `outcomes` the best choice or the rejection.

    For the states that do not fit, both are complete only after `explain`.
    """

    def __init__(self, ledger: Ledger, policy: Policy, shape: Shape) -> None:
        self._ledger, self._policy, self._shape = ledger, policy, shape
        self._parts = parts_of(shape.request)
        self._several_gpus = wants_several_gpus(shape)
        self._asks = [ask for part in self._parts for ask in part.asks]
        # A percentage of a root's total is the one thing that a family's plan could not work out.
        self._by_family = not any(ask.percent and ask.resource_class in SIZED for ask in self._asks)
        self._wanted = {name: sum(a.amount for a in self._asks if a.resource_class == name) for name in SIZED}
        self._plans: dict[Layout, Plan] = {}
        self._menus: dict[Plan, Menu | None] = {}
        self._vacancies: dict[Hashable, Rejection | None] = {}
        self._lenders: list[Lender] = []
        self._lent: list[Amount] = []
        self._pool_usage: dict[Cell, Amount] = {}
        self._steps_left = _DECISION_STEPS
        self._kinds: dict[Hashable, int] = {}
        self._serials = np.zeros(1, np.int64)
        self.verdicts = np.zeros(1, np.int32)
        self.nearness = np.zeros(1, np.int64)
        self.values: Values = np.zeros((len(policy.by_tree), 1))
        self.outcomes: list[Choice | Rejection | State] = [()]
        self._reject(0, NoProvider())

    def refresh(self, slots: Indexes) -> None:
        """Evaluate those of these states that have no current answer."""
        index = self._ledger.index
        self._grow(len(index.serials))
        self._follow_lenders()
        stale = list(set(slots[self._serials[slots] != index.serials[slots]].tolist()))
        if not stale:
            return
        self._steps_left = _DECISION_STEPS
        groups: defaultdict[Layout, dict[int, State]] = defaultdict(dict)
        for slot in stale:
            state = index.states[slot]
            assert state is not None
            self.outcomes[slot] = state
            groups[state.layout.family if self._by_family else state.layout][slot] = state
        done = np.array(stale)
        self.verdicts[done] = _NO_ROOM
        for layout, states in groups.items():
            self._answer(layout, states)
        self._serials[done] = index.serials[done]

    def explain(self, slots: Indexes) -> None:
        """Find out why those of these states that have no room have none."""
        self._steps_left = _DECISION_STEPS
        for slot in set(slots[self.verdicts[slots] == _NO_ROOM].tolist()):
            state = self.outcomes[slot]
            assert isinstance(state, State)
            rejection = self._search(state)
            assert isinstance(rejection, Rejection)
            self._reject(slot, rejection)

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
        family, before = state.layout.family, free_rows([state] * len(found))
        keys = (
            self._weigh(family, before, before - taken(family, found)).T * self._policy.multipliers
        ).tolist()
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

    def _answer(self, layout: Layout, states: dict[int, State]) -> None:
        """For states that share a plan."""
        plan = self.plan(layout)
        if plan not in self._menus and len(states) >= _WORTH_A_MENU:
            self._menus[plan] = Menu.of(plan, plan.lent(self._pool_usage.__getitem__))
        slots, listed = list(states), list(states.values())
        free = free_rows(listed)
        if menu := self._menus.get(plan):
            hosts, options = menu.open_in(listed, free, self._most(layout))
            choices, takes = menu.choices, menu.takes
            if vetoed := [host for host in set(hosts.tolist()) if self._vetoes(listed[host])]:
                kept = np.isin(hosts, vetoed, invert=True)
                hosts, options = hosts[kept], options[kept]
        else:
            hosts, choices = self._search_each(states)
            options, takes = np.arange(len(choices)), taken(layout, choices)
        if not len(hosts):
            return
        before = free[hosts]
        values = self._weigh(layout.family, before, before - takes[options])
        winners = _first_best(hosts, values, self._policy.multipliers)
        fitting = np.array(slots)[hosts[winners]]
        self.verdicts[fitting], self.values[:, fitting] = FITS, values[:, winners]
        for slot, option in zip(fitting.tolist(), options[winners].tolist(), strict=True):
            self.outcomes[slot] = choices[option]

    def _search_each(self, states: dict[int, State]) -> tuple[Indexes, Sequence[Choice]]:
        hosts: list[int] = []
        choices: list[Choice] = []
        for host, (slot, state) in enumerate(states.items()):
            found = self._search(state)
            if isinstance(found, Rejection):
                self._reject(slot, found)
            else:
                hosts += [host] * len(found)
                choices += found
        return np.array(hosts, np.intp), choices

    def _search(self, state: State) -> list[Choice] | Rejection:
        plan, vetoes = self.plan(state.layout), self._vetoes(state)
        if lasting := [veto for veto in vetoes if not veto.curable]:
            return lasting[0]
        if never := self._never(plan, state.layout):
            return never
        search = self._begin(plan, state, self._pool_usage.__getitem__)
        found = search.best(self._most(state.layout))
        self._steps_left -= search.steps
        return vetoes[0] if vetoes and not isinstance(found, Rejection) else found

    def _vetoes(self, state: State) -> list[Rejection]:
        return [veto for rule in self._policy.filters if (veto := rule.reject(self._shape, state))]

    def _most(self, layout: Layout) -> int:
        linked = self._several_gpus and pair_worth(layout.family) is not None
        return _MAX_LINKED_CHOICES if linked else _MAX_CHOICES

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

    def _weigh(self, family: Layout, before: Free, after: Free) -> Values:
        values = np.empty((len(self._policy.by_tree), len(before)))
        for row, term in enumerate(self._policy.by_tree):
            values[row] = term.weigher.weigh(self._shape, family, before, after)
        return values

    def _reject(self, slot: int, rejection: Rejection) -> None:
        self.outcomes[slot] = rejection
        self.verdicts[slot] = self._kinds.setdefault(rejection.kind, len(self._kinds) + 1)
        self.nearness[slot] = rejection.nearness

    def _follow_lenders(self) -> None:
        """A pool's usage changes no answer while it has room for all that the request could take from it."""
        lenders = useful_lenders(self._ledger, self._shape.request)
        pools = {(one.name, name): inventory for one in lenders for name, inventory in one.inventories}
        self._pool_usage = {cell: self._ledger.used(cell) for cell in pools}
        lent = [
            min(
                inventory.capacity - self._pool_usage[cell],
                sum(ask.of(inventory) for ask in self._asks if ask.resource_class == cell[1]),
            )
            for cell, inventory in pools.items()
        ]
        if lenders != self._lenders:
            self._plans.clear()
            self._vacancies.clear()
        if (lenders, lent) != (self._lenders, self._lent):
            self._lenders, self._lent = lenders, lent
            self._menus.clear()
            self._serials[:] = 0

    def _grow(self, size: int) -> None:
        if (more := size - len(self.outcomes)) > 0:
            self._serials = np.concatenate((self._serials, np.zeros(more, np.int64)))
            self.verdicts = np.concatenate((self.verdicts, np.zeros(more, np.int32)))
            self.nearness = np.concatenate((self.nearness, np.zeros(more, np.int64)))
            self.values = np.concatenate((self.values, np.zeros((len(self.values), more))), axis=1)
            self.outcomes += [()] * more


def _first_best(hosts: Indexes, values: Values, multipliers: Values) -> Indexes:
    """For each run of one host, the column that the weighers prefer, the first of them deciding."""
    starts = np.ones(len(hosts), np.bool_)
    np.not_equal(hosts[1:], hosts[:-1], out=starts[1:])
    if starts.all():
        return np.arange(len(hosts))
    order: Indexes = np.lexsort((*(values * -multipliers[:, None])[::-1], hosts))
    return order[starts]
