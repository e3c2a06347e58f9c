"""A trace through the core alone: pods arrive in order, and none leaves."""

import time

from kubeplace.api.names import Json
from kubeplace.placement.errors import InputError
from kubeplace.simulator.fleet import Fleet
from kubeplace.simulator.outcome import Outcome, Placement, Report
from kubeplace.simulator.trace import Trace


def simulate(trace: Trace, report: Report = lambda *_: None, policy: Json | None = None) -> Outcome:
    started = time.monotonic()
    fleet = Fleet(trace.nodes)
    trace.problems.extend(fleet.problems)
    fleet.follow(policy)
    placements = []
    for number, pod in enumerate(trace.pods):
        report("Pods", number, len(trace.pods))
        try:
            placements.append(fleet.place(str(number), pod))
        except InputError as error:
            trace.problems.append(f"pod {pod.name}: {error}")
            placements.append(Placement(pod))
    return Outcome(trace, placements, time.monotonic() - started)
