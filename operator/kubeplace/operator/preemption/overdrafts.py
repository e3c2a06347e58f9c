"""Evicts the pods that an agent reports to be over their share. The agent itself may evict nobody."""

from collections.abc import Mapping

from kubeplace.api.reports import ReportSpec
from kubeplace.cluster.queue import WorkQueue
from kubeplace.operator.evictor import Evictor
from kubeplace.placement.keys import claim_key
from kubeplace.state.mirror import Mirror

_RETRY_SECONDS = 30.0


class Overdrafts:
    def __init__(self, mirror: Mirror, reports: Mapping[str, ReportSpec], evictor: Evictor) -> None:
        self._mirror, self._reports, self._evictor = mirror, reports, evictor
        self.queue = WorkQueue("overdrafts on", self._sync, 1)

    async def _sync(self, node: str) -> None:
        report = self._reports.get(node)
        if report is None:
            return
        for one in report.overdrafts:
            pod = self._mirror.pods.get(claim_key(one.namespace, one.pod_uid))
            # A node speaks only for the pods that hold its cards.
            if pod and pod.node == node and pod.cards and not pod.standing.leaving:
                refusal = await self._evictor.evict({pod.key: (pod, f"Evicted, because {one.message}")})
                if refusal:
                    self.queue.add_after(node, _RETRY_SECONDS)
