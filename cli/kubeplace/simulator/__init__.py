"""Workloads, and two ways to run them: through the core alone, and through a cluster.

Both turn a trace's rows into the same Node and Pod manifests, so they differ only in who schedules.
"""
