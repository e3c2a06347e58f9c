"""`kubeplace extender`, `operator`, `agent`, `rest` and `admission`."""

import asyncio
import logging
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from kubeplace.api.names import MAX_SLOTS_PER_CARD, SCHEDULER_NAME
from kubeplace.cli import impersonating
from kubeplace.cli.options import Context, Format, Kubeconfig, SchedulerName, with_cluster
from kubeplace.placement.errors import InputError

MonitorHost = Annotated[str, typer.Option(help="Off loopback it uses TLS, and /metrics needs a token.")]
MonitorPort = Annotated[
    int | None, typer.Option(min=1, max=65535, help="Serve /healthz, /readyz and /metrics.")
]
LogFormat = Annotated[Format, typer.Option()]


def extender(
    host: Annotated[str, typer.Option(help="An address other than loopback needs --tls-dir.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8888,
    tls_dir: Annotated[
        Path | None, typer.Option(help="For mutual TLS: tls.crt, tls.key, and the callers' ca.crt.")
    ] = None,
    best_node_only: Annotated[
        bool,
        typer.Option(
            "--best-node-only",
            help="Let filter pass only the best node for a pod without soft preferences. "
            "Faster; for a kube-scheduler that serves kubeplace alone.",
        ),
    ] = False,
    cell: Annotated[str, typer.Option(help="Know only the nodes labelled kubeplace.io/cell=CELL.")] = "",
    preemption: Annotated[
        bool, typer.Option(help="As the operator's. Without it, spot pods use no reserved room.")
    ] = True,
    scheduler_name: SchedulerName = SCHEDULER_NAME,
    monitor_host: MonitorHost = "127.0.0.1",
    monitor_port: MonitorPort = None,
    log_format: LogFormat = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    stock_allocator: Annotated[
        bool,
        typer.Option(
            "--stock-allocator",
            help="For a kube-scheduler whose own plugin allocates ResourceClaims: keep the claims that it "
            "writes, and hold their pods to their quotas at /quota.",
        ),
    ] = False,
) -> None:
    """Answer kube-scheduler's filter, prioritize and bind calls."""
    from kubeplace.cluster.monitor import MonitorAddress
    from kubeplace.extender.server import Extender, Settings

    settings = Settings(
        host,
        port,
        best_node_only,
        scheduler_name,
        tls_dir,
        MonitorAddress(monitor_host, monitor_port),
        cell,
        preemption,
        stock_allocator,
    )
    with_cluster(
        kubeconfig, context, lambda client: Extender(client, settings).serve(start_serving(log_format))
    )


def operator(
    stale_claim_seconds: Annotated[
        float, typer.Option(min=1, help="Take back a claim whose pod is still unbound after this long.")
    ] = 30,
    lease: Annotated[
        str | None, typer.Option(metavar="NAMESPACE/NAME", help="Act only while holding this Lease.")
    ] = None,
    require_agent: Annotated[
        bool,
        typer.Option("--require-agent", help="Keep card pods off a managed node until its agent reports."),
    ] = False,
    preemption: Annotated[bool, typer.Option(help="Evict lesser pods for those that outrank them.")] = True,
    gang_seconds: Annotated[
        float, typer.Option(min=1, help="Evict a gang that has had too few members for this long.")
    ] = 60,
    evict_over_share: Annotated[
        bool, typer.Option("--evict-over-share", help="Evict a pod that uses more GPU memory than its share.")
    ] = False,
    placeholder_namespace: Annotated[
        str, typer.Option(help="Ask autoscalers for the nodes of NodeTemplates, by pods in this namespace.")
    ] = "",
    placeholder_image: str = "registry.k8s.io/pause:3.10",
    placeholder_priority_class: str = "",
    optimiser: Annotated[
        bool,
        typer.Option("--optimiser", help="Run Audits, and evict pods for the ActionPlans that are approved."),
    ] = False,
    scheduler_name: SchedulerName = SCHEDULER_NAME,
    monitor_host: MonitorHost = "127.0.0.1",
    monitor_port: MonitorPort = None,
    log_format: LogFormat = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    evict_inferred_gangs: Annotated[
        bool,
        typer.Option(
            "--evict-inferred-gangs",
            help="Evict a gang that was recognised by its owner whole, and when it has too few members.",
        ),
    ] = False,
    gang_hold_seconds: Annotated[
        float,
        typer.Option(min=1, help="Hold room this long for members that their controller creates later."),
    ] = 600,
    gang_held_share: Annotated[
        float,
        typer.Option(
            min=0.001, max=1, help="Hold no more such room for a tenant that holds this share of all."
        ),
    ] = 0.5,
    held_share: Annotated[
        float,
        typer.Option(min=0, max=1, help="Hold at most this share of all nodes as they drain. 0 holds none."),
    ] = 0.1,
    tenant_held_share: Annotated[
        float, typer.Option(min=0, max=1, help="Hold at most this share of all nodes for one tenant.")
    ] = 0.05,
    half_life_seconds: Annotated[
        float, typer.Option(min=60, help="Count past use half in a quota's fair share after this long.")
    ] = 86400,
    idle_seconds: Annotated[
        int, typer.Option(min=0, help="Warn a pod whose cards have been idle for this long. 0 is never.")
    ] = 0,
    idle_notice_seconds: Annotated[
        int, typer.Option(min=1, max=10**7, help="Count such a pod as spot this long after its warning.")
    ] = 600,
    override_disruption_budgets: Annotated[
        bool,
        typer.Option(
            "--override-disruption-budgets",
            help="After a quota's grace, delete a borrower of its guarantee despite a PodDisruptionBudget.",
        ),
    ] = False,
    evict_overruns: Annotated[
        bool,
        typer.Option(
            "--evict-overruns",
            help="Evict a pod that overruns the time on which it got held room, when the holder is due.",
        ),
    ] = False,
    gpu_operator: Annotated[
        bool,
        typer.Option(
            "--gpu-operator",
            help="Switch the GPU Operator's device plugin with a node's mode, and evict for driver upgrades.",
        ),
    ] = False,
    list_shares: Annotated[
        bool,
        typer.Option(
            "--list-shares", help="List shares on the managed Nodes of Kueue's topology-aware flavors."
        ),
    ] = False,
) -> None:
    """Keep providers in step with Nodes, and Allocations with pods and Reservations."""
    from kubeplace.cluster.monitor import MonitorAddress
    from kubeplace.operator.main import Operator, Settings
    from kubeplace.operator.preemption.expected import HoldLimits
    from kubeplace.operator.preemption.idle_pods import IdleLimits
    from kubeplace.operator.scaling.placeholders import PlaceholderSettings
    from kubeplace.scheduling.held_room import HoldCaps

    placeholders = PlaceholderSettings(placeholder_namespace, placeholder_image, placeholder_priority_class)
    flags = {"scheduler-name": scheduler_name, "kubeconfig": kubeconfig, "context": context}
    planner = (
        sys.executable,
        "-P",
        "-m",
        "kubeplace.cli.main",
        "plan",
        "preview",
        "--filename=-",
        "--output=json",
        *impersonating.flags(),
    )
    settings = Settings(
        scheduler_name,
        stale_claim_seconds,
        lease,
        MonitorAddress(monitor_host, monitor_port),
        require_agent,
        preemption=preemption,
        gang_seconds=gang_seconds,
        evict_over_share=evict_over_share,
        override_disruption_budgets=override_disruption_budgets,
        evict_inferred_gangs=evict_inferred_gangs,
        evict_overruns=evict_overruns,
        gpu_operator=gpu_operator,
        list_shares=list_shares,
        half_life_seconds=half_life_seconds,
        holds=HoldLimits(gang_hold_seconds, gang_held_share),
        caps=HoldCaps(held_share, tenant_held_share),
        idle=IdleLimits(idle_seconds, idle_notice_seconds),
        placeholders=placeholders if placeholder_namespace else None,
        planner=(*planner, *(f"--{flag}={value}" for flag, value in flags.items() if value))
        if optimiser
        else (),
    )
    with_cluster(
        kubeconfig, context, lambda client: Operator(client, settings).serve(start_serving(log_format))
    )


def agent(
    node: Annotated[str, typer.Option(help="The name of this machine's Node.")],
    host_root: Annotated[
        Path,
        typer.Option(help="Where the node's root is. The paths below are inside it."),
    ] = Path("/"),
    driver_root: Annotated[
        Path, typer.Option(help="Where to look for NVIDIA's driver, before the usual places.")
    ] = Path("/"),
    sysfs: Path = Path("/sys"),
    kubelet_dir: Path = Path("/var/lib/kubelet"),
    interval: Annotated[float, typer.Option(min=0.1, help="Seconds between looks at the hardware.")] = 30,
    mps_pipe_dir: Annotated[
        Path, typer.Option(help="Where an MPS daemon has its pipes, if one runs.")
    ] = Path("/tmp/nvidia-mps"),
    mps_shm_dir: Annotated[Path | None, typer.Option(help="That daemon's /dev/shm.")] = None,
    bitstreams: Annotated[str, typer.Option(help="A JSON list of {function, shell, id, command}.")] = "[]",
    monitor_host: MonitorHost = "127.0.0.1",
    monitor_port: MonitorPort = None,
    log_format: LogFormat = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    confirm_idle: Annotated[
        bool,
        typer.Option("--confirm-idle", help="Keep reporting that held cards are idle, for --idle-seconds."),
    ] = False,
    slots_per_card: Annotated[
        int,
        typer.Option(
            min=0,
            max=MAX_SLOTS_PER_CARD,
            help="Advertise the vendor's resource name this often for each card.",
        ),
    ] = 0,
    device_plugin_dir: Annotated[
        Path, typer.Option(help="The kubelet's folder for device plugins. It is not inside --host-root.")
    ] = Path("/var/lib/kubelet/device-plugins"),
    memory_limits: Annotated[bool, typer.Option(help="Set cgroup limits, where the driver has them.")] = True,
    gpu_direct: Annotated[
        str, typer.Option(help="What goes with NVIDIA's cards: auto, none, or some of gds,mofed,gdrcopy.")
    ] = "auto",
    kernel_log: Annotated[Path, typer.Option(help="Where Xid errors are read.")] = Path("/dev/kmsg"),
) -> None:
    """Report this node's cards, and hand each container those of its Allocation."""
    if not (find_spec("grpclib") and find_spec("pure_protobuf")):
        raise InputError("the agent needs an extra: install kubeplace with [agent] or [all]")
    from kubeplace.agent.fpga import read_bitstreams
    from kubeplace.agent.gpu_direct import read_features
    from kubeplace.agent.main import Agent, Settings
    from kubeplace.agent.privileges import drop_capabilities
    from kubeplace.agent.runtime import Mps
    from kubeplace.cluster.monitor import MonitorAddress

    monitor = MonitorAddress(monitor_host, monitor_port)
    settings = Settings(
        node,
        host_root,
        sysfs,
        driver_root,
        kubelet_dir,
        interval,
        read_bitstreams(bitstreams),
        monitor,
        Mps(mps_pipe_dir, mps_shm_dir),
        confirm_idle,
        slots_per_card,
        device_plugin_dir,
        memory_limits,
        read_features(gpu_direct),
        kernel_log,
    )
    # An administrator's commands for FPGAs may need any right.
    if not any(bitstream.command for bitstream in settings.bitstreams):
        drop_capabilities()
    with_cluster(kubeconfig, context, lambda client: Agent(client, settings).serve(start_serving(log_format)))


def rest(
    host: Annotated[str, typer.Option(help="An address other than loopback needs --tls-dir.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8778,
    tls_dir: Annotated[Path | None, typer.Option(help="A folder with tls.crt and tls.key.")] = None,
    namespace: Annotated[str, typer.Option(help="Where its consumers' Allocations are kept.")] = "default",
    monitor_host: MonitorHost = "127.0.0.1",
    monitor_port: MonitorPort = None,
    log_format: LogFormat = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Serve OpenStack Placement's HTTP API over the ledger."""
    from kubeplace.cluster.monitor import MonitorAddress
    from kubeplace.rest.server import Rest, Settings

    settings = Settings(host, port, namespace, tls_dir, MonitorAddress(monitor_host, monitor_port))
    with_cluster(kubeconfig, context, lambda client: Rest(client, settings).serve(start_serving(log_format)))


def admission(
    webhook: Annotated[str, typer.Option(help="The name of its MutatingWebhookConfiguration.")],
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8443,
    scheduler_name: SchedulerName = SCHEDULER_NAME,
    monitor_host: MonitorHost = "127.0.0.1",
    monitor_port: MonitorPort = None,
    log_format: LogFormat = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    tls_dir: Annotated[
        Path | None,
        typer.Option(help="A folder with tls.crt and tls.key. The configuration is then only read."),
    ] = None,
) -> None:
    """Set the schedulerName of new pods in labelled namespaces."""
    from kubeplace.cluster.monitor import MonitorAddress
    from kubeplace.operator.admission import Admission, Settings

    monitor = MonitorAddress(monitor_host, monitor_port)
    settings = Settings(webhook, host, port, scheduler_name, monitor, tls_dir)
    with_cluster(
        kubeconfig, context, lambda client: Admission(client, settings).serve(start_serving(log_format))
    )


def start_serving(log_format: Format) -> asyncio.Event:
    """Set up logging, and return the event that a signal to stop sets."""
    from pythonjsonlogger.json import JsonFormatter

    fields, handler = "%(asctime)s %(levelname)s %(name)s: %(message)s", logging.StreamHandler()
    renamed = {"asctime": "time", "levelname": "level", "name": "logger"}
    as_json = log_format is Format.JSON
    handler.setFormatter(
        JsonFormatter(fields, rename_fields=renamed) if as_json else logging.Formatter(fields)
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # These log a line for each Node event and each probe.
    for talkative in ("kopf.objects", "aiohttp.access"):
        logging.getLogger(talkative).setLevel(logging.WARNING)
    stop = asyncio.Event()
    for stop_signal in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop_signal, stop.set)
    return stop
