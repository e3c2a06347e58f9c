"""Answers any `Question` from one snapshot, for the command line, the visibility API and the console."""

import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from kubeplace.advisor.boundary import looks_at_other_namespaces
from kubeplace.advisor.card_map import NOT_MEASURED, Cards, CardUse
from kubeplace.advisor.explanations import POD_WORDS, Explanations
from kubeplace.advisor.fit import fit_on
from kubeplace.advisor.forecast import forecast
from kubeplace.advisor.history import history
from kubeplace.advisor.positions import position_of
from kubeplace.advisor.quota_states import quota_states
from kubeplace.advisor.timeline import Spans
from kubeplace.advisor.usage import scope, usage
from kubeplace.advisor.waiting_list import WaitingList
from kubeplace.advisor.workload_names import kind_words, workload_name
from kubeplace.api.names import Json
from kubeplace.api.usage_records import UsageSpec
from kubeplace.cluster.visibility import Question
from kubeplace.placement.errors import InputError, as_input_error, quote
from kubeplace.scheduling.snapshot import Snapshot, is_named
from kubeplace.state.manifests import parse_manifests


class Advisor:
    """What several answers share is worked out when it is first needed, or by `prepare`."""

    def __init__(
        self,
        world: Snapshot,
        records: Callable[[], Iterable[UsageSpec]] = tuple,
        use: CardUse = NOT_MEASURED,
        rack_label: str = "",
    ) -> None:
        self._world, self._records, self._use, self._rack_label = world, records, use, rack_label

    @cached_property
    def _starts(self) -> dict[str, datetime]:
        return forecast(self._world, datetime.now(UTC))

    @cached_property
    def _cards(self) -> Cards:
        return Cards(self._world, self._use, self._rack_label)

    @cached_property
    def _spans(self) -> Spans:
        return Spans(self._world, time.time())

    def prepare(self) -> None:
        _ = self._cards, self._spans, self._starts, position_of(self._world, "")

    def answer(self, question: Question, *, is_tenant: bool = False) -> Mapping[str, Any]:
        """Raises InputError. A tenant sees the question's namespace alone."""
        world, namespace = self._world, question.namespace
        if is_tenant and not namespace:
            raise InputError("a tenant's question must name its namespace")
        world.viewer = namespace if is_tenant else ""
        match question.resource:
            case "cards":
                return self._cards.view(question)
            case "queue":
                return {
                    "workloads": WaitingList(world, self._starts).rows(namespace or None, question.window)
                }
            case "timeline":
                return self._spans.view(namespace)
            case "usage":
                return usage(world, scope(namespace, question.selector), question.user_key)
            case "history":
                return history(self._records(), question)
            case "quotas":
                return {"quotas": quota_states(world, namespace)}
            case "explanations":
                return self._explained(question)
            case "fits":
                return fit_on(world, parse_manifests(question.manifests), namespace or "default")

    def _explained(self, question: Question) -> Mapping[str, Any]:
        name, namespace = question.name, question.namespace
        explanations = Explanations(self._world, self._starts, self._own_copies(question))
        if not name:
            return {"pods": list(explanations.waiting(scope(namespace, question.selector)))}
        if not namespace:
            raise InputError(f"ask about {quote(name)} in its namespace")
        # Here the part before a slash is never a namespace, which might be another tenant's.
        kind, named = name.rpartition("/")[0], workload_name(name)
        if kind.lower() in POD_WORDS:
            return explanations.one(name, namespace)
        if named is None:
            raise InputError(f"{quote(kind)} is not a kind of workload, which are {', '.join(kind_words())}")
        return explanations.of_workload(named, namespace)

    def _own_copies(self, question: Question) -> list[Json]:
        """Return what the asker has brought. A pod that a tenant may not suppose is left out."""
        given = parse_manifests(question.manifests)
        for number, item in enumerate(given, start=1):
            if not (is_named(item) and question.namespace in ("", item["metadata"].get("namespace"))):
                raise InputError(f"object {number} has no kind, no name, or another namespace")
        if not self._world.viewer:
            return given
        with as_input_error():
            return [item for item in given if not (item["kind"] == "Pod" and looks_at_other_namespaces(item))]
