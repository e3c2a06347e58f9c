"""How full each policy gets the cards at 130% demand: python -m benchmarks.packing [TRACE...]

The default's runs are those of `kubeplace simulate --demand 130 --seed SEED`.
"""

import argparse
import multiprocessing
import random
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import bounds, rivals
from benchmarks.curves import draw
from benchmarks.harness import Targets, trace_files
from kubeplace.simulator.fleet import Fleet
from kubeplace.simulator.trace import at_demand, read_trace

DEMAND = 130
OURS = "kubeplace"
POLICIES = "random", "best fit", "FGD", OURS
# The paper's means of 10 seeds for the first three.
PUBLISHED = {
    "default": (87.47, 93.08, 95.39),
    "cpu050": (91.24, 93.79, 95.21),
    "cpu250": (80.41, 91.45, 93.41),
    "gpushare40": (86.00, 91.69, 94.15),
    "gpushare100": (79.44, 85.01, 86.90),
    "gpuspec10": (87.43, 93.30, 94.95),
    "gpuspec33": (86.46, 93.09, 94.55),
    "multigpu20": (88.69, 93.93, 95.65),
    "multigpu50": (90.28, 95.74, 97.18),
}


@cache
def trace_of(name):
    return read_trace(*trace_files(name))


@cache
def empty_fleet():
    return Fleet(trace_of("default").nodes)


def arrivals(name, seed):
    trace = trace_of(name)
    return replace(trace, pods=at_demand(trace.pods, trace.gpu_capacity * DEMAND // 100, seed))


def run(name, policy, seed):
    """The percent that is allocated at each whole percent of arrivals. It uses up the process's fleet."""
    trace, fleet = arrivals(name, seed), empty_fleet()
    if policy != OURS:
        fleet.offer(random.Random(seed).sample(trace.nodes, len(trace.nodes)))
    if policy == "random":
        fleet.follow(rivals.random_fit(seed))
    elif policy == "best fit":
        fleet.follow(rivals.best_fit())
    elif policy == "FGD":
        fleet.follow(rivals.fgd([fleet.needs(pod).shape for pod in trace_of(name).pods]))
    asked = np.array([pod.gpu_demand for pod in trace.pods]) * 100 / trace.gpu_capacity
    placed = [bool(fleet.place(str(number), pod).node) for number, pod in enumerate(trace.pods)]
    return np.interp(np.arange(DEMAND + 1), asked.cumsum(), (asked * placed).cumsum())


def report(name, curves, targets):
    """Returns our lead over the better of the two FGDs."""
    ends = {policy: runs[:, -1] for policy, runs in curves.items()}
    published = dict(zip(POLICIES, PUBLISHED[name], strict=False))
    for policy, figure in published.items():
        mean = ends[policy].mean()
        target = () if policy == "random" else ("within 0.5", abs(mean - figure) <= 0.5)
        targets.report(f"{name}: {policy} {mean:.2f}%, published {figure:.2f}%", *target)
    ours, seeds = ends[OURS].mean(), range(len(ends[OURS]))
    leads = ours - published["FGD"], ours - ends["FGD"].mean()
    figure = (
        f"{name}: {OURS} {ours:.2f}%, deviation {ends[OURS].std():.2f}; {leads[0]:+.2f} on FGD as published, "
        f"{leads[1]:+.2f} on ours, and ahead in {(ends[OURS] > ends['FGD']).sum()} of {len(seeds)} orders"
    )
    targets.report(figure, "above both", min(leads) > 0)
    for bound in (bounds.no_refusals, bounds.any_choice):
        most = np.mean([bound(arrivals(name, seed)) for seed in seeds])
        rule = bound.__name__.replace("_", " ")
        targets.report(f"{name}: the bound with {rule} is {most:.2f}%, {most - ours:.2f} above")
    return leads


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", default=list(PUBLISHED), metavar="TRACE")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, help="by default, one for each core")
    parser.add_argument("--plot", type=Path, help="where to draw the curves")
    options, targets, curves, leads = parser.parse_args(), Targets(), {}, []
    empty_fleet()
    for name in options.traces:
        trace_of(name)
        jobs = [(name, policy, seed) for policy in POLICIES for seed in range(options.seeds)]
        # Each run gets a fork with the empty fleet.
        with multiprocessing.get_context("fork").Pool(options.jobs, maxtasksperchild=1) as pool:
            runs = np.array(pool.starmap(run, jobs, chunksize=1))
        curves[name] = dict(zip(POLICIES, np.split(runs, len(POLICIES)), strict=True))
        leads.append(report(name, curves[name], targets))
    for lead, rival in zip(np.mean(leads, axis=0), ("FGD as published", "our FGD"), strict=True):
        targets.report(f"on average, {lead:+.2f} points on {rival}", "0.5", lead >= 0.5)
    if options.plot:
        draw(curves, options.plot)
    sys.exit(targets.missed)
