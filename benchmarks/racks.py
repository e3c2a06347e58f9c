"""How many gangs get one rack on a busy fleet: python -m benchmarks.racks

Racks have 18 nodes of 4 cards, as NVL72 racks do. Single pods and gangs of whole nodes come whenever the load
allows, and otherwise the job that ends first leaves. All contenders get the same jobs in the same order.
"""

import argparse
import heapq
import random
from collections import Counter
from typing import NamedTuple

import numpy as np

from kubeplace.api import names
from kubeplace.scheduling.cycle import schedule
from kubeplace.scheduling.gangs import Means, Member, WorkloadPlacer
from kubeplace.scheduling.preemption import Budgets
from kubeplace.scheduling.snapshot import Snapshot
from kubeplace.simulator.trace import TraceNode, TracePod
from kubeplace.state.pods import LivePod
from kubeplace.workload.pods import read_pod

RACK, NODES_A_RACK, CARDS = "nvidia.com/gpu.clique", 18, 4
# Each job's pods and their cards, with how often it comes.
MIX = {(1, 1): 40, (1, 2): 15, (1, 4): 15, (2, 4): 11, (4, 4): 9, (8, 4): 6, (16, 4): 3, (18, 4): 1}


class Job(NamedTuple):
    name: str
    pods: int
    cards: int


class BestFit:
    """Each pod takes the node with the fewest free cards, and of equal ones the first."""

    title = "plain best fit"

    def __init__(self, nodes):
        self.free = np.full(nodes, CARDS)

    def start(self, job):
        if (self.free // job.cards).sum() < job.pods:
            return []
        places = []
        for _ in range(job.pods):
            places.append(self.choose(job, self.free >= job.cards, places))
            self.free[places[-1]] -= job.cards
        return places

    def choose(self, job, fitting, places):
        return int(np.where(fitting, self.free, np.inf).argmin())

    def end(self, job, places):
        np.add.at(self.free, places, job.cards)


class RackBestFit(BestFit):
    title = "best fit in the tightest rack that holds the gang"

    def choose(self, job, fitting, places):
        racks = np.arange(len(fitting)) // NODES_A_RACK
        room = np.bincount(racks, fitting)
        rack = racks[places[0]] if places else np.where(room >= job.pods, room, np.inf).argmin()
        near = fitting & (racks == rack)
        return super().choose(job, near if job.pods > 1 and near.any() else fitting, places)


class Kubeplace:
    """Gangs prefer one rack, and single pods go by the default policy."""

    title = "kubeplace"

    def __init__(self, nodes):
        manifests = [TraceNode(f"n{at:04}", 144_000, 960 * 1024, CARDS).manifest() for at in range(nodes)]
        for at, manifest in enumerate(manifests):
            manifest["metadata"]["labels"][RACK] = f"r{at // NODES_A_RACK:03}"
        self._world = Snapshot(manifests)

    def _member(self, job, number):
        name = f"{job.name}-{number}"
        manifest = TracePod(name, 16_000 * job.cards, 131_072 * job.cards, job.cards, 1000).manifest()
        manifest["metadata"] |= {"namespace": "default", "uid": name}
        if job.pods > 1:
            manifest["metadata"]["labels"] = {names.GANG: job.name}
            wishes = {names.GANG_SIZE: str(job.pods), names.GANG_TOPOLOGY_PREFERRED: RACK}
            manifest["metadata"]["annotations"] = wishes
        everywhere = np.ones(len(self._world.names), bool)
        return Member(LivePod.of(read_pod(manifest)), self._world.case(manifest), manifest, everywhere)

    def start(self, job):
        world, members = self._world, [self._member(job, number) for number in range(job.pods)]
        for member in members:
            world.mirror.catalogue.observe(member.case.shape)
        if job.pods > 1:
            placer = WorkloadPlacer(world.mirror, world.names, world.rules, Budgets())
            grant = placer.grant(members, job.pods, Means.FREE)
            places = grant.places if grant else {}
        else:
            outcome = schedule(world.mirror, members[0].pod, world.rows)
            places = {members[0].pod.key: outcome.holding} if len(outcome.decision.passed) else {}
        for key, holding in places.items():
            world.mirror.suppose(key, holding)
        return [int(holding.node[1:]) for holding in places.values()]

    def end(self, job, places):
        for number in range(job.pods):
            self._world.mirror.suppose(f"default/{job.name}-{number}", None)


def simulate(contender, nodes, load, jobs, seed):
    """Returns how many racks each gang took, by its size, once the first jobs have turned over."""
    draw, running, used, now, racks = random.Random(seed), [], 0, 0.0, []
    for serial in range(jobs):
        job = Job(f"j{serial}", *draw.choices(list(MIX), list(MIX.values()))[0])
        while used + job.pods * job.cards > load * nodes * CARDS or not (places := contender.start(job)):
            now, ended, left = heapq.heappop(running)
            contender.end(ended, left)
            used -= ended.pods * ended.cards
        heapq.heappush(running, (now + draw.lognormvariate(0, 1), job, places))
        used += job.pods * job.cards
        if job.pods > 1 and serial >= jobs // 4:
            racks.append((job.pods, len({place // NODES_A_RACK for place in places})))
    return racks


def main(options):
    nodes = options.racks * NODES_A_RACK
    print(f"{options.racks} racks, {options.load:.0%} load, {options.seeds} seeds of {options.jobs} jobs")
    for kind in (Kubeplace, BestFit, RackBestFit):
        runs = (
            simulate(kind(nodes), nodes, options.load, options.jobs, seed) for seed in range(options.seeds)
        )
        gangs = [gang for run in runs for gang in run]
        sizes, whole = (
            Counter(size for size, _ in gangs),
            Counter(size for size, racks in gangs if racks == 1),
        )
        by_size = ", ".join(f"{size} nodes {whole[size] / sizes[size]:.0%}" for size in sorted(sizes))
        mean = sum(racks for _, racks in gangs) / len(gangs)
        print(f"{kind.title}: {whole.total() / len(gangs):.1%} of {len(gangs)} gangs get one rack")
        print(f"  {by_size}; {mean:.2f} racks a gang", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racks", type=int, default=32)
    parser.add_argument("--load", type=float, default=0.85)
    parser.add_argument("--jobs", type=int, default=4000)
    parser.add_argument("--seeds", type=int, default=3)
    main(parser.parse_args())
