"""The nodes to which a pod's volumes can follow it when a plan moves it.

This is stricter than kube-scheduler, which sends a pod to a node although its volume is attached to another.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError
from kubeplace.placement.keys import claim_key
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.node_filters.nodes import NodeTable
from kubeplace.scheduling.node_filters.objects import ClusterObjects
from kubeplace.scheduling.node_filters.volume_binding import reaching
from kubeplace.scheduling.node_filters.volume_zone import in_zone


def claims_of(pod: Json) -> Iterator[str]:
    """Yield the keys of the PersistentVolumeClaims that the pod names."""
    for volume in pod["spec"].get("volumes") or ():
        if claim := volume.get("persistentVolumeClaim"):
            yield claim_key(pod["metadata"].get("namespace", "default"), claim["claimName"])


class Volumes:
    """`pods` are those whose use of a volume binds it to their node."""

    def __init__(self, nodes: Mapping[str, Json], pods: Sequence[Json], storage: Sequence[Json]) -> None:
        self._nodes, self._objects = NodeTable(nodes), ClusterObjects(storage)
        self._users: dict[str, Counter[str]] = {}
        for pod in pods:
            if pod["spec"].get("nodeName"):
                for claim in set(claims_of(pod)):
                    self._users.setdefault(claim, Counter())[pod["spec"]["nodeName"]] += 1

    def allowed(self, pod: Json) -> Mask:
        """Return the nodes that can mount its volumes. Raise InputError if one would have to be made."""
        if any("ephemeral" in volume for volume in pod["spec"].get("volumes") or ()):
            raise InputError("its ephemeral volume would be made anew, wherever its provisioner can")
        allowed = self._nodes.all()
        for key in claims_of(pod):
            claim = self._objects.claims.get(key)
            if claim is None or claim.volume not in self._objects.volumes:
                raise InputError(f"its PersistentVolumeClaim {key} is not bound to a volume that can be read")
            volume = self._objects.volumes[claim.volume]
            allowed &= reaching(volume, self._nodes) & in_zone(volume, self._nodes)
            others = self._users.get(key, Counter()) - Counter([pod["spec"].get("nodeName", "")])
            if others and not {"ReadWriteMany", "ReadOnlyMany"} & claim.access_modes:
                allowed &= self._nodes.named(others)
        return allowed
