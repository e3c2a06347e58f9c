"""Keeps Allocations in step with their pods: release, fence, adopt, correct and resize."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

from kubeplace.api import names
from kubeplace.api.holdings import Holding, LivePod, followed
from kubeplace.api.mirror import Claim
from kubeplace.api.reports import ReportSpec
from kubeplace.api.seats import seat
from kubeplace.cluster import claims
from kubeplace.cluster.cache import Cache
from kubeplace.cluster.client import Client, ClusterError
from kubeplace.cluster.queue import WorkQueue
from kubeplace.operator.corrections import Given, corrected, given_by_pod
from kubeplace.placement.ledger import Ledger

_WORKERS = 8
_CLAIM_SECONDS = 20.0
# A pod may be seen bound before its claim is seen.
_CLAIM_LAG_SECONDS = 1.0
_GUESS_AGAIN_SECONDS = 2.0


class AllocationSync:
    """A claim whose pod is still unbound after `stale_seconds` is fenced."""

    def __init__(
        self,
        client: Client,
        cache: Cache,
        syncing: Callable[[str], bool],
        scheduler: str,
        stale_seconds: float,
    ) -> None:
        self._client, self._cache, self._mirror = client, cache, cache.mirror
        self._syncing, self._scheduler, self._stale_seconds = syncing, scheduler, stale_seconds
        # By key: what was found wrong, and since when by our own clock.
        self._suspect: dict[str, tuple[str, float]] = {}
        # By node and pod: the cards that a vendor's plugin handed out.
        self._given: dict[str, dict[str, Given]] = {}
        self.queue = WorkQueue("allocation", self._sync, _WORKERS)

    def report_changed(self, node: str, report: ReportSpec | None) -> None:
        self._given.pop(node, None)
        if report:
            self._given[node] = given_by_pod(node, report)
            for key in self._given[node]:
                self.queue.add(key)

    def sweep(self) -> None:
        for key in self._mirror.claims.keys() | self._mirror.pods.keys():
            self.queue.add(key)

    async def _sync(self, key: str) -> None:
        claim, pod = self._mirror.claims.get(key), self._mirror.pods.get(key)
        if claim and claim.pod_uid and not (pod and pod.node):
            await self._check_unbound(claim)
        elif pod and pod.node and claim is None:
            await self._adopt(pod)
        else:
            self._suspect.pop(key, None)
            if pod and claim and claim.pod_uid:
                await self._follow(pod, claim)

    def _has_lasted(self, key: str, finding: str, seconds: float) -> bool:
        now = asyncio.get_running_loop().time()
        if self._suspect.get(key, ("", 0))[0] != finding:
            self._suspect[key] = finding, now
        left = self._suspect[key][1] + seconds - now
        if left > 0:
            self.queue.add_after(key, left + 0.01)
        return left <= 0

    async def _check_unbound(self, claim: Claim) -> None:
        """Our pod watch may trail the claim, so only the API server can say that a pod is gone."""
        pod = self._mirror.pods.get(claim.key)
        if pod is None:
            namespace = claim.key.partition("/")[0]
            pod = await claims.fetch_pod(self._client, namespace, claim.consumer, claim.pod_uid or "")
        if pod is None:
            await claims.release(self._client, claim.key, claim.uid)
        elif pod.key == claim.key and self._has_lasted(claim.key, claim.uid, self._stale_seconds):
            await claims.fence(self._client, pod, claim.uid)

    async def _adopt(self, pod: LivePod) -> None:
        ours = pod.is_placed_by(self._scheduler)
        if not (ours or pod.needs.cards.request.groups) or self._mirror.ledger.tree_of_node(pod.node) is None:
            return
        if self._syncing(pod.node):
            self.queue.add_after(pod.key, _CLAIM_LAG_SECONDS)
            return
        if ours and not self._has_lasted(pod.key, "no claim", _CLAIM_LAG_SECONDS):
            return
        if not await claims.fetch_pod(self._client, pod.namespace, pod.name, pod.uid):
            return
        holding = self._mirror.seat_of(pod.key)
        if holding is None or not (ours or holding.cards):
            return
        try:
            async with asyncio.timeout(_CLAIM_SECONDS):
                await claims.claim(self._client, self._cache, pod, holding, _labels(pod, holding))
        except ClusterError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise

    async def _follow(self, pod: LivePod, claim: Claim) -> None:
        if claim.holding.node != pod.node:
            await claims.release(self._client, claim.key, claim.uid)
            return
        ledger = self._mirror.ledger
        holding = followed(ledger, pod.needs, claim.holding)
        managed = ledger.is_managed(pod.node)
        if not managed and (
            real := corrected(ledger, holding, self._given.get(pod.node, {}).get(pod.key, {}))
        ):
            await self._rewrite(claim, real, confirm=True)
        elif claim.unconfirmed and _cards_conflict(ledger, holding):
            self.queue.add_after(claim.key, _GUESS_AGAIN_SECONDS)
            await self._rewrite(claim, _guess_again(ledger, pod, holding) if claim.adopted else holding)
        else:
            # The mirror has this version of the claim and all before it, and later ones give way to it.
            await self._rewrite(claim, holding, confirm=managed and holding == claim.holding)

    async def _rewrite(self, claim: Claim, holding: Holding, *, confirm: bool = False) -> None:
        """This records what has happened already, so there is nothing to verify."""
        if holding == claim.holding and not (confirm and claim.unconfirmed):
            return
        address = claims.allocation_path(claim.key)
        stored = (await self._client.get(address) or {}).get("metadata", {})
        # A newer version is on its way through the watch, and brings this key back.
        if (stored.get("uid"), stored.get("generation")) == (claim.uid, claim.generation):
            metadata = {
                "resourceVersion": stored["resourceVersion"],
                "annotations": {names.CARDS: holding.describe_cards() or None},
                "labels": {names.UNCONFIRMED: None} if confirm else {},
            }
            await self._client.patch(address, {"metadata": metadata, "spec": holding.spec()})


def _labels(pod: LivePod, holding: Holding) -> list[str]:
    return [names.ADOPTED] * (pod.cards is None) + [names.UNCONFIRMED] * bool(holding.cards)


def _guess_again(ledger: Ledger, pod: LivePod, holding: Holding) -> Holding:
    """Often the pod took over the cards of one whose claim has not gone yet."""
    with ledger.without(pod.key):
        other = followed(ledger, pod.needs, seat(ledger, pod))
        ledger.allocate(pod.key, other.uses)
        return holding if _cards_conflict(ledger, other) or not other.cards else other


def _cards_conflict(ledger: Ledger, holding: Holding) -> bool:
    cards = holding.cards
    return bool(ledger.conflict({cell: amount for cell, amount in holding.uses.items() if cell[0] in cards}))
