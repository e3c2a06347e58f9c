"""Reads `nvidia-smi topo -m`. Its rows have no UUIDs: they are in the order of the tool's other listings."""

import re
from itertools import takewhile

from kubeplace.api.names import NVIDIA_GPU
from kubeplace.api.reports import Card
from kubeplace.discovery.values import bounded, number, reading, terminal_lines
from kubeplace.placement.errors import InputError, quote

_SOURCE = "nvidia-smi topo -m"
_GPU = re.compile(r"GPU\d+")
_LINK = re.compile(r"X|NV\d+|PIX|PXB|PHB|NODE|SYS|SOC|N/A")


def read_topology(text: str) -> list[Card]:
    """Return a card for each row, with the row's name as its id. Pasted tabs may have become spaces."""
    lines = [line.split() for line in terminal_lines(text)]
    with reading(_SOURCE):
        header = next((cells for cells in lines if cells[0] == "GPU0" and cells[1:2] != ["X"]), None)
        if header is None:
            raise InputError("it has no heading that starts with GPU0")
        gpus = list(takewhile(_GPU.fullmatch, header))
        devices = list(takewhile(lambda cell: cell != "CPU", header))
        rows = {cells[0]: cells[1:] for cells in lines if cells is not header}
        has_numa = "NUMA Affinity" in " ".join(header)
        if len(set(gpus)) < bounded(len(gpus)):
            raise InputError("its heading names a GPU twice")
        return [
            _card(index, gpus, rows.get(name, []), len(devices) + 1 if has_numa else None)
            for index, name in enumerate(gpus)
        ]


def _card(index: int, gpus: list[str], cells: list[str], numa_column: int | None) -> Card:
    if len(cells) < len(gpus):
        raise InputError(f"the row of {gpus[index]} is missing or cut short")
    links = dict(zip(gpus, cells, strict=False))
    odd = [link for link in links.values() if not _LINK.fullmatch(link)]
    if odd:
        raise InputError(f"the row of {gpus[index]} has {quote(odd[0])}, which is no kind of link")
    return Card(
        kind="GPU",
        vendor="nvidia",
        index=index,
        id=gpus[index],
        resources=[NVIDIA_GPU],
        numa_node=number(cells[numa_column]) if numa_column and numa_column < len(cells) else None,
        nvlink_peers=[peer for peer, link in links.items() if link.startswith("NV")],
        pcie_peers=[peer for peer, link in links.items() if link in ("PIX", "PXB")],
    )


def with_topology(cards: list[Card], text: str) -> list[Card]:
    rows = read_topology(text)
    if len(rows) != len(cards):
        raise InputError(f"{_SOURCE}: it has {len(rows)} GPUs, and the other input {len(cards)}")
    ids = {row.id: card.id for row, card in zip(rows, cards, strict=True)}
    linked = []
    for row, card in zip(rows, cards, strict=True):
        nvlink = [ids[peer] for peer in row.nvlink_peers]
        pcie = [ids[peer] for peer in row.pcie_peers]
        update = {"numa_node": row.numa_node, "nvlink_peers": nvlink, "pcie_peers": pcie}
        linked.append(card.model_copy(update=update))
    return linked
