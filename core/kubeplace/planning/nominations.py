"""A grant as Allocations: one room on each of its nodes, for all the pods that are to go there."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from kubeplace.api import names
from kubeplace.api.holdings import Holding, LivePod
from kubeplace.api.mirror import Mirror
from kubeplace.api.names import Json, derived
from kubeplace.placement.providers import Cell
from kubeplace.planning.grants import Grant
from kubeplace.planning.petitions import Petition


def nominations(mirror: Mirror, petition: Petition, grant: Grant, *, patient: bool) -> Iterator[Json]:
    """A gang's are closed until all of them are stored and vacant."""
    on_node, left = defaultdict[str, list[LivePod]](list), set(grant.victims)
    for pod in petition.pods:
        if holding := grant.places.get(pod.key):
            on_node[holding.node or ""].append(pod)
    for node, pods in on_node.items():
        uses = Counter[Cell]()
        for pod in pods:
            uses.update(grant.places[pod.key].uses)
        after = {key for key in left if not uses.keys().isdisjoint(mirror.claims[key].holding.uses)}
        left -= after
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
