"""A gang that has lost members, and cannot get them back, gives its room back."""

from collections.abc import Collection
from contextlib import suppress

from kubeplace.cluster.clock import SYSTEM_CLOCK, Clock
from kubeplace.operator.evictor import Evictor
from kubeplace.operator.lookups import Lookups
from kubeplace.placement.errors import InputError
from kubeplace.state.mirror import Mirror

_LOOK_SECONDS = 1.0


class PartialGangs:
    """A gang of which a member has succeeded is finishing, and is left alone."""

    def __init__(
        self,
        mirror: Mirror,
        dossiers: Lookups,
        evictor: Evictor,
        scheduler: str,
        seconds: float,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._mirror, self._dossiers, self._evictor = mirror, dossiers, evictor
        self._scheduler, self._seconds, self._clock = scheduler, seconds, clock
        self._looked = 0.0
        # By gang: how many of it run and since when no more have come; and its PodGroup's size.
        self._short: dict[str, tuple[int, float]] = {}
        self._sizes: dict[str, int] = {}
        self._finishing: set[str] = set()

    async def look(self, clearing: Collection[str]) -> None:
        """Evict the gangs that have been incomplete for too long, unless they are `clearing` new room."""
        mirror, now = self._mirror, self._clock.monotonic()
        if now - self._looked < _LOOK_SECONDS:
            return
        gangs, short, self._looked = mirror.roster.gangs(), dict[str, tuple[int, float]](), now
        self._finishing &= gangs
        self._sizes = {name: size for name, size in self._sizes.items() if name in gangs}
        for name in gangs - self._finishing - set(clearing):
            members = [mirror.pods[key] for key in mirror.roster.members(name)]
            bound = [
                pod
                for pod in members
                if pod.node and not pod.standing.leaving and pod.asks_for(self._scheduler)
            ]
            gang = mirror.roster.gang_of(bound[0]) if bound else None
            if (
                gang is None
                or gang.error
                or len(bound) >= (gang.size or self._sizes.get(name, len(bound) + 1))
            ):
                continue
            self._dossiers.refresh()
            with suppress(InputError):
                size = self._sizes[name] = await self._dossiers.size_of(bound[0].namespace, gang)
                if len(bound) >= size:
                    continue
                if await self._dossiers.succeeded(name, members):
                    self._finishing.add(name)
                    continue
                before, since = self._short.get(name, (0, now))
                short[name] = len(bound), since if len(bound) <= before else now
                if now - short[name][1] >= self._seconds:
                    message = f"Its gang {gang.name} has had {len(bound)} of {size} for {self._seconds:g} s"
                    await self._evictor.evict({pod.key: (pod, message) for pod in bound})
        self._short = short
