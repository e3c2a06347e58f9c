"""OpenStack Placement's HTTP API, microversion 1.39, over the custom resources.

Reads come from the same watches and the same ledger as the extender's. A write goes to the API server under
a precondition, and is answered once it has come back through the watch. A database of its own was rejected:
pods and outside consumers would then have two truths about one card.
"""
