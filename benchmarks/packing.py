"""How full `kubeplace simulate` gets the cards at 130% demand: python -m benchmarks.packing [TRACE...]"""

import json
import sys
from statistics import mean, stdev

from benchmarks.harness import Targets, kubeplace, trace_files

SEEDS = range(10)

if __name__ == "__main__":
    targets = Targets()
    for name in sys.argv[1:] or ["default"]:
        nodes, pods = trace_files(name)
        command = "simulate", "--nodes", nodes, "--pods", pods, "--demand=130", "-o", "json"
        runs = [json.loads(kubeplace(*command, f"--seed={seed}"))["gpuAllocatedPercent"] for seed in SEEDS]
        figure = f"{name}: {mean(runs):.2f}% allocated, deviation {stdev(runs):.2f}, lowest {min(runs):.2f}"
        targets.report(figure, *(("at least 95%", mean(runs) >= 95) if name == "default" else ()))
    sys.exit(targets.missed)
