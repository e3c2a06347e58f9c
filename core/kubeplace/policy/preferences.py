"""The weigher for traits that a pod would like, such as an FPGA that needs no programming."""

import numpy as np

from kubeplace.placement.trees import Layout
from kubeplace.policy.interfaces import Free, Shape, Values, Weigher


class PreferredTraits(Weigher):
    """Weighs how many preferred traits the host and each provider that the pod would use have, added up."""

    def weigh(self, shape: Shape, layout: Layout, before: Free, after: Free) -> Values:
        values = np.zeros(len(before))
        if not shape.preferred:
            return values
        for number, profile in enumerate(layout.profiles):
            found = len(shape.preferred & profile.traits)
            if found:
                cells = list(profile.cells.values())
                values += found * ((after[:, cells] < before[:, cells]).any(axis=1) | (number == 0))
        return values
