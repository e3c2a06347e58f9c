"""CPU, memory and ephemeral storage, counted as Kubernetes counts them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import ceil

from kubeplace.api.pods import Container, Quantities, Resources
from kubeplace.placement.amounts import ONE, Amount, parse_quantity
from kubeplace.placement.errors import InputError
from kubeplace.placement.names import DISK, MEMORY, VCPU
from kubeplace.placement.providers import UNLIMITED

MIB = 2**20
# Kubernetes' name: the resource class, and the size of its unit.
NATIVE = {"cpu": (VCPU, 1), "memory": (MEMORY, MIB), "ephemeral-storage": (DISK, 2**30)}
_POD_LEVEL = ("cpu", "memory")


def read_quantity(name: str, value: object) -> Fraction:
    try:
        return parse_quantity(value)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def thousandths(quantities: Mapping[str, object]) -> Counter[str]:
    """Of a core or of a byte, by Kubernetes' name."""
    return Counter(
        {name: ceil(read_quantity(name, quantities[name]) * ONE) for name in NATIVE if name in quantities}
    )


def to_classes(amounts: Counter[str]) -> dict[str, Amount]:
    """Rounded down, for nodes and pods alike, so that pods which fill a node to the byte fit the ledger too.

    The kubelet and kube-scheduler hold pods to the exact bytes.
    """
    return {
        resource_class: min(amounts[name] // unit, UNLIMITED)
        for name, (resource_class, unit) in NATIVE.items()
        if amounts[name] >= unit
    }


def pod_total(
    containers: Sequence[Container],
    init_containers: Sequence[Container],
    pod_level: Resources | None,
    overhead: Quantities,
    granted: Mapping[str, Sequence[Quantities]],
    resize_refused: bool,
) -> dict[str, Amount]:
    """`granted` is what the kubelet reports for each container, which differs during an in-place resize."""

    def of(container: Container) -> Counter[str]:
        wanted, reports = thousandths(container.resources.wanted()), granted.get(container.name, ())
        if reports and resize_refused:
            wanted = Counter({name: amount for name, amount in wanted.items() if name not in _POD_LEVEL})
        for report in reports:
            wanted |= thousandths(report)
        return wanted

    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in init_containers:
        if container.is_sidecar:
            sidecars += of(container)
        else:
            peak |= sidecars + of(container)
    total = sum(map(of, containers), sidecars) | peak
    if pod_level:
        # A pod-level request defaults to the containers' sum, and only without one to the limit.
        limits = {name: amount for name, amount in thousandths(pod_level.limits).items() if not total[name]}
        for name, amount in (limits | thousandths(pod_level.requests)).items():
            if name in _POD_LEVEL:
                total[name] = amount
    return to_classes(total + thousandths(overhead))
