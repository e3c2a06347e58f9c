"""`kubeplace sandbox up` and `down`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from kubeplace.cli.options import Format, Output
from kubeplace.cli.output import print_json, tell
from kubeplace.sandbox.files import Folder

app = typer.Typer(
    no_args_is_help=True, help="A local control plane with kubeplace in it; no root, no Docker."
)

Directory = Annotated[Path, typer.Option("--dir", help="The sandbox's folder.")]
FeatureGates = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=true,...", help="Feature gates for all of Kubernetes' programs, for this start."
    ),
]
DEFAULT_DIRECTORY = Path(".sandbox")


def export_line(folder: Folder) -> str:
    kubeconfig, programs = shlex.quote(str(folder.kubeconfig)), shlex.quote(str(folder.kubectl.parent))
    return f'export KUBECONFIG={kubeconfig} PATH={programs}:"$PATH"'


def console_link(folder: Folder) -> str:
    """Return the link that signs a browser in as the administrator, until the sandbox stops."""
    endpoints = json.loads(folder.endpoints.read_text())
    return f"{endpoints['console']}/?token={endpoints['token']}"


@app.command()
def up(
    directory: Directory = DEFAULT_DIRECTORY, output: Output = Format.TEXT, feature_gates: FeatureGates = None
) -> None:
    """Start it, or resume the folder's cluster, and return when it is ready."""
    from kubeplace.sandbox.control import running
    from kubeplace.sandbox.gates import parse_gates

    gates = parse_gates(",".join(feature_gates or ()))
    with running(directory, tell, stay=True, feature_gates=gates) as folder:
        tell(f"The console: {console_link(folder)}")
        if output is Format.JSON:
            urls = json.loads(folder.endpoints.read_text()) | {"kubeconfig": str(folder.kubeconfig)}
            print_json({name: value for name, value in urls.items() if name != "token"})
        else:
            tell("Ready. To use it with kubectl and kubeplace:")
            print(export_line(folder))


@app.command()
def down(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Stop all its processes. The folder keeps the cluster's data and the logs."""
    from kubeplace.sandbox import control

    tell("Stopped." if control.down(directory) else "It was not running.")
