"""Volumes that two pods cannot use at once: kube-scheduler's VolumeRestrictions."""

from collections.abc import Iterator, Sequence

from kubeplace.placement.keys import name_in
from kubeplace.scheduling.node_filters.footprints import IN_USE, WRITTEN, Footprint, inline_disks
from kubeplace.scheduling.node_filters.incoming import Check, Incoming
from kubeplace.scheduling.node_filters.objects import VolumeClaim
from kubeplace.scheduling.node_filters.placed import DISKS, PODS
from kubeplace.scheduling.node_filters.rule import Refusal, Rule

_DISK = Rule("VolumeInUse", "Another pod on the node uses one of its disks")
_CLAIM = Rule("VolumeInUse", "Another pod uses one of its ReadWriteOncePod claims")


def prepare(pod: Incoming, claims: Sequence[VolumeClaim]) -> Check | None:
    placed, namespace = pod.placed, pod.footprint.namespace
    disks = frozenset((disk, IN_USE if own else WRITTEN) for disk, own in inline_disks(pod.manifest["spec"]))
    exclusive = frozenset(name_in(one.key) for one in claims if "ReadWriteOncePod" in one.access_modes)

    def uses_disk(other: Footprint) -> bool:
        return not disks.isdisjoint(other.disks)

    def uses_claim(other: Footprint) -> bool:
        return other.namespace == namespace and not exclusive.isdisjoint(other.claims)

    def check() -> Iterator[Refusal]:
        if disks:
            yield _DISK, placed.tally(("disks", disks), lambda: [(DISKS, "")], uses_disk) > 0
        if exclusive:
            users = placed.tally(("claims", namespace, exclusive), lambda: [(PODS, namespace)], uses_claim)
            # A replacement gets the claim as soon as its predecessor has ended.
            if placed.less(users, pod.predecessor, uses_claim).any():
                yield _CLAIM, placed.nodes.all()

    return check if disks or exclusive else None
