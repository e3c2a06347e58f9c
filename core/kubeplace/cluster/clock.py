"""Times, as Kubernetes writes them, and the clock that a test can replace."""

import asyncio
import time
from datetime import UTC, datetime


class Clock:
    def monotonic(self) -> float:
        """Return the event loop's time, which is also what its sleeps and timers go by."""
        return asyncio.get_running_loop().time()

    def wall(self) -> float:
        """Return the seconds since 1970, for comparing with an object's timestamps."""
        return time.time()

    def cpu(self) -> float:
        """Return the seconds of CPU that this process has used."""
        return time.process_time()


SYSTEM_CLOCK = Clock()


def now() -> datetime:
    return datetime.now(UTC)


def stamp(moment: datetime | None = None) -> str:
    # strftime would not pad a year below 1000.
    return (moment or now()).astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def read_stamp(text: str | None) -> datetime | None:
    """Returns None for what is no time. The schema lets any text into a status, and people edit those."""
    try:
        moment = datetime.fromisoformat(text or "")
        return moment.astimezone(UTC) if moment.tzinfo else None
    except (ValueError, OverflowError):
        return None
