"""Where each quota stands: its guarantees and limits, what it holds and borrows, and its budgets."""

from collections.abc import Iterator

from kubeplace.advisor.answers import BudgetState, QuotaItem, QuotaState
from kubeplace.api.schema import time_text
from kubeplace.placement import words
from kubeplace.placement.amounts import ONE
from kubeplace.placement.names import PGPU
from kubeplace.policy.quota_tree import Item, Quota
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.state.mirror import Mirror


def quota_states(world: Snapshot, namespace: str) -> list[QuotaState]:
    """Return the tree of quotas, or with a namespace only those that count it."""
    quotas = world.mirror.hosts.quotas
    counting, states = quotas.names_of(namespace), list[QuotaState]()
    for level, quota in quotas.tree.walk():
        if namespace and quota.name not in counting:
            continue
        fault = quotas.tree.faults.get(quota.name)
        states.append(
            {
                "name": quota.name,
                "parent": quota.parent,
                "level": level,
                "weight": quota.weight,
                "namespaces": sorted(filter(world.sees, quota.namespaces)),
                "share": round(quotas.share(quota), 4),
                "problem": fault.message if fault else "",
                "resources": list(_items(world.mirror, quota)),
            }
        )
    return states


def _items(mirror: Mirror, quota: Quota) -> Iterator[QuotaItem]:
    """Yield its GPUs, and then all else that it names."""
    budgeted = (budget.item for budget in mirror.catalogue.budgets_of(quota.name))
    for item in dict.fromkeys(((PGPU, ""), *sorted({*quota.guarantees, *quota.limits, *budgeted}))):
        guarantee, limit = quota.guarantees.get(item), quota.limits.get(item)
        used = mirror.hosts.quotas.used(quota, item)
        yield {
            "resourceClass": item[0],
            "model": words.model_name(item[1]),
            "guarantee": None if guarantee is None else guarantee / ONE,
            "limit": None if limit is None else limit / ONE,
            "used": used / ONE,
            "borrowed": 0 if guarantee is None else max(used - guarantee, 0) / ONE,
            "budgets": list(_budgets(mirror, quota, item)),
        }


def _budgets(mirror: Mirror, quota: Quota, item: Item) -> Iterator[BudgetState]:
    reading = mirror.hosts.quotas.past.readings.get(quota.name)
    for budget in mirror.catalogue.budgets_of(quota.name):
        if budget.item == item:
            spending = reading.spending.get((item, budget.period)) if reading else None
            used = spending.hours if spending else 0
            yield {
                "hours": budget.hours,
                "used": round(used, 3),
                "left": round(max(budget.hours - used, 0), 3),
                "renewsAt": time_text(int(spending.since + budget.period)) if spending else None,
            }
