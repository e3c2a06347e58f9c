"""How many volumes a CSI driver can attach to a node: kube-scheduler's NodeVolumeLimits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from kubeplace.placement.keys import claim_key
from kubeplace.scheduling.node_filters.footprints import Footprint
from kubeplace.scheduling.node_filters.incoming import Check, Incoming
from kubeplace.scheduling.node_filters.nodes import Counts, NodeTable
from kubeplace.scheduling.node_filters.objects import ClusterObjects, VolumeClaim
from kubeplace.scheduling.node_filters.placed import CLAIMS
from kubeplace.scheduling.node_filters.rule import Refusal, Rule

_UNLIMITED = 2**31


def prepare(pod: Incoming, claims: Sequence[VolumeClaim]) -> Check | None:
    placed, objects = pod.placed, pod.objects
    wanted = defaultdict[str, set[str]](set)
    for driver, handle in filter(None, (_attachment(claim, objects) for claim in claims)):
        wanted[driver].add(handle)
    if wanted and "CSINode" not in objects.known:
        pod.unchecked.append("volume limits")

    def check() -> Iterator[Refusal]:
        attached = placed.sum("attached", lambda: [(CLAIMS, "")], lambda: _Attached(placed.nodes, objects))
        for driver, handles in wanted.items():
            new = placed.nodes.zeros() + len(handles)
            for handle in handles:
                new[list(attached.users.get((driver, handle), ()))] -= 1
            over = (new > 0) & (attached.counts[driver] + new > attached.limits(driver))
            yield Rule("VolumeLimit", f"At its limit of volumes of {driver}"), over

    return check if wanted and objects.attach_limits else None


def _attachment(claim: VolumeClaim, objects: ClusterObjects) -> tuple[str, str] | None:
    """Return the driver and the handle of the claim's volume. One yet to be made goes by its claim."""
    if claim.volume in objects.volumes:
        return objects.volumes[claim.volume].attachment
    if claim.storage_class in objects.classes:
        return objects.classes[claim.storage_class].provisioner, f"claim {claim.key}"
    return None


class _Attached:
    """The volumes of each node's pods. One that several pods use counts once."""

    def __init__(self, nodes: NodeTable, objects: ClusterObjects) -> None:
        self._nodes, self._objects = nodes, objects
        # By driver.
        self.counts = defaultdict[str, Counts](nodes.zeros)
        self._limits: dict[str, Counts] = {}
        # By volume, and then by a node's position: how many pods use it.
        self.users = defaultdict[tuple[str, str], Counter[int]](Counter)

    def add(self, footprint: Footprint, position: int, times: int) -> None:
        for name in footprint.claims:
            claim = self._objects.claims.get(claim_key(footprint.namespace, name))
            volume = _attachment(claim, self._objects) if claim else None
            if volume is None:
                continue
            users = self.users[volume]
            if position not in users:
                self.counts[volume[0]][position] += 1
            users[position] += times
            if not users[position]:
                del users[position]
                self.counts[volume[0]][position] -= 1

    def limits(self, driver: str) -> Counts:
        if driver not in self._limits:
            of_nodes = (self._objects.attach_limits.get(name, {}) for name in self._nodes.position)
            self._limits[driver] = np.array([one.get(driver, _UNLIMITED) for one in of_nodes], np.int64)
        return self._limits[driver]
