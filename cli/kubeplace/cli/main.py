"""The list of commands, and the one place where errors become exit codes."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from kubeplace.cli import (
    character,
    console,
    demo,
    discover,
    drain,
    impersonating,
    ledger,
    plans,
    questions,
    sandbox,
    servers,
    traces,
    upkeep,
)
from kubeplace.cli.output import BAD_INPUT, complain, write_in_any_locale
from kubeplace.placement.errors import InputError

_LEADING = ("--kubeconfig", "--context", "--as", "--as-uid", "--as-group", "--namespace", "-n")

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(demo.demo)
app.add_typer(sandbox.app, name="sandbox")
app.command()(ledger.tree)
app.command()(questions.usage)
app.command()(questions.queue)
app.command()(questions.quota)
app.command()(questions.explain)
app.command()(questions.fit)
app.command()(questions.report)
app.command()(console.console)
app.command()(ledger.candidates)
app.command()(discover.discover)
app.command()(character.character)
app.add_typer(plans.app, name="plan")
app.command()(drain.drain)
app.command()(upkeep.audit)
app.command()(upkeep.doctor)
app.command()(upkeep.uninstall)
app.command()(traces.simulate)
app.command()(traces.replay)
app.command()(servers.extender)
app.command()(servers.operator)
app.command()(servers.agent)
app.command()(servers.rest)
app.command()(servers.admission)
impersonating.add_options(app)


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
        from kubeplace.workload.aliases import extend

        extend(request_names)
    if gang_kinds := os.environ.get("KUBEPLACE_GANG_KINDS"):
        from kubeplace.workload.owners.kinds import declare

        declare(gang_kinds)


def _command_first(arguments: list[str]) -> list[str]:
    """Return the arguments with the command first. As with kubectl, cluster flags may come before it."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in _LEADING:
        at += 1 if "=" in arguments[at] else 2
    end = at + (2 if arguments[at : at + 1] == ["plan"] else 1)
    return [*arguments[at:end], *arguments[:at], *arguments[end:]]


def complete() -> None:
    """Print the completions of the words so far. kubectl calls this as `kubectl_complete-place`."""
    *words, partial = sys.argv[1:] or [""]
    commands = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    command = None
    for word in words:
        if word in commands:
            command, commands = commands[word], getattr(commands[word], "commands", {})
    offered = list(commands)
    if command and not commands:
        offered = [flag for option in command.params for flag in option.opts if flag.startswith("-")]
    # kubectl takes the last line as a directive; 0 lets the shell offer files.
    print(*(word for word in offered if word.startswith(partial)), ":0", sep="\n")


def main() -> None:
    write_in_any_locale()
    try:
        app(
            _command_first(sys.argv[1:]),
            prog_name="kubectl place" if sys.argv[0].endswith("kubectl-place") else "kubeplace",
        )
    except BrokenPipeError:
        os._exit(1)
    except (InputError, OSError) as error:
        complain(str(error))
        sys.exit(BAD_INPUT)


if __name__ == "__main__":
    main()
