"""Evicts all of a set of pods or none, as far as a dry run of each can tell, and tells each pod why."""

import logging
from collections.abc import Container, Mapping

from prometheus_client import CollectorRegistry, Counter

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client, path
from kubeplace.cluster.events import warn
from kubeplace.cluster.eviction import delete, evict, is_by_a_budget
from kubeplace.operator.stored import FIELD_MANAGER
from kubeplace.state.pods import LivePod
from kubeplace.workload.priority import MAX_NOTICE_SECONDS, MIN_NOTICE_SECONDS

log = logging.getLogger(__name__)

PREEMPTED = "Preempted"
NOTICE_SECONDS = MIN_NOTICE_SECONDS


def _notice(pod: Json) -> int:
    """Return the seconds that a spot pod gets between SIGTERM and SIGKILL."""
    grace: int = pod["spec"].get("terminationGracePeriodSeconds", 0)
    return min(max(grace, MIN_NOTICE_SECONDS), MAX_NOTICE_SECONDS)


def _is_leaving(pod: Json, notice: int | None) -> bool:
    """Return whether it is being deleted, and if it is spot, with no more than the longest notice."""
    metadata = pod["metadata"]
    in_time = notice is None or metadata.get("deletionGracePeriodSeconds", 0) <= MAX_NOTICE_SECONDS
    return "deletionTimestamp" in metadata and in_time


class Evictor:
    def __init__(self, client: Client, registry: CollectorRegistry) -> None:
        self._client = client
        text = "Pods evicted for another pod, an incomplete gang, exceeding their share or a driver upgrade."
        self._count = Counter("kubeplace_preemptions", text, registry=registry)

    async def evict(
        self,
        victims: Mapping[str, tuple[LivePod, str]],
        despite_budgets: Container[str] = (),
        reason: str = PREEMPTED,
        *,
        for_whom: str = "",
    ) -> str:
        """Evict each pod with its message as an event. Return the API server's first refusal, or "".

        A pod whose key is in `despite_budgets` is deleted if a PodDisruptionBudget refuses its eviction.
        The pod's tenant reads the message, so only the log has `for_whom`, which may be another tenant's.
        """
        for dry in (True, False):
            for pod, message in victims.values():
                stored = await self._client.get(path("pods", pod.name, pod.namespace))
                if not stored or stored["metadata"]["uid"] != pod.uid:
                    continue
                notice = None if pod.needs.hints.bid is None else _notice(stored)
                if _is_leaving(stored, notice):
                    continue
                refusal = await evict(self._client, pod.namespace, pod.name, pod.uid, dry=dry, grace=notice)
                is_forced = pod.key in despite_budgets and is_by_a_budget(refusal)
                if is_forced:
                    refusal = await delete(
                        self._client, pod.namespace, pod.name, pod.uid, dry=dry, grace=notice
                    )
                if refusal:
                    return refusal
                if not dry:
                    self._count.inc()
                    if for_whom:
                        log.info("preempted %s/%s for %s: %s", pod.namespace, pod.name, for_whom, message)
                    despite = ", despite its PodDisruptionBudget" if is_forced else ""
                    await self.tell(pod, reason, message + despite)
        return ""

    async def tell(self, pod: LivePod, reason: str, message: str) -> None:
        await warn(self._client, pod.reference, reason, message, {"component": FIELD_MANAGER})
