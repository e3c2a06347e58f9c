"""OpenStack Placement's model and candidate search, with no I/O.

A `Ledger` holds providers, inventories and usage. A `Plan` is one `Request` worked out for one tree
`Layout`, and searching it with a tree's free amounts gives choices or a `Rejection`. Layouts and states
carry no names, so one answer serves every host that looks the same.
"""
