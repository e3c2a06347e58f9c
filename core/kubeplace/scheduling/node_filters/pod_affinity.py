"""Required pod affinity, and anti-affinity in both directions: kube-scheduler's InterPodAffinity."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from kubeplace.policy.interfaces import Mask
from kubeplace.scheduling.node_filters.footprints import Footprint
from kubeplace.scheduling.node_filters.incoming import Check, Incoming
from kubeplace.scheduling.node_filters.nodes import Counts
from kubeplace.scheduling.node_filters.placed import ANTI_AFFINITY, PODS, Shelf
from kubeplace.scheduling.node_filters.rule import Refusal, Rule
from kubeplace.scheduling.node_filters.terms import Term, read_terms

NAMESPACE_SELECTORS = "namespace selectors"

_OUTSIDE = Rule("PodAffinity", "Outside the pod's required pod affinity")
_INSIDE = Rule("PodAntiAffinity", "Inside a required pod anti-affinity")


def prepare(pod: Incoming) -> Check:
    placed, own = pod.placed, pod.footprint
    affinity = read_terms(pod.manifest, "podAffinity")
    if "Namespace" not in pod.objects.known and any(
        t.namespace_selector for t in affinity | own.anti_affinity
    ):
        pod.unchecked.append(NAMESPACE_SELECTORS)
    identity = "repelled", own.namespace, frozenset(own.labels.items())
    shelves = [(ANTI_AFFINITY, own.namespace), (ANTI_AFFINITY, "")]

    def check() -> Iterator[Refusal]:
        if affinity:
            yield _OUTSIDE, ~_attracted(pod, affinity)
        for term in own.anti_affinity:
            yield _INSIDE, placed.nodes.domains(term.topology_key).around(_selected(pod, frozenset([term])))
        if placed.repelling:
            for key, counts in placed.sum(identity, lambda: shelves, lambda: _Repelling(pod)).counts.items():
                yield _INSIDE, placed.nodes.domains(key).around(counts)

    return check


def _all_select(terms: Collection[Term], other: Footprint, pod: Incoming) -> bool:
    return all(term.selects(other.namespace, other.labels, pod.objects.namespaces) for term in terms)


def _selected(pod: Incoming, terms: frozenset[Term]) -> Counts:
    """Return how many pods on each node match all the terms."""

    def shelves() -> Iterator[Shelf]:
        for namespace in pod.placed.namespaces():
            if all(term.reaches(namespace, pod.objects.namespaces) for term in terms):
                yield PODS, namespace

    return pod.placed.tally(("selected", terms), shelves, lambda other: _all_select(terms, other, pod))


def _attracted(pod: Incoming, terms: frozenset[Term]) -> Mask:
    """Return the nodes that have, in the domain of each term, a pod that matches all the terms."""
    nodes, counts = pod.placed.nodes, _selected(pod, terms)
    near, labelled, is_first = nodes.all(), nodes.all(), True
    for key in {term.topology_key for term in terms}:
        around = nodes.domains(key).around(counts)
        near &= around
        labelled &= nodes.labelled(key)
        is_first = is_first and not around.any()
    # The first of some pods that want to be together may go anywhere, or none of them could start.
    return labelled if is_first and _all_select(terms, pod.footprint, pod) else near


class _Repelling:
    """For each topology key, how many pods on each node have an anti-affinity that selects one pod."""

    def __init__(self, pod: Incoming) -> None:
        self._pod = pod
        self.counts = defaultdict[str, Counts](pod.placed.nodes.zeros)
        # The replicas of a workload have the same terms.
        self._keys: dict[frozenset[Term], set[str]] = {}

    def add(self, footprint: Footprint, position: int, times: int) -> None:
        terms, pod = footprint.anti_affinity, self._pod
        if terms not in self._keys:
            keys = {term.topology_key for term in terms if _all_select([term], pod.footprint, pod)}
            self._keys[terms] = keys & pod.placed.nodes.label_keys
        for key in self._keys[terms]:
            self.counts[key][position] += times
