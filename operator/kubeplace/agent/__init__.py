"""The node agent: it reports the node's cards, and hands each container those of its Allocation.

It writes only its node's DeviceReport. The operator turns that into providers, so that the ledger has one
writer and a compromised node cannot change another's.
"""
