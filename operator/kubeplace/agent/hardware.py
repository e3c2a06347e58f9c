"""The node's cards as they were last seen. The probe is a process of its own, so NVML is never held."""

import asyncio
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from kubeplace.agent import cdi
from kubeplace.agent.known import merged
from kubeplace.agent.programs import ProgramError, output_of
from kubeplace.api.reports import Card, Unit, Usage, units

_PROBE_SECONDS = 60
_UPGRADE, _MIG = "nvidia.com/gpu-driver-upgrade-state", "nvidia.com/mig.config.state"
_IDLE_STATES = {_UPGRADE: ("", "upgrade-required", "upgrade-done"), _MIG: ("", "success", "failed")}
_VANISHED = "it has vanished from the node"
NO_SPEC = "no CDI spec has it: run `nvidia-ctk cdi generate --output /var/run/cdi/nvidia.yaml` on the node"


class _Found(BaseModel):
    cards: list[Card] = []
    problems: list[str] = []
    usage: dict[str, Usage] = {}


@dataclass(frozen=True)
class Present:
    card: Card
    unit: Unit
    edits: list[cdi.Edits] | None


def maintenance(labels: Mapping[str, str]) -> str:
    """Return why nothing may open the driver while NVIDIA's GPU Operator works on the node, or ""."""
    busy = (f"{key}={labels[key]}" for key, rest in _IDLE_STATES.items() if labels.get(key, "") not in rest)
    return next((f"paused while the node has the label {label}" for label in busy), "")


class Hardware:
    def __init__(self, node: str, host: Path, sysfs: Path, driver_root: Path) -> None:
        self._node, self._host = node, host
        self._probe = [sys.executable, "-P", "-m", "kubeplace.agent.probe"]
        self._probe += [f"--sysfs={sysfs}", f"--driver-root={driver_root}"]
        self.cards: list[Card] = []
        self.problem = ""
        # By a card's id.
        self.usage: dict[str, Usage] = {}
        # By provider: what the last look found.
        self.present: dict[str, Present] = {}

    async def look(self, stored: list[Card], pause: str) -> None:
        """Probe the cards, but not NVIDIA's during a `pause`. A new agent goes on from the `stored` cards."""
        try:
            command = [*self._probe, "--no-nvidia"] if pause else self._probe
            found = _Found.model_validate_json(await output_of(command, _PROBE_SECONDS))
        except (ProgramError, ValidationError) as error:
            found = _Found(problems=[f"the probe failed: {error}"])
        specs = await asyncio.to_thread(cdi.read_specs, self._host)
        self.problem = (pause or "; ".join(found.problems))[:1000]
        self.cards = merged(self.cards or stored, found.cards, self.problem or _VANISHED)
        self.usage = found.usage
        seen = {(card.kind, card.id) for card in found.cards}
        cards = [card for card in self.cards if (card.kind, card.id) in seen]
        self.present = {
            name: Present(card, unit, cdi.edits_for(specs, card, unit, cards))
            for name, (card, unit) in units(self._node, cards).items()
        }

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
