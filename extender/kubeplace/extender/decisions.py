"""The filter and prioritize verbs."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kubeplace.extender.holds import Holds
from kubeplace.extender.metrics import Metrics
from kubeplace.extender.plugins import Answer, Plugins
from kubeplace.extender.waiting import Waiting
from kubeplace.extender.wire import FilterReply, HostScore, NodeList, Offer
from kubeplace.placement.errors import InputError
from kubeplace.placement.plan import Candidate
from kubeplace.policy.interfaces import Shape
from kubeplace.policy.placer import Decision
from kubeplace.policy.variables import NUMBERS
from kubeplace.scheduling.allowances import Throttled
from kubeplace.scheduling.rooms import Takeover, borrow_room, take_room
from kubeplace.scheduling.verdicts import verdict_of
from kubeplace.state.catalogue import Case
from kubeplace.state.claims import Holding
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod, claim_key
from kubeplace.state.policies import plugins_of
from kubeplace.workload.descriptions import describe
from kubeplace.workload.needs import outline_of
from kubeplace.workload.pods import Pod

MAX_SCORE = 10
_REMEMBERED_PODS = 50_000
# Pods between their filter and their prioritize. Each kube-scheduler that calls has one.
_OPEN_CYCLES = 16
# kube-scheduler reads reasons only if no node is left. While one fits, they are worked out and sent only for
# an offer of up to this many nodes, such as a person makes by hand.
_ALWAYS_EXPLAINED = 100


class _Filtered(NamedTuple):
    """What filter found out, for the prioritize that follows it."""

    case: Case
    decision: Decision
    offered: list[str]
    passed: list[str]
    stamp: object


class Decisions:
    """With `best_only`, filter passes the best node alone for a pod that has no soft preferences."""

    def __init__(
        self,
        mirror: Mirror,
        holds: Holds,
        waiting: Waiting,
        plugins: Plugins,
        metrics: Metrics,
        *,
        best_only: bool,
    ) -> None:
        self._mirror, self._holds, self._waiting, self._plugins = mirror, holds, waiting, plugins
        self._metrics, self._best_only = metrics, best_only
        self._observed: OrderedDict[str, None] = OrderedDict()
        self._filtered: dict[str, _Filtered] = {}
        self._changes = 0
        mirror.watchers.append(self._consumer_changed)
        mirror.ledger.watchers.append(self._count_change)

    def recall(self, scheduler: str) -> None:
        """After a start: learn the mix from the pods that exist, and take over those that wait."""
        for key, pod in self._mirror.pods.items():
            if pod.scheduler == scheduler and (pod.node or pod.refused):
                if pod.needs.elaborate and not pod.node:
                    self._waiting.postpone(key)
                    continue
                needs = pod.needs.whole()
                if needs.shape and pod.node:
                    self._mirror.catalogue.observe(needs.shape)
                elif needs.shape:
                    self._observe(key, needs.shape)
                if not pod.node:
                    self._waiting.add(key, needs)

    async def filter(self, offer: Offer) -> FilterReply:
        nodes, pod, key = offer.names(), self._live(offer.pod), _key(offer.pod)
        self._holds.drop(key)
        self._waiting.remove(key)
        self._filtered.pop(key, None)
        if pod.needs.elaborate and self._waiting.allowances.is_spent(pod.namespace):
            self._metrics.rejections.labels(Throttled.__name__).inc()
            self._waiting.postpone(key)
            return _reply(offer, [], [], {}, dict.fromkeys(nodes, str(Throttled())))
        try:
            with self._waiting.allowances.charging(pod.namespace, pod.needs):
                case = self._mirror.catalogue.case(pod.namespace, pod.name, pod.needs)
                self._observe(key, case.shape)
            case = await self._with_answers(case, offer, nodes)
            with self._waiting.allowances.charging(pod.namespace, pod.needs):
                return self._decide(offer, nodes, pod, case)
        except InputError as error:
            self._metrics.rejections.labels("Unreadable").inc()
            self._waiting.add(key, pod.needs.whole())
            return _reply(offer, [], [], {}, dict.fromkeys(nodes, str(error)))

    def _live(self, pod: Pod) -> LivePod:
        return self._mirror.vetted(LivePod.of(pod, outline_of(describe(pod), bound=False)))

    def _decide(self, offer: Offer, nodes: list[str], pod: LivePod, case: Case) -> FilterReply:
        """Raises InputError if the pod must be placed nowhere for now."""
        key, needs = _key(offer.pod), pod.needs.whole()
        if taken := take_room(self._mirror, pod, case, nodes):
            return self._into_room(offer, nodes, case, taken)

        rows = self._mirror.ledger.index.rows(nodes)
        case = self._waiting.in_turn(case, offer.pod.spec.priority)
        curable: dict[str, str] = {}
        incurable: dict[str, str] = {}
        with self._mirror.without(key):
            decision = case.placer.decide(case.shape, rows, case.pod)
            fitting = len(decision.passed)
            explained = not fitting or len(nodes) <= _ALWAYS_EXPLAINED
            for rejection, positions in decision.rejections() if explained else ():
                refused = dict.fromkeys(map(nodes.__getitem__, positions.tolist()), str(rejection))
                (curable if rejection.curable else incurable).update(refused)
                if not fitting:
                    self._metrics.rejections.labels(type(rejection).__name__).inc()
            # kube-scheduler does not call prioritize when one node is left.
            alone = fitting == 1 or (self._best_only and not offer.pod.has_preferences)
            best = decision.best if alone else None
            chosen = None if best is None else _choose(case, nodes[best])
            verdict = verdict_of(case, decision, nodes) if chosen else None
        if fitting:
            self._waiting.fits(key)
        elif taken := borrow_room(self._mirror, key, case, nodes):
            return self._into_room(offer, nodes, case, taken)
        else:
            self._waiting.add(
                key, needs, rows, offer.pod.spec.priority, [veto for veto, _ in decision.vetoes]
            )
        if best is not None and chosen:
            self._holds.take(key, chosen, case.pod, verdict)
            return _reply(offer, [best], [nodes[best]], curable, incurable)
        kept = decision.passed.tolist()
        passed = list(map(nodes.__getitem__, kept))
        if passed:
            self._filtered[key] = _Filtered(case, decision, nodes, passed, self._stamp())
            if len(self._filtered) > _OPEN_CYCLES:
                del self._filtered[next(iter(self._filtered))]
        return _reply(offer, kept, passed, curable, incurable)

    async def prioritize(self, offer: Offer) -> list[HostScore]:
        """The best node alone gets the top score, so that the hold is on the node that will be chosen."""
        nodes, key, meta = offer.names(), _key(offer.pod), offer.pod.metadata
        scores = np.zeros(len(nodes), np.int64)
        self._holds.drop(key)
        found = self._filtered.pop(key, None)
        with suppress(InputError):
            case = self._mirror.catalogue.case(meta.namespace, meta.name, self._live(offer.pod).needs)
            case = await self._with_answers(case, offer, nodes, found.case.pod.answers if found else None)
            current = found and (found.stamp, found.case) == (self._stamp(), case)
            with self._mirror.without(key):
                if found and current and nodes in (found.passed, found.offered):
                    decision, offered = found.decision, found.offered
                else:
                    rows = self._mirror.ledger.index.rows(nodes)
                    decision, offered = case.placer.decide(case.shape, rows, case.pod), nodes
                chosen = None if decision.best is None else _choose(case, offered[decision.best])
                verdict = verdict_of(case, decision, offered) if chosen else None
            if chosen:
                above = decision.weights - decision.weights.min()
                scores = np.zeros(len(offered), np.int64)
                scores[decision.passed] = above * ((MAX_SCORE - 1) / (above.max() or 1))
                scores[decision.best] = MAX_SCORE
                scores = scores if len(nodes) == len(offered) else scores[decision.passed]
                self._holds.take(key, chosen, case.pod, verdict)
        return list(map(HostScore, nodes, scores.tolist()))

    def _into_room(self, offer: Offer, nodes: list[str], case: Case, taken: Takeover) -> FilterReply:
        key, node = _key(offer.pod), taken.holding.node or ""
        self._waiting.fits(key)
        self._holds.take(key, taken.holding, case.pod, verdict_of(case, taken.decision, [node]))
        return _reply(offer, [nodes.index(node)], [node], {}, {})

    def _consumer_changed(self, key: str) -> None:
        self._changes += 1
        # Only a pod that still waits can be offered again.
        if (pod := self._mirror.pods.get(key)) is None or pod.node:
            self._observed.pop(key, None)

    def _count_change(self, _: str) -> None:
        self._changes += 1

    def _stamp(self) -> object:
        """It differs after any change that a decision could depend on."""
        mirror = self._mirror
        mirror.ledger.settle()
        return self._changes, mirror.ledger.epoch, mirror.hosts.relief, mirror.catalogue.version

    async def _with_answers(
        self, case: Case, offer: Offer, nodes: list[str], known: Mapping[str, Answer] | None = None
    ) -> Case:
        """Plugins are asked once a cycle, about the hosts that pass all else."""
        mirror = self._mirror
        policies = mirror.catalogue.policies
        if not (plugins := plugins_of(policies[case.policy])):
            return case
        if not known:
            self._plugins.keep_only(p for spec in policies.values() for _, p in plugins_of(spec).values())
            rows = mirror.ledger.index.rows(nodes)
            with mirror.without(_key(offer.pod)), ExitStack() as vacated:
                for room in mirror.rooms.held_for(LivePod.of(offer.pod)):
                    vacated.enter_context(mirror.without(room.key))
                passed = case.placer.decide(case.shape, rows, case.pod).passed
                columns = {
                    name: column(mirror.hosts)[rows[passed]].tolist() for name, column in NUMBERS.items()
                }
            hosts = [
                {
                    "name": node,
                    "labels": mirror.hosts.labels.get(node, {}),
                    **dict(zip(columns, values, strict=True)),
                }
                for node, *values in zip(
                    map(nodes.__getitem__, passed.tolist()), *columns.values(), strict=True
                )
            ]
            known = await self._plugins.ask(plugins, offer.pod, hosts) if hosts else {}
        return replace(case, pod=replace(case.pod, answers=known))

    def _observe(self, key: str, shape: Shape) -> None:
        """A pod that is tried many times is still one pod of the mix."""
        if key not in self._observed:
            self._observed[key] = None
            if len(self._observed) > _REMEMBERED_PODS:
                self._observed.popitem(last=False)
            self._mirror.catalogue.observe(shape)
            self._changes += 1


def _choose(case: Case, node: str) -> Holding | None:
    chosen = case.placer.choose(case.shape, node, case.pod)
    return Holding(node, chosen.uses, {}) if isinstance(chosen, Candidate) else None


def _key(pod: Pod) -> str:
    return claim_key(pod.metadata.namespace, pod.metadata.uid or pod.metadata.name)


def _reply(
    offer: Offer,
    positions: Sequence[int],
    names: list[str],
    curable: dict[str, str],
    incurable: dict[str, str],
) -> FilterReply:
    reply = FilterReply(curable, incurable, "")
    if offer.node_names is not None:
        reply.node_names = names
    elif offer.nodes:
        # Whole, because kube-scheduler's score plugins go on with the Nodes that it gets back.
        items = offer.nodes.items or []
        reply.nodes = NodeList([items[position] for position in positions])
    return reply
