"""The weigher that keeps pods with like ends together, so that nodes drain."""

import numpy as np

from kubeplace.placement.amounts import ONE
from kubeplace.placement.names import FPGA, PGPU
from kubeplace.policy.interfaces import FilterContext, Values, Weigher
from kubeplace.policy.stays import Source

# An empty node is opened only where any other would drain this much later than it.
_OPENING_SECONDS = 86400
# Later ends, such as those of services, all count as this far away.
_HORIZON_SECONDS = 2 * 365 * 86400
# Delays are compared by their ratios, but those well below this hardly differ.
_SMALL_SECONDS = 600


class EndTime(Weigher):
    """By how much the pod would put off the moment at which the host's cards are all free."""

    def weigh_hosts(self, look: FilterContext) -> Values | None:
        run_time = look.pod.run_time
        # A share of a card goes where it strands least, whenever it ends.
        if run_time.source is Source.UNKNOWN or look.shape.request.amount_of(PGPU, FPGA) < ONE:
            return None
        ends = look.hosts.last_ends()
        # Among services alone, to keep a host empty would only strand cards on the others.
        if run_time.source is Source.SERVICE and not _any_will_drain(ends):
            return None
        left = ends[look.rows] - look.hosts.stays.now()
        # An empty host's last end lies infinitely far in the past.
        delay = min(run_time.seconds, _HORIZON_SECONDS) - np.maximum(left, -_OPENING_SECONDS)
        values: Values = np.log1p(np.maximum(delay, 0) / _SMALL_SECONDS)
        return values


def _any_will_drain(last_ends: Values) -> bool:
    """Return whether some host has pods with cards, all of which should end. A row without a host holds 0."""
    return bool(((last_ends > 0) & (last_ends < np.inf)).any())
