"""A grant as Allocations: one room on each of its nodes, for all the pods that are to go there."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kubeplace.api import names
from kubeplace.api.names import Json, derived
from kubeplace.placement.providers import Cell
from kubeplace.scheduling.gangs import Grant
from kubeplace.scheduling.pending import PendingWorkload
from kubeplace.state.claims import Holding
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod


def nominations(mirror: Mirror, petition: PendingWorkload, grant: Grant, *, patient: bool) -> Iterator[Json]:
    """A gang's are closed until all of them are stored and vacant."""
    on_node, amounts = defaultdict[str, list[LivePod]](list), defaultdict[str, Counter[Cell]](Counter)
    for pod in petition.pods:
        if holding := grant.places.get(pod.key):
            on_node[holding.node or ""].append(pod)
            amounts[holding.node or ""].update(holding.uses)

    def successor(key: str) -> str:
        """The room on its own node, or one that needs its pool, or else any."""
        held = mirror.claims[key].holding
        return max(
            on_node, key=lambda node: (node == held.node, not amounts[node].keys().isdisjoint(held.uses))
        )

    successors = {key: successor(key) for key in grant.victims}
    for node, pods in on_node.items():
        uses, after = amounts[node], [key for key, own in successors.items() if own == node]
        holding = Holding(node, dict(uses), {})
        held_for = {
            "nominees": [{"uid": pod.uid, "devices": grant.places[pod.key].cards} for pod in pods],
            "after": sorted(after),
            "among": len(grant.places),
            "closed": bool(petition.gang),
            "patient": patient,
        }
        consumer = {"kind": "Nomination", "name": petition.name.partition("/")[2]}
        yield {
            "apiVersion": names.API_VERSION,
            "kind": "Allocation",
            "metadata": {
                "name": f"nomination-{pods[0].uid}",
                "namespace": pods[0].namespace,
                "labels": {names.NODE: derived(node, names.MAX_LABEL)},
                "annotations": {names.CARDS: holding.describe_cards()},
                "ownerReferences": [
                    {"apiVersion": "v1", "kind": "Pod", "name": p.name, "uid": p.uid} for p in pods
                ],
            },
            "spec": {"consumer": consumer, **holding.spec(), "heldFor": held_for},
        }
