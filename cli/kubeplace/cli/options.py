"""Options that several commands share, and the connection that two of them describe."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from kubeplace.cli import impersonating
from kubeplace.placement.errors import InputError

if TYPE_CHECKING:
    from kubeplace.cluster.client import Client


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class Form(StrEnum):
    TEXT = "text"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


Report = Annotated[Form, typer.Option("--output", "-o", help="The form of the report.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="The default, without -n.")]
Selector = Annotated[str, typer.Option("--selector", "-l", help="Only what has these labels.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="The form of the report.")]
Kubeconfig = Annotated[
    Path | None, typer.Option(help="Default: $KUBECONFIG, the pod's service account, or ~/.kube/config.")
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig's context to use.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="List the cluster, even if the visibility API is on.")]
SchedulerName = Annotated[str, typer.Option(help="The schedulerName of the pods that kubeplace places.")]

_Result = TypeVar("_Result")


def with_cluster(
    kubeconfig: Path | None, context: str | None, work: Callable[["Client"], Awaitable[_Result]]
) -> _Result:
    from kubeplace.cluster import event_loop
    from kubeplace.cluster.client import Client, ClusterError
    from kubeplace.cluster.impersonation import Impersonation

    async def connected() -> _Result:
        async with Client(kubeconfig, context, Impersonation(*impersonating.given())) as client:
            return await work(client)

    try:
        return event_loop.run(connected())
    except ClusterError as error:
        raise InputError(str(error)) from None
