"""The filter that holds a pod to its quotas and their budgets, its spot bid and its turn.

One host stands for all of its family and price. The check of the claim has the last word on quotas.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kubeplace.placement.index import Indexes
from kubeplace.placement.plan import Candidate
from kubeplace.placement.rejections import Rejection
from kubeplace.policy.cost import holding_cost, node_price
from kubeplace.policy.interfaces import Budgeted, FilterContext, Mask, Precedence
from kubeplace.policy.requested import requested_uses

ITS_TURN = "Waiting its turn"


@dataclass(frozen=True, slots=True)
class Outbid(Rejection):
    price: float
    bid: float

    def __str__(self) -> str:
        return f"Its spot price there is {self.price:.4g} an hour, above its max-price of {self.bid:g}"


@dataclass(frozen=True, slots=True)
class OutOfTurn(Rejection):
    """The pod that is ahead is not named, and its `tenant` only if that counts the refused pod too."""

    tenant: str
    precedence: Precedence = Precedence.ANY

    def __str__(self) -> str:
        return f"{ITS_TURN}: a pod of {self.tenant} comes first, {self.precedence.value}"


@dataclass(frozen=True, slots=True)
class KeptOff(Rejection):
    def __str__(self) -> str:
        return "Closed to this namespace until a pod that preempted one of its pods there has been bound"


def refuse_by_terms(
    look: FilterContext, choose: Callable[[str], Candidate | Rejection], alternatives: Indexes | None = None
) -> Iterator[tuple[Rejection, Mask]]:
    """`alternatives` tells apart the hosts that would serve different alternatives of the pod's claims."""
    hosts, hints = look.hosts, look.pod.hints
    bid = math.inf if hints.bid is None else hints.bid
    limited = hosts.quotas.limits(look.pod.namespace) and not (hosts.kueue and hints.queued)
    if bid < math.inf or limited or _has_spent_budget(look):
        yield from _by_charge(look, bid, choose, alternatives, limited=limited).items()
    if look.pod.kept_off:
        yield KeptOff(), np.isin(look.rows, look.pod.kept_off)
    if look.pod.yields:
        rows, tenant = look.pod.yields
        tenant = hosts.quotas.shown_to(look.pod.namespace, tenant)
        yield OutOfTurn(tenant, look.pod.yields_by, curable=True), np.isin(look.rows, list(rows))


def _has_spent_budget(look: FilterContext) -> bool:
    hosts, hints = look.hosts, look.pod.hints
    is_exempt = hints.budgeted is Budgeted.EXEMPT or (hosts.kueue and hints.queued)
    return not is_exempt and bool(hosts.quotas.past.spent_by(look.pod.namespace))


def _by_charge(
    look: FilterContext,
    bid: float,
    choose: Callable[[str], Candidate | Rejection],
    alternatives: Indexes | None,
    *,
    limited: bool,
) -> dict[Rejection, Mask]:
    hosts, namespace = look.hosts, look.pod.namespace
    index = hosts.ledger.index
    found: dict[Rejection, Mask] = {}
    alike = [index.families[index.slot_of_row[look.rows]]]
    if alternatives is not None:
        alike.append(alternatives)
    if bid < math.inf:
        alike.append(hosts.column("spot price", lambda node: node_price(hosts, node, "spot"))[look.rows])
    _, firsts, groups = np.unique(np.array(alike, np.float64), axis=1, return_index=True, return_inverse=True)
    for group, node in enumerate(hosts.names()[look.rows[firsts]]):
        candidate = choose(node)
        if isinstance(candidate, Candidate):
            uses = requested_uses(hosts.ledger.forest, node, candidate.uses, look.pod.hints.requests)
            why: Rejection | None = None
            if limited:
                why = hosts.quotas.refusal(namespace, hosts.quotas.charge(uses))
            if _has_spent_budget(look):
                items = dict(hosts.quotas.charge(uses))
                why = hosts.quotas.past.refusal(namespace, items, spot=look.pod.hints.bid is not None) or why
            price = round(holding_cost(hosts, node, uses, "spot"), 9) if bid < math.inf else 0
            if price > bid:
                why = Outbid(price, bid)
            if why:
                found[why] = found.get(why, False) | (groups.ravel() == group)
    return found
