"""Room kept in memory between a pod's decision and its claim.

Binds are asynchronous: the next pod's filter arrives before this pod's bind, and would pick the same card.
"""

import asyncio

from kubeplace.policy.interfaces import Subject
from kubeplace.scheduling.verdicts import Verdict
from kubeplace.state.claims import Holding
from kubeplace.state.mirror import Mirror

HOLD_SECONDS = 5.0


class Holds:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._verdicts: dict[str, Verdict | None] = {}

    def take(
        self, key: str, holding: Holding, pod: Subject, verdict: Verdict | None, seconds: float = HOLD_SECONDS
    ) -> None:
        self._mirror.hold(key, holding, pod)
        self._verdicts[key] = verdict
        self.extend(key, seconds)

    def verdict(self, key: str) -> Verdict | None:
        """Why it was taken, for the claim to record."""
        return self._verdicts.get(key)

    def extend(self, key: str, seconds: float) -> None:
        if timer := self._timers.get(key):
            timer.cancel()
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.drop, key)

    def drop(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
            self._verdicts.pop(key, None)
            self._mirror.hold(key, None)
