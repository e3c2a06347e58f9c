"""The zone labels of volumes from before CSI: kube-scheduler's VolumeZone."""

from collections.abc import Iterator, Sequence

from kubeplace.placement.keys import name_in
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.node_filters.incoming import Incoming
from kubeplace.scheduling.node_filters.nodes import NodeTable
from kubeplace.scheduling.node_filters.objects import Volume, VolumeClaim
from kubeplace.scheduling.node_filters.rule import Refusal, Rule

_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
# Each label, and the one that stands in for it on a node that lacks it.
_LABELS = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}


def refusals(pod: Incoming, claims: Sequence[VolumeClaim]) -> Iterator[Refusal]:
    """kube-scheduler does not look at the zone labels of an ephemeral volume."""
    volumes = pod.manifest["spec"].get("volumes") or ()
    named = {one["persistentVolumeClaim"]["claimName"] for one in volumes if one.get("persistentVolumeClaim")}
    for claim in claims:
        if claim.bound and name_in(claim.key) in named:
            rule = Rule("VolumeZone", f"Outside the zone of the volume {claim.volume}")
            yield rule, ~in_zone(pod.objects.volumes[claim.volume], pod.placed.nodes)


def in_zone(volume: Volume, nodes: NodeTable) -> Mask:
    """Return the nodes in the volume's zones, and those that have no zone or region at all."""
    inside, zoned = nodes.all(), nodes.none()
    for key, stand_in in _LABELS.items():
        zoned |= nodes.labelled(key)
        zones = str(volume.labels.get(key, "")).split("__")
        if all(zones):
            inside &= nodes.labelled(key, zones) | (~nodes.labelled(key) & nodes.labelled(stand_in, zones))
    return inside | ~zoned
