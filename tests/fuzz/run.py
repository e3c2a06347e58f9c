"""Fuzzes each target with atheris, one after another: `python -m tests.fuzz.run [--seconds N] [TARGET...]`.

A target's folder keeps its corpus for the next run, its log, and any input that failed.
"""

import argparse
import io
import multiprocessing
import os
import random
import re
import sys
from contextlib import redirect_stderr
from pathlib import Path

import atheris

from tests.fuzz.mutations import MAX_BYTES, mutate, stretch

# It would print a line for each module.
with redirect_stderr(io.StringIO()), atheris.instrument_imports(include=["kubeplace", "toscaparser"]):
    # The product loads this one late, which would leave it without coverage.
    import kubeplace.workload.characters.tosca  # noqa: F401
    from tests.fuzz.targets import MAX_SECONDS, TARGETS

# Recording coverage makes the code several times slower.
_SLOWDOWN = 5


def _mutator(data, max_size, seed):
    rng = random.Random(seed)
    draw = rng.random()
    if draw < 0.5:
        return atheris.Mutate(data, max_size)
    return (stretch if draw > 0.998 else mutate)(data, rng)[:max_size]


def _fuzz(target, folder, seconds):
    with (folder / "log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    options = [f"-max_total_time={seconds}", f"-max_len={MAX_BYTES}", "-timeout=30", "-print_final_stats=1"]
    atheris.Setup(
        [sys.argv[0], *options, f"-artifact_prefix={folder}/", str(folder / "corpus")],
        lambda data: target.check(data, MAX_SECONDS * _SLOWDOWN),
        custom_mutator=_mutator,
    )
    atheris.Fuzz()


def _passes(name, folder, seconds):
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(TARGETS[name].inputs()):
        (folder / "corpus" / f"seed-{number}").write_bytes(data)
    # libFuzzer ends the process that it runs in.
    process = multiprocessing.get_context("fork").Process(target=_fuzz, args=(TARGETS[name], folder, seconds))
    process.start()
    process.join()
    if process.exitcode:
        print(f"{name:20} FAILED: see {folder / 'log'}", flush=True)
        return False
    runs = re.search(rb"number_of_executed_units: (\d+)", (folder / "log").read_bytes())
    print(f"{name:20} passed {int(runs[1]):,} inputs", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(description="Fuzz kubeplace's parsers.")
    parser.add_argument("targets", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=20, help="for each target")
    parser.add_argument("--folder", type=Path, default=Path(".fuzz"))
    options = parser.parse_args()
    if unknown := set(options.targets) - TARGETS.keys():
        parser.error(f"there is no target {min(unknown)}")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    results = [_passes(name, options.folder / name, options.seconds) for name in options.targets or TARGETS]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
