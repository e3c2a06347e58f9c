"""`kubeplace demo`: a sandbox, a made-up fleet and workload, and the result."""

import os
import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from kubeplace.cli.options import Format, Output, with_cluster
from kubeplace.cli.output import console, print_json, progress, tell
from kubeplace.cli.sandbox import console_link, export_line
from kubeplace.cli.traces import summary
from kubeplace.sandbox.files import Folder

if TYPE_CHECKING:
    from kubeplace.cli.demo_dra import Claimed
    from kubeplace.simulator.outcome import Outcome, Placement

_NODES = 24
_DEMAND_PERCENT = 115


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the sandbox running afterwards.")] = False,
    directory: Annotated[
        Path | None,
        typer.Option(
            "--dir", help="The sandbox's folder, whose cluster is replaced. Default: in your cache."
        ),
    ] = None,
    output: Output = Format.TEXT,
    pause: Annotated[
        bool, typer.Option("--pause", help="At a terminal, leave the sandbox running until you press Enter.")
    ] = False,
) -> None:
    """Place a made-up GPU workload through a real kube-scheduler, on this machine."""
    from kubeplace.cli.demo_dra import place_claims
    from kubeplace.sandbox.control import available_dra_gates, running
    from kubeplace.sandbox.programs import cache_folder
    from kubeplace.simulator.generate import generate
    from kubeplace.simulator.replay import Replay

    trace = generate(_NODES, _DEMAND_PERCENT)
    path, gates = directory or cache_folder() / "demo", available_dra_gates(tell)
    with running(path, tell, fresh=True, stay=keep, feature_gates=gates) as folder:
        with progress() as report:
            outcome = with_cluster(
                folder.kubeconfig, None, lambda c: Replay(c, trace, "default", report).run()
            )
        claimed = with_cluster(folder.kubeconfig, None, place_claims) if gates else []
        if output is Format.JSON:
            print_json(outcome.figures())
            return
        _show_cards(outcome)
        bound = max((p for p in outcome.placements if p.node), key=lambda p: len(p.gpus))
        refused = [p for p in outcome.placements if not p.node]
        pending = next((p for p in refused if p.pod.gpu_milli < 1000), refused[0])
        _show_pods(bound, pending)
        _show_claims(claimed)
        pauses = pause and not keep and sys.stdin.isatty() and sys.stdout.isatty()
        _show_next_steps(folder, bound, pending, keeps=keep, pauses=pauses)
        if pauses:
            _heading("Press Enter to stop the sandbox")
            sys.stdin.readline()


def _heading(text: str) -> None:
    console().print(Text(f"\n{text}", "bold"))


def _show_cards(outcome: "Outcome") -> None:
    from kubeplace.cli.tree import bar

    used: Counter[tuple[str, int]] = Counter()
    for placement in outcome.placements:
        used.update({(placement.node, index): placement.pod.gpu_milli for index in placement.gpus})
    _heading("The cards, one bar each")
    for node in sorted((node for node in outcome.trace.nodes if node.gpus), key=lambda node: node.name):
        bars = Text(" ").join(bar(used[node.name, index], 1000, width=8) for index in range(node.gpus))
        console().print(Text(f"{node.name:<8}") + bars)
    print(summary(outcome))


def _show_pods(bound: "Placement", pending: "Placement") -> None:
    _heading("One pod's cards")
    cards = ", ".join(f"gpu-{index}" for index in bound.gpus)
    models = " or ".join(bound.pod.models) or "any"
    print(
        f"{bound.pod.name} asked for {bound.pod.gpus} {models} cards, and has {cards} of node {bound.node}."
    )
    _heading(f"Why {pending.pod.name} is Pending")
    print(pending.reason)


def _show_claims(claimed: "list[Claimed]") -> None:
    from kubeplace.cli.demo_dra import NODE

    if claimed:
        _heading(f"ResourceClaims on {NODE}, whose cards a DRA driver hands out")
    for pod, wanted, device in claimed:
        print(f"{pod} claimed {wanted}, and has {device}.")


def _show_next_steps(
    folder: Folder, bound: "Placement", pending: "Placement", *, keeps: bool, pauses: bool
) -> None:
    program = Path(sys.executable).with_name("kubeplace")
    on_path = shutil.which("kubeplace") == str(program) or not program.exists()
    kubeplace = "kubeplace" if on_path else shlex.quote(min(os.path.relpath(program), str(program), key=len))
    where = f"--dir {shlex.quote(str(folder.path))}"
    if keeps or pauses:
        _heading("See it all in the console")
        print(f"  {console_link(folder)}")
        _heading("Go on with kubectl, in another terminal" if pauses else "Go on with kubectl")
    else:
        _heading("The sandbox has stopped. Resume it and go on with kubectl")
        print(f"  {kubeplace} sandbox up {where}    # prints the console's link")
    steps = [
        export_line(folder),
        "kubectl get rp,inv,alloc -A",
        f"kubectl describe pod {pending.pod.name}",
        f"{kubeplace} explain {pending.pod.name}    # what would make it fit",
        f"kubectl delete pod {bound.pod.name}    # waiting pods take its cards",
        f"{kubeplace} tree {bound.node}",
        *([] if pauses else [f"{kubeplace} sandbox down {where}"]),
    ]
    print("\n".join(f"  {step}" for step in steps))
