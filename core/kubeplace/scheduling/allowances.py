"""Each namespace's allowance of time for pods that are slow to read or to place.

kube-scheduler asks about one pod at a time, so whatever a tenant's pod costs, every other pod waits. One
pod's cost is bounded, and this bounds that of many. Only an elaborate pod is ever charged or held back.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kubeplace.placement.rejections import Rejection
from kubeplace.workload.needs import Needs

# A namespace may spend this many seconds at once, and then this share of the time.
BURST_SECONDS, SHARE = 1.0, 0.1
# What any decision may take without being charged.
FREE_SECONDS = 0.005


@dataclass(frozen=True, slots=True)
class Throttled(Rejection):
    def __str__(self) -> str:
        return f"Postponed: its namespace's slow requests have used their {SHARE:.0%} of the scheduler's time"


class Allowances:
    def __init__(
        self, clock: Callable[[], float] = time.monotonic, work: Callable[[], float] = time.thread_time
    ) -> None:
        self._clock, self._work = clock, work
        # By namespace: the moment when its allowance will be full again.
        self._full_at: dict[str, float] = {}
        # All the time of finished blocks, so that a block is not charged for one inside it.
        self._measured = 0.0

    def is_spent(self, namespace: str) -> bool:
        return (self._full_at.get(namespace, 0) - self._clock()) * SHARE > BURST_SECONDS

    @contextmanager
    def charging(self, namespace: str, needs: Needs) -> Iterator[None]:
        """Charge the namespace for the processor time of the block, which must not wait for anything."""
        if not needs.elaborate:
            yield
            return
        began = self._work() - self._measured
        try:
            yield
        finally:
            own = self._work() - self._measured - began
            now = self._clock()
            self._measured += own
            seconds = own - FREE_SECONDS
            if seconds > 0:
                self._full_at = {name: moment for name, moment in self._full_at.items() if moment > now}
                self._full_at[namespace] = self._full_at.get(namespace, now) + seconds / SHARE
