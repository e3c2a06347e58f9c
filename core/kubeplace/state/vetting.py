"""Checks a pod's word (that it is spot, admitted by Kueue, a DaemonSet's) against its claim and the cluster.

The mirror keeps every pod as it is vetted here, so that nothing above it has to doubt a pod. Vetting a vetted
pod again gives the right answer for the cluster as it is then. docs/security.md has the trust model.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from kubeplace.api.names import Json
from kubeplace.api.resources import SPOT
from kubeplace.placement.keys import claim_key, namespace_of
from kubeplace.policy.hosts import Hosts
from kubeplace.state.claims import Holding
from kubeplace.state.kueue import Admissions
from kubeplace.state.pods import LivePod
from kubeplace.workload.needs import Needs
from kubeplace.workload.priority import MAX_NOTICE_SECONDS


class Vetting:
    """Each `set_` method returns the keys of the pods that must be vetted again."""

    def __init__(self, hosts: Hosts, resolve: Callable[[Needs], Needs]) -> None:
        self._hosts = hosts
        self.admissions = Admissions(resolve)
        # A DaemonSet's id is namespace/uid. These are the id by name, all ids, and the pods by their owner's
        # id.
        self._daemon_set_of: dict[str, str] = {}
        self._daemon_sets: set[str] = set()
        self._pods_of: dict[str, set[str]] = {}

    def set_daemon_set(self, key: str, manifest: Json | None) -> set[str]:
        uid = claim_key(namespace_of(key), manifest["metadata"].get("uid", "")) if manifest else ""
        former = self._daemon_set_of.pop(key, "")
        self._daemon_sets.discard(former)
        if uid:
            self._daemon_set_of[key] = uid
            self._daemon_sets.add(uid)
        return set() if former == uid else {*self._pods_of.get(former, ()), *self._pods_of.get(uid, ())}

    def set_pod(self, key: str, former: LivePod | None, pod: LivePod | None) -> set[str]:
        if former and former.standing.daemon_set:
            name = claim_key(former.namespace, former.standing.daemon_set)
            self._pods_of[name].discard(key)
            if not self._pods_of[name]:
                del self._pods_of[name]
        if pod and pod.standing.daemon_set:
            self._pods_of.setdefault(claim_key(pod.namespace, pod.standing.daemon_set), set()).add(key)
        if (former and former.workload) or (pod and pod.workload):
            return self.admissions.set_pod(key, pod)
        return set()

    def vetted(
        self, pod: LivePod, holding: Holding | None = None, *, adopted: bool = True, idle: bool = False
    ) -> LivePod:
        """Return the pod as the cluster bears it out, which is the same object if nothing differs.

        `holding` is what its claim says, and `adopted` whether another scheduler may have placed it.
        An `idle` pod counts as a spot pod without a bid, which no other spot pod may evict.
        """
        needs, standing, cards = pod.needs, pod.standing, pod.cards
        bid, queued = needs.hints.bid, needs.hints.queued
        if holding and holding.node == pod.node:
            bid = _bid(holding, bid)
            if idle and bid is None:
                bid = math.inf
            # Taking our annotations off a pod does not make it another scheduler's.
            if cards is None and not adopted:
                cards = ",".join(holding.cards)
        if pod.node and cards is not None and not (holding and holding.at_bind):
            # No claim says what its extra specs set.
            needs = needs.whole()
        if pod.workload:
            edited = bool(pod.node) and holding is not None and not holding.was_asked_for_by(pod.needs)
            queued = not self._hosts.kueue or standing.gated or (not edited and self.admissions.admits(pod))
        rooted = standing.rooted
        if standing.daemon_set:
            rooted = claim_key(pod.namespace, standing.daemon_set) in self._daemon_sets
        # A spot pod that was deleted with a longer grace period than its notice can still be evicted.
        lingers = bool(pod.node) and bid is not None and pod.grace > MAX_NOTICE_SECONDS
        leaving = (not lingers) if pod.deadline else standing.leaving

        if (bid, queued) != (needs.hints.bid, needs.hints.queued):
            needs = needs.standing_as(replace(needs.hints, bid=bid, queued=queued))
        if (rooted, leaving) != (standing.rooted, standing.leaving):
            standing = replace(standing, rooted=rooted, leaving=leaving)
        if needs is pod.needs and standing is pod.standing and cards is pod.cards:
            return pod
        return replace(pod, needs=needs, standing=standing, cards=cards)


def _bid(holding: Holding, stated: float | None) -> float | None:
    """Return the bid that a claim was placed with, or None if it is not spot."""
    if holding.at_bind is None:
        # A claim of an earlier release has no bid, so the pod's own stands in for it.
        return math.inf if stated is None and holding.supply == SPOT else stated
    if holding.supply != SPOT:
        return None
    return math.inf if holding.at_bind.max_price is None else holding.at_bind.max_price
