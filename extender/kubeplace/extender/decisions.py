"""The filter and prioritize verbs."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from kubeplace.api.holdings import claim_key
from kubeplace.api.mirror import Mirror
from kubeplace.api.needs import needs_of
from kubeplace.api.pods import Pod
from kubeplace.extender.holds import Holds
from kubeplace.extender.metrics import Metrics
from kubeplace.extender.waiting import Waiting
from kubeplace.extender.wire import FilterReply, HostScore, NodeList, Offer
from kubeplace.placement.plan import Candidate
from kubeplace.policy.interfaces import Shape
from kubeplace.policy.placer import Placer

MAX_SCORE = 10
_REMEMBERED_PODS = 50_000


class Decisions:
    """With `best_only`, filter passes the best node alone for a pod that has no soft preferences."""

    def __init__(
        self,
        mirror: Mirror,
        placer: Placer,
        holds: Holds,
        waiting: Waiting,
        metrics: Metrics,
        *,
        best_only: bool,
    ) -> None:
        self._mirror, self._placer, self._holds, self._waiting = mirror, placer, holds, waiting
        self._metrics, self._best_only = metrics, best_only
        self._observed: OrderedDict[str, None] = OrderedDict()

    def recall(self, scheduler: str) -> None:
        """After a start: learn the mix from the pods that exist, and take over those that wait."""
        for key, pod in self._mirror.pods.items():
            shape = pod.needs.shape
            if shape and pod.scheduler == scheduler and (pod.node or pod.refused):
                self._observe(key, shape)
                if not pod.node:
                    self._waiting.add(key, shape)

    def filter(self, offer: Offer) -> FilterReply:
        nodes, needs, key = offer.names(), needs_of(offer.pod), _key(offer.pod)
        self._holds.drop(key)
        self._waiting.remove(key)
        if needs.shape is None:
            self._metrics.rejections.labels("Unreadable").inc()
            return _reply(offer, nodes, [], {}, dict.fromkeys(nodes, needs.error))
        self._observe(key, needs.shape)

        ledger = self._mirror.ledger
        rows = ledger.index.rows(nodes)
        curable: dict[str, str] = {}
        incurable: dict[str, str] = {}
        with ledger.without(key):
            decision = self._placer.decide(needs.shape, rows)
            for rejection, positions in decision.rejections():
                refused = dict.fromkeys(map(nodes.__getitem__, positions.tolist()), str(rejection))
                (curable if rejection.curable else incurable).update(refused)
                if not len(decision.passed):
                    self._metrics.rejections.labels(type(rejection).__name__).inc()
            best = decision.best
            # kube-scheduler does not call prioritize when one node is left.
            alone = len(decision.passed) == 1 or (self._best_only and not offer.pod.has_preferences)
            chosen = self._placer.choose(needs.shape, nodes[best]) if alone and best is not None else None
        if best is None:
            self._waiting.add(key, needs.shape, rows, offer.pod.spec.priority)
        else:
            self._waiting.fits(key)
        if best is not None and isinstance(chosen, Candidate):
            self._holds.take(key, chosen.uses)
            return _reply(offer, nodes, [best], curable, incurable)
        return _reply(offer, nodes, decision.passed.tolist(), curable, incurable)

    def prioritize(self, offer: Offer) -> list[HostScore]:
        """The best node alone gets the top score, so that the hold is on the node that will be chosen."""
        nodes, shape, key = offer.names(), needs_of(offer.pod).shape, _key(offer.pod)
        scores = np.zeros(len(nodes), np.int64)
        self._holds.drop(key)
        if shape:
            ledger = self._mirror.ledger
            with ledger.without(key):
                decision = self._placer.decide(shape, ledger.index.rows(nodes))
                best = decision.best
                chosen = None if best is None else self._placer.choose(shape, nodes[best])
            if isinstance(chosen, Candidate):
                above = decision.weights - decision.weights.min()
                scores[decision.passed] = above * ((MAX_SCORE - 1) / (above.max() or 1))
                scores[best] = MAX_SCORE
                self._holds.take(key, chosen.uses)
        return list(map(HostScore, nodes, scores.tolist()))

    def _observe(self, key: str, shape: Shape) -> None:
        """A pod that is tried many times is still one pod of the mix."""
        if key not in self._observed:
            self._observed[key] = None
            if len(self._observed) > _REMEMBERED_PODS:
                self._observed.popitem(last=False)
            self._placer.observe(shape)


def _key(pod: Pod) -> str:
    return claim_key(pod.metadata.namespace, pod.metadata.uid or pod.metadata.name)


def _reply(
    offer: Offer, nodes: list[str], passed: Sequence[int], curable: dict[str, str], incurable: dict[str, str]
) -> FilterReply:
    reply = FilterReply(curable, incurable, "")
    if offer.node_names is not None:
        reply.node_names = list(map(nodes.__getitem__, passed))
    elif offer.nodes:
        # Whole, because kube-scheduler's score plugins go on with the Nodes that it gets back.
        items = offer.nodes.items or []
        reply.nodes = NodeList([items[position] for position in passed])
    return reply
