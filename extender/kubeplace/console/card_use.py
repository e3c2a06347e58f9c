"""What the cards really do, from the series that NVIDIA's DCGM exporter and our agent give Prometheus."""

import asyncio
import logging
from collections.abc import Callable, Iterable

import aiohttp

from kubeplace.advisor.card_map import NOT_MEASURED, CardUse
from kubeplace.cluster.measuring import UNREADABLE, Sample, samples

log = logging.getLogger(__name__)

_EVERY_SECONDS, _LOOK_SECONDS = 30, 2
_CARD = "UUID, gpu, Hostname, hostname"
# DCGM does not measure this of a MIG instance, but some versions give a 0.
BUSY = f'max by ({_CARD}) (DCGM_FI_DEV_GPU_UTIL{{GPU_I_ID=""}})'
# The exporter repeats a card's series for each of its pods, and has one for each MIG instance.
MEMORY = (
    f'sum by ({_CARD}) (max by ({_CARD}, GPU_I_ID) (DCGM_FI_DEV_FB_USED{{pod_uid=""}}))'
    " or on (UUID) sum by (UUID) (kubeplace_card_memory_used_bytes) / 1048576"
)


class CardMeter:
    """It asks only while `is_in_use` says that somebody looks. Figures that it cannot renew are dropped."""

    def __init__(self, prometheus: str, is_in_use: Callable[[], bool]) -> None:
        self._prometheus, self._is_in_use = prometheus, is_in_use
        self.use, self.version = NOT_MEASURED, 0

    async def run(self) -> None:
        if not self._prometheus:
            return
        async with aiohttp.ClientSession() as session:
            while True:
                use = await self._measure(session) if self._is_in_use() else NOT_MEASURED
                self.use, self.version = use, self.version + (use != self.use)
                await asyncio.sleep(_EVERY_SECONDS if self._is_in_use() else _LOOK_SECONDS)

    async def _measure(self, session: aiohttp.ClientSession) -> CardUse:
        try:
            busy = await samples(session, self._prometheus, BUSY)
            return CardUse(_by_card(busy), _by_card(await samples(session, self._prometheus, MEMORY)))
        except UNREADABLE as error:
            log.warning("cannot read the cards' use from Prometheus: %s", str(error) or "timed out")
            return NOT_MEASURED


def _by_card(found: Iterable[Sample]) -> dict[str, float]:
    """Return each value by its card's UUID, and by the name that a card without a known UUID has."""
    values: dict[str, float] = {}
    for labels, value in (sample for sample in found if sample.is_a_number):
        host = labels.get("Hostname") or labels.get("hostname")
        names = labels.get("UUID"), host and "gpu" in labels and f"{host}.gpu-{labels['gpu']}"
        values |= {name: round(value) for name in names if name}
    return values
