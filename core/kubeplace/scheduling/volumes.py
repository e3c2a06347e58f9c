"""The nodes on which a pod's volumes can be mounted."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.node_filters import admits, labels_of
from kubeplace.scheduling.snapshot import name_of
from kubeplace.state.pods import claim_key

_TOPOLOGY = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"


def claims_of(pod: Json) -> Iterator[str]:
    for volume in pod["spec"].get("volumes") or ():
        if claim := volume.get("persistentVolumeClaim"):
            yield claim_key(pod["metadata"].get("namespace", "default"), claim["claimName"])


class Volumes:
    """`pods` are those whose use of a volume binds it to their node."""

    def __init__(self, nodes: Mapping[str, Json], pods: Sequence[Json], storage: Sequence[Json]) -> None:
        self._nodes = nodes
        self._claims = {name_of(item): item for item in storage if item["kind"] == "PersistentVolumeClaim"}
        self._volumes = {
            item["metadata"]["name"]: item for item in storage if item["kind"] == "PersistentVolume"
        }
        self._users: dict[str, Counter[str]] = {}
        self._reach: dict[str, Mask] = {}
        for pod in pods:
            for claim in set(claims_of(pod)) if pod["spec"].get("nodeName") else ():
                self._users.setdefault(claim, Counter())[pod["spec"]["nodeName"]] += 1

    def allowed(self, pod: Json) -> Mask:
        """Raises InputError where only a provisioner could tell."""
        if any("ephemeral" in volume for volume in pod["spec"].get("volumes") or ()):
            raise InputError("its ephemeral volume would be made anew, wherever its provisioner can")
        allowed = np.ones(len(self._nodes), np.bool_)
        for key in claims_of(pod):
            claim = self._claims.get(key, {}).get("spec", {})
            if (name := claim.get("volumeName")) not in self._volumes:
                raise InputError(f"its PersistentVolumeClaim {key} is not bound to a volume")
            if name not in self._reach:
                self._reach[name] = np.array(
                    [_reaches(self._volumes[name], n) for n in self._nodes.values()], np.bool_
                )
            allowed &= self._reach[name]
            others = self._users.get(key, Counter()) - Counter([pod["spec"].get("nodeName", "")])
            if others and not {"ReadWriteMany", "ReadOnlyMany"} & set(claim.get("accessModes") or ()):
                allowed &= np.array([node in others for node in self._nodes], np.bool_)
        return allowed


def _reaches(volume: Json, node: Json) -> bool:
    """Volumes from before CSI name their zones in labels, with `__` between several."""
    terms = ((volume["spec"].get("nodeAffinity") or {}).get("required") or {}).get("nodeSelectorTerms")
    own, theirs = labels_of(volume), labels_of(node)
    zoned = all(theirs[key] in own[key].split("__") for key in _TOPOLOGY if key in own and key in theirs)
    return zoned and (not terms or any(admits(term, node) for term in terms))
