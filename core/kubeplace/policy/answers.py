"""The filter and weigher that apply a plugin's answers. It is asked beforehand, as nothing here may wait."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kubeplace.placement.rejections import Rejection
from kubeplace.policy.interfaces import FilterContext, Mask, Values, Weigher

# kube-scheduler cuts its message off, and counts equal reasons together.
_MAX_REASONS = 5


@dataclass(frozen=True, slots=True)
class PluginRefuses(Rejection):
    plugin: str
    reason: str

    def __str__(self) -> str:
        return f"Plugin {self.plugin}: {self.reason}"


@dataclass(frozen=True)
class AnswerFilter:
    """Refuses the hosts that a filter plugin refused, or all when a required weigher plugin has failed."""

    plugin: str

    def refuse(self, look: FilterContext) -> Iterator[tuple[Rejection, Mask]]:
        nodes = defaultdict[str, list[str]](list)
        for node, reason in look.pod.answers.get(self.plugin, {}).items():
            if isinstance(reason, str):
                shown = reason in nodes or len(nodes) < _MAX_REASONS
                nodes[reason if shown else "other reasons"].append(node)
        for reason, refused in nodes.items():
            rows = look.hosts.ledger.index.rows(refused)
            yield PluginRefuses(self.plugin, reason), np.isin(look.rows, rows)


class AnswerWeigher(Weigher):
    """A host that the plugin left out has the value 0."""

    def __init__(self, plugin: str) -> None:
        self._plugin = plugin

    def weigh_hosts(self, look: FilterContext) -> Values | None:
        answer = look.pod.answers.get(self._plugin, {})
        given = {node: value for node, value in answer.items() if not isinstance(value, str)}
        if not given:
            return None
        index = look.hosts.ledger.index
        values = np.zeros(len(index.slot_of_row))
        values[index.rows(list(given))] = list(given.values())
        return values[look.rows]
