"""The weigher that fills busy hosts first, and keeps plain pods off hosts with cards."""

from functools import lru_cache

import numpy as np

from kubeplace.placement.index import Indexes
from kubeplace.placement.names import FPGA, PGPU
from kubeplace.placement.trees import Layout
from kubeplace.policy.interfaces import Free, Shape, Values, Weigher


class FreeDevices(Weigher):
    """The GPUs and FPGAs left free, in thousandths, plus one on a host that has any at all."""

    def weigh(self, shape: Shape, layout: Layout, before: Free, after: Free) -> Values:
        cells = _device_cells(layout)
        values: Values = after[:, cells].sum(axis=1, dtype=np.float64) + float(len(cells) > 0)
        return values


@lru_cache(maxsize=4096)
def _device_cells(layout: Layout) -> Indexes:
    cells = [cell for p in layout.profiles for name, cell in p.cells.items() if name in (PGPU, FPGA)]
    return np.array(cells, np.intp)
