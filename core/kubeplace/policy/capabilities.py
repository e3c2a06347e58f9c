"""The filters that match a pod's extra specs with a host's facts, and with its aggregates' metadata."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from kubeplace.placement.errors import quote
from kubeplace.placement.rejections import Rejection
from kubeplace.policy.conditions import condition
from kubeplace.policy.hosts import Hosts
from kubeplace.policy.interfaces import FilterContext, Mask
from kubeplace.policy.variables import NUMBERS, text_of


@dataclass(frozen=True, slots=True)
class SpecUnmet(Rejection):
    scope: str
    key: str
    wanted: str

    def __str__(self) -> str:
        return f"Host does not match {self.scope}:{self.key} {quote(self.wanted)}"


class ComputeCapabilities:
    """Applies a pod's `capabilities:KEY` specs. A key is one of JsonFilter's variables, or a node label."""

    def refuse(self, look: FilterContext) -> Iterator[tuple[Rejection, Mask]]:
        for key, wanted in look.pod.hints.capabilities:
            if key in NUMBERS:
                values, where = np.unique(NUMBERS[key](look.hosts)[look.rows], return_inverse=True)
                holds = condition(wanted)
                met = np.array([holds(f"{value:.15g}") for value in values.tolist()], np.bool_)[where]
            else:
                test = partial(_label_matches, look.hosts, key, wanted)
                met = look.hosts.column(("capability", key, wanted), test, np.bool_)[look.rows]
            yield SpecUnmet("capabilities", key, wanted, curable=key in NUMBERS), ~met


class AggregateExtraSpecs:
    def refuse(self, look: FilterContext) -> Iterator[tuple[Rejection, Mask]]:
        for key, wanted in look.pod.hints.aggregate_specs:
            test = partial(_metadata_matches, look.hosts, key, wanted)
            met = look.hosts.column(("aggregate spec", key, wanted), test, np.bool_)[look.rows]
            yield SpecUnmet("aggregate_instance_extra_specs", key, wanted), ~met


def _label_matches(hosts: Hosts, key: str, wanted: str, node: str) -> bool:
    value = text_of(hosts, key, node)
    return value is not None and condition(wanted)(value)


def _metadata_matches(hosts: Hosts, key: str, wanted: str, node: str) -> bool:
    """Return whether one of the node's aggregates matches. As in Nova, commas separate several values."""
    texts = (aggregate.metadata[key] for aggregate in hosts.aggregates_of(node) if key in aggregate.metadata)
    return any(condition(wanted)(value.strip()) for text in texts for value in text.split(","))
