"""Whole 8-card nodes freed for each pod moved: by a plan, by evicting and hoping, and by an exact solver."""

import argparse
import random
import sys
import time
from collections import Counter, defaultdict

from benchmarks.exact import most_freed
from benchmarks.harness import Targets, trace_files
from kubeplace.api.audits import MAX_MOVES, AuditSpec
from kubeplace.discovery.nodes import read_node
from kubeplace.planning.board import Facts
from kubeplace.planning.planner import plan
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.simulator.fleet import Fleet
from kubeplace.simulator.simulate import simulate
from kubeplace.simulator.trace import read_trace
from kubeplace.state.claims import Holding
from kubeplace.state.consumers import Consumer
from kubeplace.state.pods import LivePod
from kubeplace.workload.pods import read_pod

FULLNESS, TURNOVER = 0.8, 2000
BUDGETS = 10, 50, 200
SMALL_NODES, SMALL_BUDGET = 16, 15


def churned(trace, seed):
    """The whole trace arrives. Then pods end at random, and others come, with the fleet held at 80%."""
    draw, fleet, running = random.Random(seed), Fleet(trace.nodes), {}
    arrivals = [*draw.sample(trace.pods, len(trace.pods)), *draw.choices(trace.pods, k=TURNOVER)]
    used = 0
    for number, pod in enumerate(arrivals):
        while number >= len(trace.pods) and used > FULLNESS * trace.gpu_capacity:
            fleet.release(key := draw.choice(list(running)))
            used -= running.pop(key).pod.gpu_demand
        if (placement := fleet.place(f"p{number}", pod)).node:
            running[f"p{number}"], used = placement, used + pod.gpu_demand
    return fleet, running


def snapshot(nodes, running, waiting=()):
    """As the API server would list it. Each pod has a ReplicaSet."""
    objects = [item for node in nodes for item in (node.manifest(), *read_node(node.manifest()).manifests)]
    for key, (pod, node, cards) in ((key, (one.pod, one.node, one.gpus)) for key, one in running.items()):
        manifest, names = pod.manifest(), [f"{node}.gpu-{card}" for card in cards]
        owner = {"kind": "ReplicaSet", "name": key, "uid": key, "controller": True}
        manifest["metadata"] |= {"name": key, "uid": key, "ownerReferences": [owner]}
        manifest["metadata"]["annotations"] |= {
            "kubeplace.io/allocation": key,
            "kubeplace.io/cards": ",".join(names),
        }
        manifest["spec"]["nodeName"] = node
        uses = {(node, "VCPU"): pod.cpu_milli, (node, "MEMORY_MB"): pod.memory_mib * 1000}
        uses |= {(name, "PGPU"): pod.gpu_milli for name in names}
        holding = Holding(node, {cell: amount for cell, amount in uses.items() if amount}, {})
        objects += manifest, Consumer.pod(LivePod.of(read_pod(manifest))).allocation(holding)
    for number, pod in enumerate(waiting):
        objects.append(manifest := pod.manifest())
        manifest["metadata"] |= {"name": f"w{number}", "uid": f"w{number}"}
    return objects


def planned(objects, goal, budget):
    world = Snapshot(objects)
    assert not world.problems, world.problems[:3]
    return plan(world, AuditSpec.model_validate({"goal": goal, "maxMoves": budget}), Facts())["plan"]["moves"]


def empty_eights(nodes, hosts):
    return len({node.name for node in nodes if node.gpus == 8} - set(hosts))


def by_plan(nodes, running, budget):
    """Returns (freed, moved), counted from the plan's moves alone."""
    moves, hosts = (
        planned(snapshot(nodes, running), "consolidate", budget),
        {k: p.node for k, p in running.items()},
    )
    after = hosts | {move["pod"]["uid"]: move["to"]["nodeName"] for move in moves}
    return empty_eights(nodes, after.values()) - empty_eights(nodes, hosts.values()), len(moves)


def by_hoping(nodes, fleet, running):
    """As a descheduler does. The emptiest 8-card node is evicted whole, and the default policy, which
    packs, places the replacements. Yields (freed, moved) after each node. It uses up the fleet."""
    hosts, on_node, used = {k: p.node for k, p in running.items()}, defaultdict(list), Counter()
    for key, placement in running.items():
        on_node[placement.node].append(key)
        used[placement.node] += placement.pod.gpu_demand
    before, moved = empty_eights(nodes, hosts.values()), 0
    for node in sorted((n.name for n in nodes if n.gpus == 8 and on_node[n.name]), key=used.__getitem__):
        keys = on_node.pop(node)
        for key in keys:
            fleet.release(key)
        for key in keys:
            hosts[key] = fleet.place(key, running[key].pod, new=False).node
            on_node[hosts[key]].append(key)
        moved += len(keys)
        yield empty_eights(nodes, hosts.values()) - before, moved


