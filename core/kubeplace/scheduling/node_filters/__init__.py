"""kube-scheduler's own filters, one plugin to a file. CPU, memory, disk and cards are left to the ledger.

The extender needs none of this, since kube-scheduler has filtered before it calls. Preemption, plans and
`explain` ask about a cluster that does not exist yet, which kube-scheduler cannot be asked about.
tests/e2e/test_node_filters.py holds these filters to the real ones.
"""

from kubeplace.scheduling.node_filters.filters import SUCCESSOR, NodeFilters, depends_on_pods, unchecked
from kubeplace.scheduling.node_filters.footprints import foreign_requests
from kubeplace.scheduling.node_filters.node_affinity import admits
from kubeplace.scheduling.node_filters.nodes import is_ready
from kubeplace.scheduling.node_filters.rule import Rule
from kubeplace.scheduling.node_filters.taints import CORDONED, barriers, taint_name
from kubeplace.scheduling.node_filters.terms import finds, labels_of, required_terms

__all__ = [
    "CORDONED",
    "SUCCESSOR",
    "NodeFilters",
    "Rule",
    "admits",
    "barriers",
    "depends_on_pods",
    "finds",
    "foreign_requests",
    "is_ready",
    "labels_of",
    "required_terms",
    "taint_name",
    "unchecked",
]
