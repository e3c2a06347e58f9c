"""The PCI bus as sysfs shows it, and where a card sits on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kubeplace.api.reports import Card, Usage
from kubeplace.discovery.values import number, pci_address

DISPLAY, ACCELERATOR = "0x03", "0x12"


@dataclass(frozen=True)
class Findings:
    cards: Sequence[Card] = ()
    problems: Sequence[str] = ()
    # By a card's id.
    usage: Mapping[str, Usage] = field(default_factory=dict)


def attribute(file: Path) -> str:
    """Return the file's text, or "": a driver's attributes come and go, and fail while it is busy."""
    try:
        return file.read_text(errors="replace").replace("\0", "").strip()
    except OSError:
        return ""


@dataclass(frozen=True)
class Function:
    """One PCI function. A card may have several."""

    address: str
    folder: Path
    vendor: str
    pci_class: str

    def read(self, name: str) -> str:
        return attribute(self.folder / name)

    def find(self, *patterns: str) -> list[Path]:
        return sorted(found for pattern in patterns for found in self.folder.glob(pattern))

    @property
    def driver(self) -> str | None:
        link = self.folder / "driver"
        return link.readlink().name if link.is_symlink() else None

    @property
    def slot(self) -> str:
        return self.address.rpartition(".")[0]

    @property
    def root_port(self) -> str | None:
        """Return its PCIe root port. Traffic between two functions under one stays below the host bridge."""
        return next((part for part in self.folder.parent.parts if pci_address(part)), None)


def pci_functions(sysfs: Path) -> list[Function]:
    """Return the PCI functions, except those that are set aside for virtual machines."""
    functions = [
        Function(link.name, link.resolve(), attribute(link / "vendor"), attribute(link / "class"))
        for link in sorted(sysfs.glob("bus/pci/devices/*"))
    ]
    return [function for function in functions if function.driver not in ("vfio-pci", "pci-stub")]


def located(cards: Sequence[Card], functions: Sequence[Function]) -> list[Card]:
    """Return the cards with their NUMA nodes and PCIe neighbours, where sysfs knows them."""
    by_address = {function.address: function for function in functions}
    places = {card.id: by_address[card.pci_address] for card in cards if card.pci_address in by_address}
    ports = {identity: function.root_port for identity, function in places.items()}

    def locate(card: Card) -> Card:
        numa = number(places[card.id].read("numa_node"))
        numa = card.numa_node if numa is None else numa
        port = ports[card.id]
        peers = [other for other in ports if port and ports[other] == port and other != card.id]
        return card.model_copy(update={"numa_node": numa, "pcie_peers": peers or card.pcie_peers})

    return [locate(card) if card.id in places else card for card in cards]
