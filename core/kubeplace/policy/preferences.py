"""The weigher for traits that a pod would like, such as an FPGA that needs no programming."""

import numpy as np

from kubeplace.placement.trees import Layout
from kubeplace.policy.interfaces import Free, Shape, Values, Weigher


class PreferredTraits(Weigher):
    """How many of the preferred traits the host and each provider that gives something have, added up."""

    def weigh(self, shape: Shape, layout: Layout, before: Free, after: Free) -> Values:
        values = np.zeros(len(before))
        for number, profile in enumerate(layout.profiles if shape.preferred else ()):
            if found := len(shape.preferred & profile.traits):
                cells = list(profile.cells.values())
                values += found * ((after[:, cells] < before[:, cells]).any(axis=1) | (number == 0))
        return values
