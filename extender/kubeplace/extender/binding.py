"""The bind verb: claim, verify, bind."""

import asyncio
import logging
import random
from http import HTTPStatus

from kubeplace.api.holdings import Holding, LivePod, claim_key
from kubeplace.cluster import claims
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.extender.holds import Holds
from kubeplace.extender.metrics import Metrics
from kubeplace.extender.wire import BindRequest
from kubeplace.placement.plan import Candidate
from kubeplace.placement.rejections import Rejection
from kubeplace.policy.placer import Placer

log = logging.getLogger(__name__)

# With the clean-up after it, this stays under the 30 seconds that kube-scheduler is configured to wait.
BIND_SECONDS = 20.0
_CLEAN_UP_SECONDS = 5.0
_ATTEMPTS = 3
_ALTERNATES = 3
# Binds in flight. More would only queue inside the API server, and age the claims.
_CONCURRENCY = 32


class BindError(Exception):
    """kube-scheduler shows the message on the pod, and tries again after its back-off."""


class PodGoneError(BindError):
    """Not a failure of ours."""


class _RetryError(BindError):
    """Another attempt may succeed at once."""


class Binder:
    def __init__(self, client: Client, cache: Cache, placer: Placer, holds: Holds, metrics: Metrics) -> None:
        self._metrics = metrics
        self._client, self._cache, self._placer, self._holds = client, cache, placer, holds
        self._turns = asyncio.Semaphore(_CONCURRENCY)

    async def bind(self, request: BindRequest) -> None:
        key = claim_key(request.pod_namespace, request.pod_uid)
        self._holds.extend(key, BIND_SECONDS)
        try:
            async with asyncio.timeout(BIND_SECONDS), self._turns:
                await self._try_alternates(request, key)
        except (ClusterError, TimeoutError) as error:
            if not await self._bound_after_all(request):
                raise BindError(str(error) or f"no verified claim within {BIND_SECONDS:g} seconds") from None
        finally:
            self._holds.drop(key)

    async def _try_alternates(self, request: BindRequest, key: str) -> None:
        pod = self._cache.mirror.pods.get(key)
        for attempt in range(_ATTEMPTS):
            if pod is None or attempt:
                pod = await claims.fetch_pod(
                    self._client, request.pod_namespace, request.pod_name, request.pod_uid
                )
            if pod and not pod.node and (attempt or key in self._cache.mirror.claims):
                pod = await claims.fence(self._client, pod)
            if pod is None:
                raise PodGoneError(f"pod {request.pod_namespace}/{request.pod_name} with that UID is gone")
            if pod.node == request.node:
                return
            if pod.node:
                raise BindError(f"the pod is already bound to {pod.node}")
            try:
                await self._attempt(pod, request.node, at_random=attempt > 0)
                return
            except _RetryError as error:
                log.info("pod %s/%s, attempt %d: %s", pod.namespace, pod.name, attempt + 1, error)
                if attempt == _ATTEMPTS - 1:
                    raise

    async def _attempt(self, pod: LivePod, node: str, *, at_random: bool) -> None:
        holding = Holding.of(pod.needs.containers, node, self._choose(pod, node, at_random=at_random))
        self._holds.take(pod.key, holding.uses, BIND_SECONDS)
        try:
            claim = await claims.claim(self._client, self._cache, pod, holding)
        except ClusterError as error:
            if error.status == HTTPStatus.CONFLICT:
                raise _RetryError("the pod has a claim from an earlier attempt") from None
            raise
        self._metrics.claims.labels("conflict" if claim.conflict else "granted").inc()
        if claim.conflict:
            await claims.release(self._client, claim.key, claim.uid)
            raise _RetryError(f"another claim came first. {claim.conflict}")
        try:
            await claims.bind(self._client, pod, holding, managed=self._cache.mirror.ledger.is_managed(node))
        except ClusterError as error:
            if error.status == HTTPStatus.CONFLICT:
                await claims.release(self._client, claim.key, claim.uid)
                raise _RetryError(f"the pod changed while it was being bound: {error}") from None
            raise

    def _choose(self, pod: LivePod, node: str, *, at_random: bool) -> Candidate:
        """Rivals that choose alike collide again, so after a conflict the choice is among the best few."""
        if pod.needs.shape is None:
            raise BindError(pod.needs.error)
        with self._cache.mirror.ledger.without(pod.key):
            if at_random:
                found = self._placer.alternates(pod.needs.shape, node)
                chosen = found if isinstance(found, Rejection) else random.choice(found[:_ALTERNATES])
            else:
                chosen = self._placer.choose(pod.needs.shape, node)
        if isinstance(chosen, Rejection):
            raise BindError(f"the pod no longer fits {node}. {chosen}")
        return chosen

    async def _bound_after_all(self, request: BindRequest) -> bool:
        """After a write that failed or got no answer. If this fails too, the operator removes the claim."""
        try:
            async with asyncio.timeout(_CLEAN_UP_SECONDS):
                pod = await claims.fetch_pod(
                    self._client, request.pod_namespace, request.pod_name, request.pod_uid
                )
                pod = pod and await claims.fence(self._client, pod)
        except (ClusterError, TimeoutError):
            return False
        return pod is not None and pod.node == request.node
