"""Chooses the best of the hosts that fit: Nova's filters and weighers, over the placement core.

Those that look inside a tree see only a request and a state, which equal hosts share. That lets a `Placer`
keep each answer until the state is gone, and evaluate about twenty states for a pod instead of every node.
Those that need a host's name, labels or neighbours run for each pod, on arrays over all hosts.
"""

import kubeplace._moved  # noqa: F401
