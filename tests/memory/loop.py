"""An event loop on which time passes only when nothing is left to do, and then at once."""

import asyncio
import functools
import selectors
import time

from kubeplace.cluster.clock import Clock


class _Jumping(selectors.SelectSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for something that cannot happen"
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


class LoopClock(Clock):
    """Neither the fraction of a second at which a test starts, nor the CPU that it takes, decides it."""

    def __init__(self):
        # Objects' timestamps are cut to whole seconds, so an object's age depends on this fraction.
        self._offset = int(time.time()) - 0.5 - self.monotonic()

    def cpu(self):
        return 0

    def wall(self):
        return self._offset + self.monotonic()


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        with asyncio.Runner(loop_factory=_Loop) as runner:
            runner.run(test(*arguments, **fixtures))

    return run
