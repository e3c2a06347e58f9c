"""`kubeplace console`."""

from pathlib import Path
from typing import Annotated

import typer

from kubeplace.api.names import SCHEDULER_NAME
from kubeplace.cli.options import Context, Format, Kubeconfig, SchedulerName, with_cluster
from kubeplace.cli.servers import LogFormat, MonitorHost, MonitorPort, start_serving


def console(
    host: Annotated[
        str, typer.Option(help="An address other than loopback needs --bearer-tokens. * is every address.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port of the pages.")] = 8444,
    prometheus: Annotated[
        str, typer.Option(metavar="URL", help="Show what the cards really do, from DCGM's series there.")
    ] = "",
    rack_label: Annotated[
        str, typer.Option(metavar="KEY", help="The node label that names a rack. Default: a well-known one.")
    ] = "",
    bearer_tokens: Annotated[
        bool,
        typer.Option(
            "--bearer-tokens", help="Let in anybody with a Kubernetes token, to see what RBAC allows."
        ),
    ] = False,
    tls_dir: Annotated[
        Path | None,
        typer.Option(help="tls.crt and tls.key for the pages. Off loopback, default: self-signed."),
    ] = None,
    pages: Annotated[bool, typer.Option(help="Without them, only the visibility API is served.")] = True,
    visibility_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve the visibility API to the API server here.")
    ] = None,
    visibility_tls_dir: Annotated[
        Path | None, typer.Option(help="tls.crt and tls.key for that port. Default: self-signed.")
    ] = None,
    scheduler_name: SchedulerName = SCHEDULER_NAME,
    monitor_host: MonitorHost = "127.0.0.1",
    monitor_port: MonitorPort = None,
    log_format: LogFormat = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve live pages of the cards, the queue, the teams and the plans. Works without installing."""
    from kubeplace.cluster.monitor import MonitorAddress
    from kubeplace.console.server import Console, Settings

    settings = Settings(
        host,
        port if pages else None,
        bearer_tokens,
        tls_dir,
        visibility_port,
        visibility_tls_dir,
        prometheus,
        rack_label,
        scheduler_name,
        MonitorAddress(monitor_host, monitor_port),
    )

    def announce(link: str) -> None:
        print(f"The console is at {link}", flush=True)

    with_cluster(
        kubeconfig,
        context,
        lambda client: Console(client, settings, announce).serve(start_serving(log_format)),
    )
