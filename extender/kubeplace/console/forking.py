"""A snapshot whose copies are forks, which take milliseconds where loading one again would take seconds."""

import logging
import os
import pickle
import signal
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from kubeplace.scheduling.snapshot import Snapshot

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")


class ForkingSnapshot(Snapshot):
    def on_a_copy(self, job: Callable[[Snapshot], _Result], now: float | None = None) -> _Result:
        """Raises what the job raises, or TimeoutError if its fork is killed."""
        seconds_left, (reader, writer) = signal.getitimer(signal.ITIMER_REAL)[0], os.pipe()

        def work() -> None:
            os.close(reader)
            # A fork inherits no timer. It must end first, or nobody would wait for it.
            signal.setitimer(signal.ITIMER_REAL, 0.95 * seconds_left)
            if now is not None:
                self.mirror.hosts.stays.now = lambda: now
            try:
                outcome: object = job(self)
            except Exception as error:
                error.add_note(traceback.format_exc())
                outcome = error
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(outcome, pipe)

        pid = os.fork()
        if not pid:
            run_to_the_end(work)
        os.close(writer)
        with os.fdopen(reader, "rb") as pipe:
            data = pipe.read()
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
        if not data:
            raise TimeoutError
        outcome: _Result | Exception = pickle.loads(data)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def run_to_the_end(job: Callable[[], None]) -> NoReturn:
    """A fork must never return into its parent's code, nor run its parent's handlers at exit."""
    try:
        job()
    except BrokenPipeError:
        pass
    except BaseException:
        log.exception("a reading of the cluster failed")
    finally:
        os._exit(0)
