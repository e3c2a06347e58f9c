"""Spaces out the searches for one namespace's large gangs, so that they leave time for everybody else."""

import math
from collections import Counter
from collections.abc import Iterable

from cachetools import TLRUCache

from kubeplace.cluster.clock import Clock
from kubeplace.scheduling.queue import PendingWorkload

LARGE = 64
# To try this many members in vain takes about a tenth of a second.
_MEMBERS_A_SECOND = 200


class LargeGangs:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # By namespace: the members of its large gangs that wait.
        self._members = Counter[str]()
        # By namespace, and by the key of a gang: until when it rests.
        self._resting = TLRUCache[str, float](math.inf, lambda _, until, __: until, clock.monotonic)

    def begin_round(self, waiting: Iterable[PendingWorkload]) -> None:
        self._members.clear()
        for workload in waiting:
            self._members[workload.first.namespace] += _size_if_large(workload)

    def rests(self, workload: PendingWorkload) -> bool:
        keys = workload.name, workload.first.namespace
        return bool(_size_if_large(workload)) and any(key in self._resting for key in keys)

    def found_nothing(self, workload: PendingWorkload) -> None:
        """Let its namespace rest for its sake, and the gang itself until the others there have had a turn."""
        size, namespace, now = _size_if_large(workload), workload.first.namespace, self._clock.monotonic()
        if size:
            self._resting[namespace] = now + size / _MEMBERS_A_SECOND
            self._resting[workload.name] = now + self._members[namespace] / _MEMBERS_A_SECOND


def _size_if_large(workload: PendingWorkload) -> int:
    size = max(workload.gang.size, len(workload.pods)) if workload.gang else 0
    return size if size > LARGE else 0
