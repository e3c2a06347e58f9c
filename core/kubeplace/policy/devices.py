"""The weigher that fills busy hosts first, and keeps plain pods off hosts with cards."""

from functools import lru_cache

import numpy as np

from kubeplace.placement.names import FPGA, PGPU
from kubeplace.placement.trees import Layout
from kubeplace.policy.interfaces import Free, Shape, Values, Weigher


class FreeDevices(Weigher):
    """Weighs the GPUs and FPGAs left free, in thousandths, plus one on a host that has any at all."""

    def weigh(self, shape: Shape, layout: Layout, before: Free, after: Free) -> Values:
        counted, has_any = _devices(layout)
        values: Values = after @ counted + has_any
        return values


@lru_cache(maxsize=4096)
def _devices(layout: Layout) -> tuple[Values, float]:
    counted = [name in (PGPU, FPGA) for profile in layout.profiles for name in profile.cells]
    return np.array(counted, np.float64), float(any(counted))
