"""The list of commands, and the one place where errors become exit codes."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from kubeplace.cli import demo, discover, ledger, sandbox, servers, traces, upkeep
from kubeplace.cli.output import BAD_INPUT, complain
from kubeplace.placement.errors import InputError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo.demo)
app.add_typer(sandbox.app, name="sandbox")
app.command()(ledger.tree)
app.command()(ledger.candidates)
app.command()(discover.discover)
app.command()(upkeep.audit)
app.command()(upkeep.uninstall)
app.command()(traces.simulate)
app.command()(traces.replay)
app.command()(servers.extender)
app.command()(servers.operator)
app.command()(servers.agent)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kubeplace {version('kubeplace')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Place Kubernetes pods on nodes, and on the GPUs and FPGAs inside them."""
    if request_names := os.environ.get("KUBEPLACE_REQUEST_NAMES"):
        from kubeplace.api.aliases import extend

        extend(request_names)


def main() -> None:
    try:
        app(prog_name="kubectl place" if sys.argv[0].endswith("kubectl-place") else "kubeplace")
    except BrokenPipeError:
        os._exit(1)
    except (InputError, OSError) as error:
        complain(str(error))
        sys.exit(BAD_INPUT)


if __name__ == "__main__":
    main()
