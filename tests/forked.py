"""Runs the CLI in a process of its own that has its imports already. They are most of a command's time."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_PRELOADED = (
    "cli.main",
    "cli.explaining",
    "advisor.doctor",
    "advisor.page",
    "advisor.usage",
    "planning.planner",
    "simulator.simulate",
)
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, *(f"kubeplace.{name}" for name in _PRELOADED)])


def _main(arguments, environment, directory, folder):
    from kubeplace.cli.main import main

    os.environ.clear()
    os.environ.update(environment)
    os.chdir(directory)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(os.open(folder / name, os.O_RDWR), number)
    sys.stdin, sys.argv = open(0, encoding="utf-8"), ["kubeplace", *arguments]  # noqa: SIM115
    main()


def run_forked(arguments, environment, stdin, timeout):
    """Return what `subprocess.run` would. Variables that Python reads at its start have no effect."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for stream, text in (("stdin", stdin or ""), ("stdout", ""), ("stderr", "")):
            (folder / stream).write_text(text)
        process = _CONTEXT.Process(target=_main, args=(arguments, environment, Path.cwd(), folder))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        streams = ((folder / stream).read_text() for stream in ("stdout", "stderr"))
        return subprocess.CompletedProcess(arguments, process.exitcode, *streams)
