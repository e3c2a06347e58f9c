"""What-ifs on a snapshot: where a pod would go, and which moves would serve an Audit's goal.

Strategies only propose. Whether a pod fits, and where it is best off, is always the core's answer, so a plan
holds what the extender would decide. Nothing here does I/O: `kubeplace.cluster.auditing` brings the facts.
"""

import kubeplace._moved  # noqa: F401
