"""`kubeplace simulate` and `kubeplace replay`."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kubeplace.cli.options import Context, Format, Kubeconfig, Output, with_cluster
from kubeplace.cli.output import BAD_INPUT, complain_of, print_json, progress
from kubeplace.placement.errors import InputError

if TYPE_CHECKING:
    from kubeplace.simulator.outcome import Outcome
    from kubeplace.simulator.trace import Trace

Nodes = Annotated[Path, typer.Option(metavar="CSV", help="Columns: sn, cpu_milli, memory_mib, gpu, model.")]
Pods = Annotated[
    Path,
    typer.Option(metavar="CSV", help="Columns: name, cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec."),
]
Placements = Annotated[Path | None, typer.Option(metavar="OUT", help="Write pod,node,gpus as CSV.")]
Demand = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="PERCENT",
        help="Shuffle the pods, and drop or draw some until they ask for this share of the fleet's GPUs.",
    ),
]
Seed = Annotated[int, typer.Option(help="For --demand, and for a policy's draws.")]


def simulate(
    nodes: Nodes,
    pods: Pods,
    placements: Placements = None,
    demand: Demand = None,
    seed: Seed = 0,
    preset: Annotated[str, typer.Option(help="The policy's preset.")] = "pack",
    output: Output = Format.TEXT,
) -> None:
    """Run a trace through the placement core alone, in file order."""
    from kubeplace.simulator.simulate import simulate as run

    def work(trace: "Trace") -> "Outcome":
        with progress(transient=True) as report:
            return run(trace, report, {"spec": {"preset": preset, "seed": seed}})

    _run_trace(nodes, pods, placements, demand, seed, output, work)


def replay(
    nodes: Nodes,
    pods: Pods,
    placements: Placements = None,
    demand: Demand = None,
    seed: Seed = 0,
    namespace: Annotated[str, typer.Option("--namespace", "-n", help="For the pods.")] = "default",
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run a trace through the current kubeconfig's cluster. It creates Nodes, so use a sandbox."""
    from kubeplace.simulator.replay import Replay

    def work(trace: "Trace") -> "Outcome":
        with progress() as report:
            return with_cluster(kubeconfig, context, lambda c: Replay(c, trace, namespace, report).run())

    _run_trace(nodes, pods, placements, demand, seed, output, work)


def _run_trace(
    nodes: Path,
    pods: Path,
    placements: Path | None,
    demand: int | None,
    seed: int,
    output: Format,
    work: Callable[["Trace"], "Outcome"],
) -> None:
    from kubeplace.simulator.trace import at_demand, read_trace

    trace = read_trace(nodes, pods)
    for path, rows in ((nodes, trace.nodes), (pods, trace.pods)):
        if not rows:
            complain_of(trace.problems)
            raise InputError(f"{path} has no usable rows")
        if placements and placements.exists() and placements.samefile(path):
            raise InputError(f"--placements would overwrite {path}")
    if demand:
        trace = replace(trace, pods=at_demand(trace.pods, trace.gpu_capacity * demand // 100, seed))
    # Opened first, so a wrong path shows before the run; emptied last, so a failed run loses nothing.
    with placements.open("a", encoding="utf-8", newline="") if placements else nullcontext() as file:
        outcome = work(trace)
        if file and placements:
            if placements.is_file():
                file.truncate(0)
            outcome.write_csv(file)
    if output is Format.JSON:
        print_json(outcome.figures())
    else:
        print(summary(outcome))
    complain_of(trace.problems)
    if trace.problems:
        raise typer.Exit(BAD_INPUT)


def summary(outcome: "Outcome") -> str:
    return (
        "Placed {placed:,} of {pods:,} pods on {nodes:,} nodes in {seconds:.1f} s; {refused:,} did not fit.\n"
        "Allocated {gpusAllocated:,.2f} of {gpus:,} GPUs ({gpuAllocatedPercent:.2f}%); "
        "the pods asked for {gpusRequested:,.2f}."
    ).format(**outcome.figures())
