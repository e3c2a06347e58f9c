"""Reads `nvidia-smi -L`, which has the profiles and UUIDs of MIG instances that the XML lacks."""

import re

from kubeplace.api.names import NVIDIA_GPU
from kubeplace.api.reports import Card, Slice
from kubeplace.discovery.nvidia import with_profile
from kubeplace.discovery.values import bounded, reading, terminal_lines
from kubeplace.placement.errors import InputError, quote

_SOURCE = "nvidia-smi -L"
_GPU = re.compile(r"GPU (\d{1,4}): (.{1,200}) \(UUID: ([^\s)]+)\)")
_MIG = re.compile(r"MIG (\S+)\s+Device\s+\d+: \(UUID: ([^\s)]+)\)")


def read_list(text: str) -> list[Card]:
    """Return the cards listed. Other lines, such as a shell's prompt or a warning, are skipped."""
    found: list[tuple[re.Match[str], list[Slice]]] = []
    with reading(_SOURCE):
        for line in terminal_lines(text):
            gpu, mig = _GPU.fullmatch(line), _MIG.fullmatch(line)
            if gpu:
                found.append((gpu, []))
            elif found and mig:
                parent, slices = found[-1]
                slices.append(with_profile(Slice(index=len(slices), id=mig[2]), parent[2], mig[1]))
            elif line.startswith(("GPU", "MIG")):
                raise InputError(f"the line {quote(line)} is cut short or broken")
        if not bounded(len(found)):
            raise InputError("it lists no GPU")
        return [
            Card(
                kind="GPU",
                vendor="nvidia",
                index=int(gpu[1]),
                id=gpu[3],
                model=gpu[2],
                resources=[NVIDIA_GPU],
                partitioned=bool(slices),
                slices=slices,
            )
            for gpu, slices in found
        ]


def with_list(cards: list[Card], text: str) -> list[Card]:
    listed = {card.id: card.slices for card in read_list(text)}

    def named(card: Card) -> Card:
        others = listed.get(card.id, [])
        if len(others) != len(card.slices):
            raise InputError(f"it has {len(others)} MIG devices on {card.id}, and the XML {len(card.slices)}")
        slices = [
            with_profile(part.model_copy(update={"id": other.id}), card.model, other.profile)
            for part, other in zip(card.slices, others, strict=True)
        ]
        return card.model_copy(update={"slices": slices})

    with reading(_SOURCE):
        if listed.keys().isdisjoint(card.id for card in cards):
            raise InputError("it has none of the XML's GPUs")
        return [named(card) for card in cards]