def on_the_whole_fleet(trace, seeds, targets):
    ours, theirs, states = defaultdict(Counter), defaultdict(Counter), []
    for seed in range(seeds):
        fleet, running = churned(trace, seed)
        states.append(running)
        steps = [(0, 0)]
        for step in by_hoping(trace.nodes, fleet, running):
            if step[1] > max(BUDGETS):
                break
            steps.append(step)
        for budget in BUDGETS:
            for total, (freed, moved) in (
                (ours, by_plan(trace.nodes, running, budget)),
                (theirs, [step for step in steps if step[1] <= budget][-1]),
            ):
                total[budget].update(freed=freed, moved=moved)
    ratios = []
    for budget in BUDGETS:
        mine, other = (total[budget]["freed"] / max(total[budget]["moved"], 1) for total in (ours, theirs))
        ratios.append(mine / other if other > 0 else float("inf"))
        told = (
            f"{t[budget]['freed'] / seeds:.1f} nodes by {t[budget]['moved'] / seeds:.1f} moves"
            for t in (ours, theirs)
        )
        targets.report(
            f"up to {budget} moves: {' against '.join(told)}; "
            f"{mine:.2f} against {other:.2f} a move, {ratios[-1]:.2f} times"
        )
    return states, min(ratios)


def on_small_fleets(trace, running, count, targets):
    """Returns how near the optimum the plans come, in nodes and in nodes a move."""
    draw, totals = random.Random(0), Counter()
    while totals["fleets"] < count:
        nodes = draw.sample(trace.nodes, SMALL_NODES)
        own = {key: one for key, one in running.items() if one.node in {node.name for node in nodes}}
        best, fewest, proven = most_freed(nodes, list(own.values()), SMALL_BUDGET)
        # What is left of a budget goes on smaller nodes, so both get the least that frees as many.
        plans = [by_plan(nodes, own, budget) for budget in range(1, SMALL_BUDGET + 1)]
        freed, moved = max([(0, 0), *plans], key=lambda result: (result[0], -result[1]))
        print(
            f"  {freed} nodes by {moved} moves, against {best} by {fewest}" + ", not proven" * (not proven),
            flush=True,
        )
        totals.update(fleets=1, freed=freed, moved=moved, best=best, fewest=fewest, proven=proven)
    nodes, each = (
        totals["freed"] / totals["best"],
        totals["freed"] / totals["moved"] / (totals["best"] / totals["fewest"]),
    )
    targets.report(
        f"{count} fleets, {totals['proven']} solved to optimality: {totals['freed']} nodes by "
        f"{totals['moved']} moves against {totals['best']} by {totals['fewest']}; "
        f"{nodes:.0%} of its nodes, "
        f"and {each:.0%} of its nodes a move"
    )
    return min(nodes, each)


def timed(trace, running, targets):
    began = time.process_time()
    simulate(trace)
    simulation = time.process_time() - began
    large = [pod for pod in trace.pods if pod.gpus >= 4]
    for goal, waiting in (("consolidate", []), ("defragment", random.Random(0).choices(large, k=200))):
        objects, began = snapshot(trace.nodes, running, waiting), time.process_time()
        actions = Counter(move["action"] for move in planned(objects, goal, MAX_MOVES))
        seconds = time.process_time() - began
        figure = f"{goal}, {dict(actions)}: {seconds:.1f} CPU seconds against {simulation:.1f} to simulate"
        targets.report(f"{figure}, {seconds / simulation:.2f} times", "no longer", seconds <= simulation)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--small-fleets", type=int, default=20)
    options, targets, trace = parser.parse_args(), Targets(), read_trace(*trace_files())
    states, ratio = on_the_whole_fleet(trace, options.seeds, targets)
    timed(trace, states[0], targets)
    nearness = on_small_fleets(trace, states[0], options.small_fleets, targets)
    figure = f"at least {ratio:.2f} times evicting and hoping, and {nearness:.0%} of the optimum"
    targets.report(figure, "3 times, or 90%", ratio >= 3 or nearness >= 0.9)
    sys.exit(targets.missed)
