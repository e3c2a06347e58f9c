"""An administrator's rules in CEL. They are interpreted, and never turned into Python."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

from kubeplace.api.audits import CelRule
from kubeplace.api.names import Json
from kubeplace.placement.amounts import ONE
from kubeplace.placement.errors import InputError
from kubeplace.placement.measure import cards_held
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.state.claims import Holding

_VARIABLES = "pod", "node", "cards", "neighbours"


class Rules:
    def __init__(self, world: Snapshot, rules: Sequence[CelRule]) -> None:
        if not find_spec("celpy"):
            raise InputError("rules in CEL need an extra: install kubeplace with [cel] or [all]")
        import celpy

        self._world, self._cel = world, celpy
        self._programs: list[tuple[CelRule, Any]] = []
        self._objects: dict[int, Any] = {}
        environment = celpy.Environment(runner_class=celpy.InterpretedRunner)
        for rule in rules:
            try:
                self._programs.append((rule, environment.program(environment.compile(rule.expression))))
            except celpy.CELParseError as error:
                where = f"line {error.line}, column {error.column}"
                raise InputError(f"the rule {rule.name} is not CEL: see {where}") from None
        # Only what a rule names is worth converting.
        self.uses = {name for name in _VARIABLES if any(name in rule.expression for rule in rules)}

    def broken(self, key: str, holding: Holding, neighbours: Sequence[str]) -> Iterator[tuple[CelRule, str]]:
        """Each rule that is not true of this placement. The text is why it has no value, if it has none."""
        pods = self._world.pods
        values = {"pod": self._object(pods[key]), "node": self._object(self._world.nodes[holding.node or ""])}
        if "cards" in self.uses:
            values["cards"] = self._cel.json_to_cel([self._card(card, holding) for card in holding.cards])
        if "neighbours" in self.uses:
            others = (self._object(pods[other]) for other in neighbours if other in pods and other != key)
            values["neighbours"] = self._cel.celtypes.ListType(others)
        for rule, program in self._programs:
            try:
                result = program.evaluate(values)
            except Exception as error:  # the interpreter lets type and recursion errors through
                yield (
                    rule,
                    " ".join(str(error.args[0] if error.args else error).split())[:200].partition(" (in ")[0],
                )
            else:
                if not isinstance(result, bool | self._cel.celtypes.BoolType):
                    yield rule, "its value is neither true nor false"
                elif not result:
                    yield rule, ""

    def _object(self, manifest: Json) -> Any:
        """Without its status, and without the node that it is on today."""
        if id(manifest) not in self._objects:
            metadata = {"labels": {}, "annotations": {}} | manifest["metadata"]
            spec = {key: value for key, value in manifest.get("spec", {}).items() if key != "nodeName"}
            self._objects[id(manifest)] = self._cel.json_to_cel({"metadata": metadata, "spec": spec})
        return self._objects[id(manifest)]

    def _card(self, name: str, holding: Holding) -> Json:
        forest = self._world.mirror.ledger.forest
        provider = forest.providers.get(name)
        own = {cell: amount for cell, amount in holding.uses.items() if cell[0] == name}
        return {
            "name": name,
            "model": (provider and provider.device and provider.device.model) or "",
            "traits": sorted(provider.traits) if provider else [],
            "share": float(cards_held(forest, own) / ONE),
        }
