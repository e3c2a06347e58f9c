"""The weigher that keeps pods of one workload character apart."""

import numpy as np

from kubeplace.policy.interfaces import FilterContext, Values, Weigher


class Characters(Weigher):
    """Weighs the host's pods that share a kind with this one, counted once for each kind they share."""

    def weigh_hosts(self, look: FilterContext) -> Values | None:
        if not look.pod.kinds:
            return None
        index = look.hosts.ledger.index
        alike = np.zeros(len(index.slot_of_row))
        for kind in look.pod.kinds & look.hosts.kinds.keys():
            nodes = look.hosts.kinds[kind]
            alike[index.rows(list(nodes))] += list(nodes.values())
        # Values are scaled to 0..1, and the first such neighbour must count however many another host has.
        crowding: Values = 1 - 1 / (1 + alike[look.rows])
        return crowding
