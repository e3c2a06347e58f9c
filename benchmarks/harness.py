"""What the benchmarks share: the trace's files, processes, and the report of a figure against its target."""

import os
import subprocess
import sys
import time
from pathlib import Path

KUBEPLACE = [sys.executable, "-P", "-m", "kubeplace.cli.main"]


def trace_files(pods="default"):
    folder = os.environ.get("KUBEPLACE_TEST_DATA") or sys.exit(
        "Set KUBEPLACE_TEST_DATA: see docs/benchmarks.md"
    )
    traces = Path(folder, "traces")
    return traces / "openb_node_list_gpu_node.csv", traces / f"openb_pod_list_{pods}.csv"


def kubeplace(*arguments, check=True):
    command = [*KUBEPLACE, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=check).stdout


def peak_megabytes(pid):
    """Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def wait_for(condition, seconds, pause=1.0):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(pause)
    return met


class Targets:
    def __init__(self):
        self.missed = 0

    def report(self, figure, target=None, met=True):
        self.missed += not met
        print(figure + (f"  [target: {target}: {'met' if met else 'MISSED'}]" if target else ""), flush=True)
