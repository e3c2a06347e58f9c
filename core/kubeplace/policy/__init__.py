"""Which of the hosts that fit is best: Nova's filters and weighers, over the placement core.

Filters and weighers see only a request and a nameless tree state. That is what lets a `Placer` keep each
answer until the state is gone, and evaluate about twenty states for a pod instead of every node.
"""
