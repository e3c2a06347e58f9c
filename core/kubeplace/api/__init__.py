"""Between Kubernetes' objects and the core, with no I/O.

Our resources' models and schemas, a pod's request, a node's providers, and the `Mirror` that keeps a ledger
equal to a set of such objects. The servers, the simulator and the CLI all read objects through here, so a
pod means the same to each.
"""
