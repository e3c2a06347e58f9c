"""A trace's nodes in a ledger, on which pods are placed by the core alone."""

from collections.abc import Sequence
from dataclasses import replace

from kubeplace.api.names import Json, derived
from kubeplace.policy.placer import Placer
from kubeplace.policy.policies import Policy
from kubeplace.scheduling.cycle import schedule
from kubeplace.scheduling.outcomes import Placed
from kubeplace.simulator.outcome import Placement
from kubeplace.simulator.trace import TraceNode, TracePod
from kubeplace.state.catalogue import DEFAULT
from kubeplace.state.manifests import load
from kubeplace.state.pods import LivePod
from kubeplace.workload.needs import Needs, needs_of
from kubeplace.workload.pods import read_pod


class Fleet:
    """Of hosts that weigh the same, the first in `nodes` wins."""

    def __init__(self, nodes: Sequence[TraceNode]) -> None:
        self._mirror, self.problems = load(node.manifest() for node in nodes)
        self._needs: dict[TracePod, Needs] = {}
        self._placer: Placer | None = None
        self.offer(nodes)

    def offer(self, nodes: Sequence[TraceNode]) -> None:
        self._nodes, self._names = nodes, [derived(node.name) for node in nodes]
        self._rows = self._mirror.ledger.index.rows(self._names)

    def follow(self, policy: Json | Policy | None) -> None:
        """A PlacementPolicy, or a policy with weighers that no PlacementPolicy can name."""
        if isinstance(policy, Policy):
            self._placer = Placer(self._mirror.hosts, policy)
        else:
            self._placer = None
            self._mirror.catalogue.set_policy(DEFAULT, policy)

    def needs(self, pod: TracePod) -> Needs:
        size = replace(pod, name="pod")
        if size not in self._needs:
            self._needs[size] = needs_of(read_pod(size.manifest()))
        return self._needs[size]

    def place(self, key: str, pod: TracePod, *, new: bool = True) -> Placement:
        """Raises InputError for a pod that cannot be read. One that is not `new` is in the mix already."""
        catalogue = self._mirror.catalogue
        case = catalogue.case("default", pod.name, self.needs(pod))
        if new:
            catalogue.observe(case.shape)
        if self._placer:
            case = replace(case, placer=self._placer)
        outcome = schedule(self._mirror, LivePod.stand_in("default", pod.name, case.needs), self._rows, case)
        if not isinstance(outcome, Placed):
            return Placement(pod)
        holding = outcome.holding
        self._mirror.suppose(key, holding)
        providers = self._mirror.ledger.forest.providers
        cards = (providers[card].device for card in holding.cards)
        return Placement(
            pod, self._nodes[outcome.best].name, tuple(sorted(card.index for card in cards if card))
        )

    def release(self, key: str) -> None:
        self._mirror.suppose(key, None)
