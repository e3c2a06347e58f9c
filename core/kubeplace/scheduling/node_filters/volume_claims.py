"""The PersistentVolumeClaims of a pod, as all the volume plugins need them."""

from kubeplace.api.names import Json
from kubeplace.placement.keys import claim_key
from kubeplace.scheduling.node_filters.footprints import claim_name
from kubeplace.scheduling.node_filters.incoming import Incoming
from kubeplace.scheduling.node_filters.objects import ClusterObjects, VolumeClaim

VOLUMES = "volumes"


def resolve_claims(pod: Incoming) -> tuple[list[VolumeClaim], str]:
    """Return the claims that can be checked, and why the pod can go to no node at all, if that is so.

    A pod that the API server has not stored yet may bring its claims along, so none is held against it.
    """
    manifest, objects = pod.manifest, pod.objects
    stored = "phase" in (manifest.get("status") or {})
    found: dict[str, VolumeClaim] = {}
    for volume in manifest["spec"].get("volumes") or ():
        name = claim_name(manifest, volume)
        if not name:
            continue
        key = claim_key(pod.footprint.namespace, name)
        claim = objects.claims.get(key)
        if volume.get("ephemeral") and not stored:
            claim = _from_template(pod, name, volume["ephemeral"]["volumeClaimTemplate"])
        kind, fault = _fault(claim, objects)
        if claim and volume.get("ephemeral") and stored and claim.owner != manifest["metadata"].get("uid"):
            kind, fault = "PersistentVolumeClaim", "was not made for this pod"
        if claim and not fault:
            found[key] = claim
        elif stored and kind in objects.known:
            return [], f"The PersistentVolumeClaim {name} {fault}"
        else:
            pod.unchecked.append(VOLUMES)
    return list(found.values()), ""


def _fault(claim: VolumeClaim | None, objects: ClusterObjects) -> tuple[str, str]:
    """Return the kind that must be known to be sure of it, and why no pod can use the claim now."""
    if claim is None or claim.fault:
        return "PersistentVolumeClaim", claim.fault if claim else "does not exist"
    if claim.bound:
        missing = claim.volume not in objects.volumes
        return "PersistentVolume", f"is bound to {claim.volume}, which does not exist" if missing else ""
    storage_class = objects.classes.get(claim.storage_class)
    waits = storage_class and storage_class.waits_for_pod and not claim.volume
    return "StorageClass", "" if waits else "is not bound yet"


def _from_template(pod: Incoming, name: str, template: Json) -> VolumeClaim:
    metadata = (template.get("metadata") or {}) | {"namespace": pod.footprint.namespace, "name": name}
    spec = {"storageClassName": pod.objects.default_class()} | template["spec"]
    # Its key is not that of the claim which a pod of the same name may have now.
    return VolumeClaim.read({"metadata": metadata, "spec": spec})._replace(key=f"{name} (new)")
