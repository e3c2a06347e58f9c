"""What a placed pod means to the pods that come after it."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from math import ceil
from sys import intern
from weakref import WeakValueDictionary

from msgspec import Struct

from kubeplace.api.names import NATIVE, PREFIX, Json, is_vendor_card
from kubeplace.placement.amounts import MAX_UNITS, parse_quantity
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.node_filters.terms import (
    MAX_TERMS,
    Labels,
    Term,
    labels_of,
    namespace_of_pod,
    read_terms,
)
from kubeplace.workload import aliases
from kubeplace.workload.native import peak_of
from kubeplace.workload.pods import Container, Quantities, read_pod

EVERY_ADDRESS = "0.0.0.0"
# Stands for a port's use on whatever address, and for a disk's use in whatever mode.
IN_USE = "in use"
WRITTEN = "written"

_NONE: frozenset[Hashable] = frozenset()
_NO_NAMES: frozenset[str] = frozenset()
_NO_TERMS: frozenset[Term] = frozenset()
_TERMS = WeakValueDictionary[int, frozenset[Term]]()
_DISK_NAMES = {"gcePersistentDisk": "pdName", "awsElasticBlockStore": "volumeID", "iscsi": "iqn"}


class Footprint(Struct, frozen=True, gc=False):
    """The operator keeps one for every pod, so what is empty is shared."""

    namespace: str
    labels: Labels
    terminating: bool = False
    # (protocol, port, address) and (protocol, port, IN_USE).
    ports: frozenset[Hashable] = _NONE
    # Only those that the ledger does not count.
    resources: Mapping[str, int] | None = None
    anti_affinity: frozenset[Term] = _NO_TERMS
    # The names of its PersistentVolumeClaims, those of its ephemeral volumes included.
    claims: frozenset[str] = _NO_NAMES
    # (disk, IN_USE), and (disk, WRITTEN) unless it only reads.
    disks: frozenset[Hashable] = _NONE


def footprint_of(pod: Json) -> Footprint:
    """Return the pod's footprint. One that cannot be read still counts as a pod."""
    try:
        return read_footprint(pod)
    except (InputError, AttributeError, LookupError, TypeError):
        return Footprint("", {})


def read_footprint(pod: Json) -> Footprint:
    """Return the pod's footprint, or raise whatever a malformed pod causes."""
    spec = pod["spec"]
    ports = {(*port, use) for *port, address in host_ports(spec) for use in (address, IN_USE)}
    claims, disks = _NO_NAMES, set[Hashable]()
    if spec.get("volumes"):
        claims = frozenset(filter(None, (claim_name(pod, volume) for volume in spec["volumes"])))
        for disk, written in inline_disks(spec):
            disks.update([(disk, IN_USE), (disk, WRITTEN)] if written else [(disk, IN_USE)])
    return Footprint(
        intern(namespace_of_pod(pod)),
        _checked(labels_of(pod)),
        bool(pod["metadata"].get("deletionTimestamp")),
        frozenset(ports) or _NONE,
        _foreign_totals(pod) or None,
        _shared(read_terms(pod, "podAntiAffinity")) if spec.get("affinity") else _NO_TERMS,
        claims or _NO_NAMES,
        frozenset(disks) or _NONE,
    )


def _checked(labels: Labels) -> Labels:
    if not all(isinstance(value, str) for value in labels.values()):
        raise InputError("a label's value is not text")
    return labels


def _shared(terms: frozenset[Term]) -> frozenset[Term]:
    """Return one object for the equal terms of a workload's replicas."""
    known = _TERMS.setdefault(hash(terms), terms)
    return known if known == terms else terms


def host_ports(spec: Json) -> Iterator[tuple[str, int, str]]:
    """Yield the protocol, the number and the address of each port that the pod holds while it runs."""
    sidecars = (one for one in spec.get("initContainers") or () if one.get("restartPolicy") == "Always")
    # The API server fills hostPort in on the host's network, but a file has not been there yet.
    field = "containerPort" if spec.get("hostNetwork") else "hostPort"
    for container in (*(spec.get("containers") or ()), *sidecars):
        for port in container.get("ports") or ():
            if port.get(field):
                yield port.get("protocol") or "TCP", port[field], port.get("hostIP") or EVERY_ADDRESS


def claim_name(pod: Json, volume: Json) -> str:
    """Return the name of the PersistentVolumeClaim behind one of the pod's volumes, or an empty text."""
    if volume.get("ephemeral"):
        return f"{pod['metadata'].get('name')}-{volume['name']}"
    return str(volume["persistentVolumeClaim"]["claimName"]) if volume.get("persistentVolumeClaim") else ""


def inline_disks(spec: Json) -> Iterator[tuple[Hashable, bool]]:
    """Yield each disk that the pod names without a claim, and whether it needs the disk for itself."""
    for volume in spec.get("volumes") or ():
        for kind in _DISK_NAMES.keys() & volume.keys():
            shared = volume[kind].get("readOnly") and kind != "awsElasticBlockStore"
            yield (kind, volume[kind][_DISK_NAMES[kind]]), not shared
        image = volume.get("rbd")
        if image:
            for monitor in image["monitors"]:
                yield (monitor, image.get("pool") or "rbd", image["image"]), not image.get("readOnly")


def foreign_requests(pod: Json) -> Quantities:
    """Return, for each resource that the ledger does not count, what one of the pod's containers asks."""
    read = read_pod(pod).spec
    asked = (
        item for one in (*read.init_containers, *read.containers) for item in one.resources.wanted().items()
    )
    return {name: amount for name, amount in asked if _is_foreign(name)}


def _is_foreign(resource: str) -> bool:
    """Return whether the ledger does not count it, as with huge pages or a network card."""
    known = resource in NATIVE or resource in aliases.TABLE or resource.startswith(PREFIX)
    return not (known or is_vendor_card(resource))


def _foreign_totals(pod: Json) -> dict[str, int]:
    """Return the most that the pod needs at once of each resource that the ledger does not count."""
    spec, named = pod["spec"], set[str](pod["spec"].get("overhead") or ())
    for part in (spec, *(spec.get("containers") or ()), *(spec.get("initContainers") or ())):
        resources = part.get("resources") or {}
        named.update(resources.get("requests") or (), resources.get("limits") or ())
    # One more than the limit, so that it shows when some are left out.
    foreign = sorted(filter(_is_foreign, named))[: MAX_TERMS + 1]
    if not foreign:
        return {}
    parts = "containers", "initContainers", "overhead", "resources"
    read = read_pod({"spec": {part: spec[part] for part in parts if spec.get(part)}}).spec
    # Of these resources, only huge pages can be asked for by the pod as a whole.
    of_pod = read.resources.wanted() if read.resources else {}
    totals = {}
    for name in foreign:
        total = peak_of(read.containers, read.init_containers, partial(_asked, name))
        if name in of_pod:
            total = _amount(of_pod[name])
        totals[name] = min(total + _amount(read.overhead.get(name, 0)), MAX_UNITS + 1)
    return {name: total for name, total in totals.items() if total}


def _asked(name: str, container: Container) -> int:
    resources = container.resources
    return _amount(resources.requests.get(name, resources.limits.get(name, 0)))


def _amount(quantity: object) -> int:
    return ceil(parse_quantity(quantity))
