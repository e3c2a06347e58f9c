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

    def __init__(self, racks):
        self.racks, self.free = racks, np.full(len(racks), CARDS)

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
        racks = self.racks
        room = np.bincount(racks, fitting)
        rack = racks[places[0]] if places else np.where(room >= job.pods, room, np.inf).argmin()
        near = fitting & (racks == rack)
        return super().choose(job, near if job.pods > 1 and near.any() else fitting, places)


class Kubeplace:
    """Gangs prefer one rack, and single pods go by the default policy."""

    title, policies = "kubeplace", ()

    def __init__(self, racks):
        manifests = [
            TraceNode(f"n{at:04}", 144_000, 960 * 1024, CARDS).manifest() for at in range(len(racks))
        ]
        for rack, manifest in zip(racks, manifests, strict=True):
            manifest["metadata"]["labels"][RACK] = f"r{rack:03}"
        self._world = Snapshot([*manifests, *self.policies])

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


class PackingRacks(Kubeplace):
    title = "kubeplace, with a policy that packs single pods into racks"
    policies = (
        {
            "kind": "PlacementPolicy",
            "metadata": {"name": "default"},
            "spec": {"topology": [{"level": RACK, "strategy": "pack"}]},
        },
    )


def simulate(kind, options, seed, *, shuffled):
    """Returns each gang's size and how many racks it took, once the first jobs have turned over."""
    racks = np.repeat(np.arange(options.racks), NODES_A_RACK)
    if shuffled:
        np.random.default_rng(seed).shuffle(racks)
    contender, draw, running, used, now, gangs = kind(racks), random.Random(seed), [], 0, 0.0, []
    most = options.load * len(racks) * CARDS
    for serial in range(options.jobs):
        job = Job(f"j{serial}", *draw.choices(list(MIX), list(MIX.values()))[0])
        while used + job.pods * job.cards > most or not (places := contender.start(job)):
            now, ended, left = heapq.heappop(running)
            contender.end(ended, left)
            used -= ended.pods * ended.cards
        heapq.heappush(running, (now + draw.lognormvariate(0, 1), job, places))
        used += job.pods * job.cards
        if job.pods > 1 and serial >= options.jobs // 4:
            gangs.append((job.pods, len(set(racks[places]))))
    return gangs


def report(title, gangs):
    sizes, whole = Counter(size for size, _ in gangs), Counter(size for size, racks in gangs if racks == 1)
    by_size = ", ".join(f"{size} nodes {whole[size] / sizes[size]:.0%}" for size in sorted(sizes))
    print(f"  {title}: {whole.total() / len(gangs):.1%} of {len(gangs)} gangs get one rack")
    print(f"    {by_size}; {sum(racks for _, racks in gangs) / len(gangs):.2f} racks a gang", flush=True)


def main(options):
    print(f"{options.racks} racks, {options.load:.0%} load, {options.seeds} seeds of {options.jobs} jobs")
    for shuffled in (True, False):
        print(
            "Nodes in " + ("an order that tells nothing of their racks" if shuffled else "their racks' order")
        )
        for kind in (Kubeplace, PackingRacks, BestFit, RackBestFit):
            runs = (simulate(kind, options, seed, shuffled=shuffled) for seed in range(options.seeds))
            report(kind.title, [gang for run in runs for gang in run])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--racks", type=int, default=32)
    parser.add_argument("--load", type=float, default=0.85)
    parser.add_argument("--jobs", type=int, default=4000)
    parser.add_argument("--seeds", type=int, default=3)
    main(parser.parse_args())
