"""The kube-scheduler extender: filter, prioritize and bind over HTTP.

A verb is decode, call the core, encode. Everything runs on one event loop with the watch cache, so a
decision sees one consistent ledger without a lock.
"""
