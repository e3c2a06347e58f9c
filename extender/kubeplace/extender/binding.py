"""The bind verb: claim, verify, bind."""

import asyncio
import logging
import random
from dataclasses import replace
from http import HTTPStatus
from itertools import count

import msgspec

from kubeplace.cluster import claims
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.extender.holds import Holds
from kubeplace.extender.metrics import Metrics
from kubeplace.extender.wire import BindRequest
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.preemption import fit_on
from kubeplace.scheduling.rooms import borrow_room, take_room
from kubeplace.scheduling.verdicts import SHOWN, Weighed, card_scores
from kubeplace.state.catalogue import Case
from kubeplace.state.claims import Holding
from kubeplace.state.pods import LivePod, claim_key

log = logging.getLogger(__name__)

# With the clean-up after it, this stays under the 30 seconds that kube-scheduler is configured to wait.
BIND_SECONDS = 20.0
_CLEAN_UP_SECONDS = 5.0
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
    def __init__(self, client: Client, cache: Cache, holds: Holds, metrics: Metrics) -> None:
        self._client, self._cache, self._holds, self._metrics = client, cache, holds, metrics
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
        for attempt in count():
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
                pod = self._cache.mirror.vetted(pod)
                case = self._cache.mirror.catalogue.case(pod.namespace, pod.name, pod.needs)
                await self._attempt(replace(pod, needs=case.needs), case, request.node, at_random=attempt > 0)
                return
            except InputError as error:
                raise BindError(str(error)) from None
            except _RetryError as error:
                log.info("pod %s/%s, attempt %d: %s", pod.namespace, pod.name, attempt + 1, error)
                if attempt + 1 >= case.placer.policy.attempts:
                    raise

    async def _attempt(self, pod: LivePod, case: Case, node: str, *, at_random: bool) -> None:
        verdict = self._holds.verdict(pod.key)
        mirror = self._cache.mirror
        taken = take_room(mirror, pod, case, [node])
        if not taken and case.pod.hints.bid is not None:
            with mirror.without(pod.key):
                fits = fit_on(mirror, case, node)
            taken = None if fits else borrow_room(mirror, pod.key, case, [node])
        if taken:
            holding = taken.holding
        else:
            weighed = self._weigh(pod.key, case, node)
            # Rivals that choose alike collide again, so after a conflict the choice is among the best few.
            chosen, _ = random.choice(weighed[:_ALTERNATES]) if at_random else weighed[0]
            holding = Holding.of(pod.needs.containers, node, chosen)
            if verdict and holding.cards:
                verdict.cards = card_scores(node, weighed)
        if case.pod.manners and holding.cards:
            holding = replace(holding, manners=case.pod.manners)
        self._holds.take(pod.key, holding, case.pod, verdict, BIND_SECONDS)
        try:
            record = msgspec.json.encode(verdict).decode() if verdict else ""
            claim = await claims.claim(self._client, self._cache, pod, holding, verdict=record)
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

    def _weigh(self, key: str, case: Case, node: str) -> Weighed:
        """The node's best few candidates: one search serves the choice and the record of it."""
        mirror = self._cache.mirror
        with mirror.without(key):
            decision = case.placer.decide(case.shape, mirror.ledger.index.rows([node]), case.pod)
            if refusals := decision.rejections():
                raise BindError(f"the pod no longer fits {node}. {refusals[0][0]}")
            if weighed := case.placer.weighed(case.shape, node, case.pod, max(SHOWN, _ALTERNATES)):
                return weighed
        raise BindError(f"the pod no longer fits {node}")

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
