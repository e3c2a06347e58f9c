"""Host ports: kube-scheduler's NodePorts."""

from collections.abc import Hashable, Iterator

from kubeplace.scheduling.node_filters.footprints import EVERY_ADDRESS, IN_USE, Footprint, host_ports
from kubeplace.scheduling.node_filters.incoming import Check, Incoming
from kubeplace.scheduling.node_filters.placed import PORTS
from kubeplace.scheduling.node_filters.rule import Refusal, Rule

_TAKEN = Rule("NodePorts", "A host port is taken")


def prepare(pod: Incoming) -> Check | None:
    """Two uses of a port collide if they are on one address, or if either is on every address."""
    uses = set[Hashable]()
    for protocol, port, address in host_ports(pod.manifest["spec"]):
        addresses = [IN_USE] if address == EVERY_ADDRESS else [address, EVERY_ADDRESS]
        uses.update((protocol, port, one) for one in addresses)
    colliding = frozenset(uses)

    def collides(other: Footprint) -> bool:
        return not colliding.isdisjoint(other.ports)

    def check() -> Iterator[Refusal]:
        yield _TAKEN, pod.placed.tally(("ports", colliding), lambda: [(PORTS, "")], collides) > 0

    return check if colliding else None
