"""The node's cards as they were last seen. The probe is a process of its own, so NVML is never held."""

import asyncio
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ValidationError

from kubeplace.agent import cdi, driver
from kubeplace.agent.gpu_direct import features_of, gpu_direct_edits
from kubeplace.agent.known import merged
from kubeplace.agent.nvidia_edits import current_specs, derived_edits, device_root
from kubeplace.agent.programs import ProgramError, output_of
from kubeplace.api.gpu_operator import maintenance as maintenance
from kubeplace.api.reports import Card, Unit, Usage, units

_PROBE_SECONDS = 60
_VANISHED = "it has vanished from the node"
NO_SPEC = (
    "no CDI spec has the loaded driver's files and this card's device nodes: switch the GPU Operator's "
    "cdi.enabled on, or run `nvidia-ctk cdi generate --output /var/run/cdi/nvidia.yaml` on the node"
)


class _Found(BaseModel):
    cards: list[Card] = []
    problems: list[str] = []
    usage: dict[str, Usage] = {}


@dataclass(frozen=True)
class Present:
    card: Card
    unit: Unit
    edits: list[cdi.Edits] | None


class Hardware:
    """`driver_root` is where to look for NVIDIA's driver first. `gpu_direct` is None to go by its modules."""

    def __init__(
        self, node: str, host: Path, sysfs: Path, driver_root: Path, gpu_direct: Collection[str] | None = None
    ) -> None:
        self._node, self._host, self._sysfs = node, host, sysfs
        self._stated_root, self._gpu_direct = driver_root, gpu_direct
        self.driver_root = driver_root
        self.cards: list[Card] = []
        self.problem = ""
        # A sentence for each kind of device that should go with NVIDIA's cards and is not there, and
        # for each reason why a card has no edits.
        self.lacking: list[str] = []
        # By a card's id.
        self.usage: dict[str, Usage] = {}
        # By provider: what the last look found.
        self.present: dict[str, Present] = {}

    async def look(self, stored: list[Card], pause: str) -> None:
        """Probe the cards, but not NVIDIA's during a `pause`. A new agent goes on from the `stored` cards."""
        found = await self._probe(paused=bool(pause))
        problem = (pause or "; ".join(found.problems))[:1000]
        known = merged(self.cards or stored, found.cards, problem or _VANISHED)
        seen = {(card.kind, card.id) for card in found.cards}
        there = [card for card in known if (card.kind, card.id) in seen]
        self.present, self.lacking = await asyncio.to_thread(self._with_edits, there)
        self.cards, self.problem, self.usage = known, problem, found.usage

    async def _probe(self, *, paused: bool) -> _Found:
        command = [sys.executable, "-P", "-m", "kubeplace.agent.probe", f"--sysfs={self._sysfs}"]
        if paused:
            command.append("--no-nvidia")
        else:
            self.driver_root = driver.find_root(self._host, self._stated_root)
            command.append(f"--driver-root={self.driver_root}")
        try:
            return _Found.model_validate_json(await output_of(command, _PROBE_SECONDS))
        except (ProgramError, ValidationError) as error:
            return _Found(problems=[f"the probe failed: {error}"])

    def _with_edits(self, cards: list[Card]) -> tuple[dict[str, Present], list[str]]:
        """Return each card and slice with what a container needs for it, and what is `lacking`."""
        host, present, lacking = self._host, {}, list[str]()
        skipped: list[str] = []
        version = driver.loaded_version(self._sysfs)
        specs = current_specs(host, cdi.read_specs(host, skipped.append), version, skipped.append)
        features = features_of(self._sysfs) if self._gpu_direct is None else self._gpu_direct
        # They are the same for all cards whose device nodes are under one root.
        direct_edits = cache(lambda root: gpu_direct_edits(host, root, self.driver_root, features))
        for name, (card, unit) in units(self._node, cards).items():
            edits = cdi.edits_for(specs, card, unit, cards)
            if card.vendor == "nvidia":
                edits = edits or derived_edits(host, specs, card, unit)
                if edits and features:
                    more, lacking = direct_edits(device_root(edits) or "")
                    edits = [*edits, more]
            present[name] = Present(card, unit, edits)
        serving = (one for one in present.values() if not (one.unit is one.card and one.card.partitioned))
        if any(one.edits is None for one in serving):
            lacking += [f"cards cannot be handed over: {why}" for why in skipped or [NO_SPEC]]
        return present, lacking

    def forget_vanished(self) -> None:
        self.cards = [card for card in self.cards if card.problem != _VANISHED]

    def deliverable(self) -> list[Card]:
        """Return the cards, with a problem on each that could not be handed to a container."""
        lost = {id(found.unit) for found in self.present.values() if found.edits is None}

        def marked(unit: Unit) -> dict[str, object]:
            return {"problem": NO_SPEC} if id(unit) in lost and not unit.problem else {}

        return [
            card.model_copy(
                update={"slices": [part.model_copy(update=marked(part)) for part in card.slices]}
                | ({} if card.partitioned else marked(card))
            )
            for card in self.cards
        ]
