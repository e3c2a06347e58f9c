"""A made-up fleet and workload, for the demo and for tests."""

import random

from kubeplace.simulator.trace import Trace, TraceNode, TracePod

# (name, CPUs, GiB, cards, model, MiB a card), in the proportions of the fleet
_MACHINES = (
    ("a100", 96, 768, 8, "NVIDIA-A100-SXM4-80GB", 81920),
    ("a100", 96, 768, 8, "NVIDIA-A100-SXM4-80GB", 81920),
    ("l40s", 64, 384, 4, "NVIDIA-L40S", 46068),
    ("t4", 32, 128, 2, "Tesla-T4", 15360),
    ("t4", 32, 128, 2, "Tesla-T4", 15360),
    ("cpu", 64, 256, 0, "", 0),
)
# (name, weight, CPUs, GiB, counts of cards, thousandths of each, models)
_JOBS = (
    ("notebook", 25, 1, 4, (1,), (100, 200, 250), ()),
    ("inference", 35, 2, 8, (1,), (300, 400, 500, 700), ()),
    ("transcode", 6, 2, 4, (1,), (250, 500), ("T4", "L40S")),
    ("finetune", 16, 8, 48, (1,), (1000,), ()),
    ("train", 4, 24, 160, (2, 4), (1000,), ("A100",)),
    ("etl", 14, 4, 16, (0,), (0,), ()),
)


def generate(nodes: int, demand_percent: int, seed: int = 0) -> Trace:
    """Pods are drawn until they ask for this share of the fleet's GPUs."""
    rng = random.Random(seed)
    trace = Trace([], [], [])
    for number in range(nodes):
        name, cpus, gib, cards, model, card_memory = _MACHINES[number % len(_MACHINES)]
        trace.nodes.append(
            TraceNode(f"{name}-{number:02d}", cpus * 1000, gib * 1024, cards, model, card_memory)
        )
    left = trace.gpu_capacity * demand_percent // 100
    while left > 0:
        name, _, cpus, gib, counts, shares, models = rng.choices(_JOBS, [job[1] for job in _JOBS])[0]
        cards, share = rng.choice(counts), rng.choice(shares)
        trace.pods.append(
            TracePod(f"{name}-{len(trace.pods):03d}", cpus * 1000, gib * 1024, cards, share, models)
        )
        left -= cards * share
    return trace
