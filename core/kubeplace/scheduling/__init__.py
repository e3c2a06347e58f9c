"""Decides where a pod goes, whose turn it is, and who must leave. Nothing here does I/O.

`cycle.schedule` is the decision. The extender, the operator, plans, `explain` and the simulator all call it,
so they cannot disagree.
"""
