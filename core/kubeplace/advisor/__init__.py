"""Answers for people, from a snapshot of a cluster: usage, why a pod waits, and what would fit.

A what-if here is an edit of a manifest, since that is what a person can act on, and the core then decides on
it as the extender would.
"""
