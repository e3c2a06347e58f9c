"""`kubeplace extender` and `kubeplace operator`."""

import asyncio
import logging
import signal
from typing import Annotated

import typer

from kubeplace.api.names import SCHEDULER_NAME
from kubeplace.cli.options import Context, Kubeconfig, with_cluster

SchedulerName = Annotated[str, typer.Option(help="The schedulerName of the pods that kubeplace places.")]


def extender(
    host: Annotated[str, typer.Option(help="A loopback address.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8888,
    best_node_only: Annotated[
        bool,
        typer.Option(
            "--best-node-only",
            help="Let filter pass only the best node for a pod without soft preferences. "
            "Faster; for a kube-scheduler that serves kubeplace alone.",
        ),
    ] = False,
    scheduler_name: SchedulerName = SCHEDULER_NAME,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Answer kube-scheduler's filter, prioritize and bind calls."""
    from kubeplace.extender.server import Extender, Settings

    settings = Settings(host, port, best_node_only, scheduler_name)
    with_cluster(kubeconfig, context, lambda client: Extender(client, settings).serve(_start_serving()))


def operator(
    stale_claim_seconds: Annotated[
        float, typer.Option(min=1, help="Take back a claim whose pod is still unbound after this long.")
    ] = 30,
    health_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve /healthz on loopback.")
    ] = None,
    scheduler_name: SchedulerName = SCHEDULER_NAME,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Keep providers in step with Nodes, and Allocations with pods."""
    from kubeplace.operator.main import Operator, Settings

    settings = Settings(scheduler_name, stale_claim_seconds, health_port)
    with_cluster(kubeconfig, context, lambda client: Operator(client, settings).serve(_start_serving()))


def _start_serving() -> asyncio.Event:
    """Set up logging, and return the event that a signal to stop sets."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # These log a line for each Node event and each probe.
    for talkative in ("kopf.objects", "aiohttp.access"):
        logging.getLogger(talkative).setLevel(logging.WARNING)
    stop = asyncio.Event()
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop_signal, stop.set)
    return stop
