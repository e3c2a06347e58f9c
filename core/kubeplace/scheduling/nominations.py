"""A grant as Allocations: one room on each of its nodes, for all the pods that are to go there."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kubeplace.placement.keys import name_in, namespace_of
from kubeplace.placement.providers import Cell
from kubeplace.scheduling.gangs import Grant
from kubeplace.scheduling.queue import PendingWorkload
from kubeplace.state.claims import Holding
from kubeplace.state.consumers import Consumer
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod


def nominations_for(
    mirror: Mirror, workload: PendingWorkload, grant: Grant, *, patient: bool
) -> Iterator[tuple[Consumer, Holding]]:
    """Yield the rooms to claim. A gang's are closed until all of them are stored and vacant."""
    nominees = defaultdict[str, list[LivePod]](list)
    amounts = defaultdict[str, Counter[Cell]](Counter)
    for pod in workload.pods:
        if pod.key in grant.places:
            holding = grant.places[pod.key]
            nominees[holding.node or ""].append(pod)
            amounts[holding.node or ""].update(holding.uses)

    def successor(victim: str) -> str:
        """Return the node whose room follows the victim: its own, or one that needs its pool, or any."""
        held = mirror.claims[victim].holding
        return max(
            nominees, key=lambda node: (node == held.node, not amounts[node].keys().isdisjoint(held.uses))
        )

    successors = {victim: successor(victim) for victim in grant.victims}
    for node, pods in nominees.items():
        held_for = {
            "nominees": [{"uid": pod.uid, "devices": grant.places[pod.key].cards} for pod in pods],
            "after": sorted(victim for victim, heir in successors.items() if heir == node),
            "among": len(grant.places),
            "closed": bool(workload.gang),
            "patient": patient,
        }
        if node in grant.unblocked:
            victims = (key for key in grant.victims if mirror.claims[key].node == node)
            held_for["keepsOut"] = sorted(set(map(namespace_of, victims)))
        yield (
            Consumer.nomination(name_in(workload.name), pods, held_for),
            Holding(node, dict(amounts[node]), {}),
        )
