"""The scheduler's picture of the cluster: a `Mirror` that keeps a ledger equal to a set of objects.

Objects come in from a watch or from a file, and nothing here does I/O. Whoever needs to know what would
happen changes the mirror inside `Mirror.what_if`, which puts everything back.
"""
