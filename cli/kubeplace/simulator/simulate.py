"""A trace through the core alone: pods arrive in order, and none leaves."""

import time

from kubeplace.api.catalogue import DEFAULT
from kubeplace.api.holdings import Holding
from kubeplace.api.manifests import load
from kubeplace.api.names import Json, derived
from kubeplace.api.needs import needs_of
from kubeplace.api.pods import read_pod
from kubeplace.placement.plan import Candidate
from kubeplace.simulator.outcome import Outcome, Placement, Report
from kubeplace.simulator.trace import Trace


def simulate(trace: Trace, report: Report = lambda *_: None, policy: Json | None = None) -> Outcome:
    started = time.monotonic()
    mirror, problems = load(node.manifest() for node in trace.nodes)
    trace.problems.extend(problems)
    ledger = mirror.ledger
    mirror.catalogue.set_policy(DEFAULT, policy)
    nodes = [derived(node.name) for node in trace.nodes]
    rows = ledger.index.rows(nodes)
    placements = []
    for number, pod in enumerate(trace.pods):
        report("Pods", number, len(trace.pods))
        needs = needs_of(read_pod(pod.manifest()))
        if needs.shape is None:
            trace.problems.append(f"pod {pod.name}: {needs.error}")
            placements.append(Placement(pod))
            continue
        case = mirror.catalogue.case("default", pod.name, needs)
        mirror.catalogue.observe(case.shape)
        best = case.placer.decide(case.shape, rows, case.pod).best
        if best is None:
            placements.append(Placement(pod))
            continue
        candidate = case.placer.choose(case.shape, nodes[best], case.pod)
        assert isinstance(candidate, Candidate)
        holding = Holding(nodes[best], candidate.uses, {})
        mirror.suppose(str(number), holding)
        cards = (ledger.forest.providers[card].device for card in holding.cards)
        placements.append(Placement(pod, trace.nodes[best].name, tuple(sorted(c.index for c in cards if c))))
    return Outcome(trace, placements, time.monotonic() - started)
