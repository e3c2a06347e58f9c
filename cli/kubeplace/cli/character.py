"""`kubeplace character`: evaluating a workload character by hand."""

from typing import Annotated

import typer

from kubeplace.cli.options import Format, Output
from kubeplace.cli.output import NO, print_json


def character(
    expression: Annotated[str, typer.Argument(help="In the text form or the TOSCA form.")],
    values: Annotated[list[str] | None, typer.Argument(metavar="NAME=VALUE...", show_default=False)] = None,
    output: Output = Format.TEXT,
) -> None:
    """Evaluate a workload character: true, false or unknown. Exits 1 unless it is true."""
    from kubeplace.policy.characters import Unknown
    from kubeplace.workload.characters.forms import read_character
    from kubeplace.workload.characters.units import read_values

    read = read_character(expression)
    truth = read.condition.evaluate(read_values(values or ()))
    missing = sorted(truth.missing) if isinstance(truth, Unknown) else []
    if output is Format.JSON:
        print_json({"name": read.name, "result": None if missing else truth, "missing": missing})
    else:
        print(f"unknown: no value for {', '.join(missing)}" if missing else str(truth).lower())
    raise typer.Exit(0 if truth is True else NO)
