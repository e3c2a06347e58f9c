"""The operator: Nodes become providers, Allocations follow their pods, and status reports usage.

Kopf watches Nodes. Its handlers only fill work queues: it keeps no state on users' objects, and so cannot
retry, and it reports no deletion that a broken watch missed. Each queue's worker compares what is with
what should be, and a periodic sweep gives it every key again.
"""

import kubeplace._moved  # noqa: F401
