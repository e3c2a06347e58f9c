"""Whether a node reaches the pod's volumes, or can get them: kube-scheduler's VolumeBinding."""

from collections.abc import Iterator, Sequence

from kubeplace.placement.keys import name_in
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.node_filters.incoming import Incoming
from kubeplace.scheduling.node_filters.node_affinity import admitted
from kubeplace.scheduling.node_filters.nodes import NodeTable
from kubeplace.scheduling.node_filters.objects import ClusterObjects, Volume, VolumeClaim
from kubeplace.scheduling.node_filters.rule import Refusal, Rule
from kubeplace.scheduling.node_filters.terms import MAX_TERMS, matches
from kubeplace.scheduling.node_filters.volume_claims import VOLUMES

NO_PROVISIONER = "", "kubernetes.io/no-provisioner"


def refusals(pod: Incoming, claims: Sequence[VolumeClaim]) -> Iterator[Refusal]:
    nodes, objects = pod.placed.nodes, pod.objects
    for claim in claims:
        if claim.bound:
            rule = Rule("VolumeNodeAffinity", f"Outside the node affinity of the volume {claim.volume}")
            yield rule, ~reaching(objects.volumes[claim.volume], nodes)
    unbound = sorted((claim for claim in claims if not claim.bound), key=lambda claim: claim.size)
    if unbound and ("PersistentVolume" not in objects.known or len(unbound) > MAX_TERMS):
        pod.unchecked.append(VOLUMES)
        return
    # By a free volume's name: the nodes on which a smaller claim of this pod gets it.
    taken: dict[str, Mask] = {}
    for claim in unbound:
        name = name_in(claim.key)
        if claim.selected_node:
            text = f"The volume of the claim {name} is being made for {claim.selected_node}"
            yield Rule("VolumeBinding", text), ~nodes.named([claim.selected_node])
        unserved = nodes.all() if claim.selected_node else ~_served(claim, objects, nodes, taken)
        makeable = _provisionable(claim, objects, nodes)
        text = f"No volume is free or can be made for the claim {name}"
        yield Rule("VolumeBinding", text), unserved & ~makeable
        text = f"Not enough storage of the class {claim.storage_class} for the claim {name}"
        yield Rule("VolumeCapacity", text), unserved & makeable & ~_with_capacity(pod, claim)


def reaching(volume: Volume, nodes: NodeTable) -> Mask:
    """Return the nodes inside the volume's node affinity, which kube-scheduler matches by labels alone."""
    return nodes.all() if volume.terms is None else admitted(volume.terms, nodes, by_name=False)


def _served(claim: VolumeClaim, objects: ClusterObjects, nodes: NodeTable, taken: dict[str, Mask]) -> Mask:
    """Return the nodes on which an existing volume would be bound to the claim: the smallest that will do."""
    fitting = [
        volume
        for volume in objects.volumes.values()
        if volume.claim in ("", claim.key)
        and volume.claim_uid in ("", claim.uid)
        and (volume.storage_class, volume.flavor) == (claim.storage_class, claim.flavor)
        and volume.size >= claim.size
        and not volume.terminating
    ]
    for volume in fitting:
        if volume.claim:
            return reaching(volume, nodes)
    served = nodes.none()
    for volume in sorted(fitting, key=lambda volume: volume.size):
        if (
            volume.available
            and claim.access_modes <= volume.access_modes
            and matches(claim.selector, volume.labels)
        ):
            before = taken.get(volume.name, nodes.none())
            here = reaching(volume, nodes) & ~served & ~before
            if here.any():
                taken[volume.name] = before | here
                served |= here
    return served


def _provisionable(claim: VolumeClaim, objects: ClusterObjects, nodes: NodeTable) -> Mask:
    storage_class = objects.classes[claim.storage_class]
    if storage_class.provisioner in NO_PROVISIONER:
        return nodes.none()
    mask = nodes.none() if storage_class.topologies else nodes.all()
    for topology in storage_class.topologies:
        mask |= nodes.selected(topology)
    return mask


def _with_capacity(pod: Incoming, claim: VolumeClaim) -> Mask:
    nodes, objects = pod.placed.nodes, pod.objects
    provisioner = objects.classes[claim.storage_class].provisioner
    tracked = objects.tracks_capacity.get(provisioner)
    needed = "CSIStorageCapacity" if tracked else "CSIDriver"
    if needed not in objects.known and provisioner not in NO_PROVISIONER:
        pod.unchecked.append("storage capacity")
        return nodes.all()
    if not tracked:
        return nodes.all()
    mask = nodes.none()
    for capacity in objects.capacities.values():
        if capacity.storage_class == claim.storage_class and capacity.size >= claim.size:
            mask |= nodes.selected(capacity.nodes)
    return mask
