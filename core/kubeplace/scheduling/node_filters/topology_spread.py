"""Spread constraints with `DoNotSchedule`: kube-scheduler's PodTopologySpread."""

from collections.abc import Iterator

from kubeplace.api.names import Json
from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.node_filters import node_affinity, taints
from kubeplace.scheduling.node_filters.footprints import Footprint
from kubeplace.scheduling.node_filters.incoming import Check, Incoming
from kubeplace.scheduling.node_filters.placed import PODS
from kubeplace.scheduling.node_filters.rule import Refusal, Rule
from kubeplace.scheduling.node_filters.terms import MAX_TERMS, like_own, matches, read_selector


def hard_constraints(pod: Json) -> list[Json]:
    constraints = pod["spec"].get("topologySpreadConstraints") or ()
    return [one for one in constraints if one.get("whenUnsatisfiable") == "DoNotSchedule"]


def prepare(pod: Incoming) -> Check | None:
    given, nodes = hard_constraints(pod.manifest)[:MAX_TERMS], pod.placed.nodes
    if not given:
        return None
    labelled, selected, unlabelled = nodes.all(), nodes.all(), []
    for key in (one["topologyKey"] for one in given):
        labelled &= nodes.labelled(key)
        rule = Rule("TopologyLabel", f"Without the label {key}, over which the pod is spread")
        unlabelled.append((rule, ~nodes.labelled(key)))
    for _, refused in node_affinity.refusals(pod.manifest, nodes):
        selected &= ~refused
    constraints = []
    for one in given:
        counted = labelled.copy()
        if one.get("nodeAffinityPolicy") != "Ignore":
            counted &= selected
        if one.get("nodeTaintsPolicy") == "Honor":
            counted &= taints.tolerated(pod.manifest, nodes)
        constraints.append(_Constraint(pod, one, counted))

    def check() -> Iterator[Refusal]:
        yield from unlabelled
        for constraint in constraints:
            yield constraint.rule, constraint.skewed()

    return check


class _Constraint:
    """Only the `counted` nodes make a domain, and only their pods count in it."""

    def __init__(self, pod: Incoming, given: Json, counted: Mask) -> None:
        self._pod, self._counted, self._max_skew = pod, counted, int(given["maxSkew"])
        key, labels = given["topologyKey"], pod.footprint.labels
        self._selector = read_selector(given.get("labelSelector"))
        if self._selector is not None:
            self._selector += like_own(given.get("matchLabelKeys"), labels)
        self._itself = matches(self._selector, labels)
        self._domains = pod.placed.nodes.domains(key)
        self._eligible = self._domains.sums(counted) > 0
        self._enough_domains = self._eligible.sum() >= int(given.get("minDomains") or 1)
        self.rule = Rule(
            "TopologySpread", f"The pod's spread over {key} would be skewed by more than {self._max_skew}"
        )

    def _counts(self, other: Footprint) -> bool:
        """Return whether a pod counts. Here, unlike elsewhere, an empty selector selects none."""
        alike = other.namespace == self._pod.footprint.namespace and not other.terminating
        return alike and bool(self._selector) and matches(self._selector, other.labels)

    def skewed(self) -> Mask:
        placed, namespace = self._pod.placed, self._pod.footprint.namespace
        counts = placed.tally(
            ("spread", namespace, self._selector), lambda: [(PODS, namespace)], self._counts
        )
        # A predecessor is terminating by the time that its replacement is scheduled.
        counts = placed.less(counts, self._pod.predecessor, self._counts)
        sums = self._domains.sums(counts * self._counted)
        least = sums[self._eligible].min() if self._enough_domains else 0
        skewed: Mask = sums + self._itself - least > self._max_skew
        return skewed[self._domains.of_node]
