"""A trace through the core alone: pods arrive in order, and none leaves."""

import time

from kubeplace.api.holdings import Holding
from kubeplace.api.manifests import load
from kubeplace.api.names import derived
from kubeplace.api.needs import needs_of
from kubeplace.api.pods import read_pod
from kubeplace.placement.plan import Candidate
from kubeplace.policy.placer import Placer
from kubeplace.policy.presets import pack
from kubeplace.simulator.outcome import Outcome, Placement, Report
from kubeplace.simulator.trace import Trace


def simulate(trace: Trace, report: Report = lambda *_: None) -> Outcome:
    started = time.monotonic()
    mirror, problems = load(node.manifest() for node in trace.nodes)
    trace.problems.extend(problems)
    ledger = mirror.ledger
    placer = Placer(ledger, pack())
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
        placer.observe(needs.shape)
        best = placer.decide(needs.shape, rows).best
        if best is None:
            placements.append(Placement(pod))
            continue
        candidate = placer.choose(needs.shape, nodes[best])
        assert isinstance(candidate, Candidate)
        ledger.allocate(str(number), candidate.uses)
        cards = (
            ledger.forest.providers[card].device
            for card in Holding.of(needs.containers, nodes[best], candidate).cards
        )
        placements.append(Placement(pod, trace.nodes[best].name, tuple(sorted(c.index for c in cards if c))))
    return Outcome(trace, placements, time.monotonic() - started)
