"""`kubeplace usage`, `explain`, `fit` and `report`. They change nothing."""

import atexit
import gc
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kubeplace.advisor import wording
from kubeplace.advisor.answers import Explanation, Fit, PendingPod
from kubeplace.api.names import Json
from kubeplace.cli.ledger import Files, read_objects
from kubeplace.cli.options import (
    AllNamespaces,
    Context,
    Form,
    Kubeconfig,
    Namespace,
    Report,
    Selector,
    with_cluster,
)
from kubeplace.cli.output import BAD_INPUT, NO, complain_of, print_csv, print_data, print_lines, tell
from kubeplace.placement.errors import InputError, quote

if TYPE_CHECKING:
    from kubeplace.cluster.client import Client
    from kubeplace.scheduling.snapshot import Snapshot

UserKey = Annotated[
    str,
    typer.Option(
        metavar="KEY", help="The label or annotation that names a pod's user. Default: its account."
    ),
]


class Table(StrEnum):
    CLASS = "class"
    MODEL = "model"
    NAMESPACE = "namespace"
    USER = "user"


def _collect_rarely() -> None:
    """Keep the garbage collector off a snapshot's objects, which last until the command ends."""
    gc.set_threshold(2_000_000)
    atexit.register(gc.freeze)


def _world(files: list[Path] | None, kubeconfig: Path | None, context: str | None) -> "Snapshot":
    from kubeplace.cluster.snapshot import snapshot
    from kubeplace.scheduling.snapshot import Snapshot

    _collect_rarely()
    objects = read_objects(files) if files else with_cluster(kubeconfig, context, snapshot)
    world = Snapshot(objects, strict=bool(files))
    complain_of(world.problems)
    return world


def _scope(namespace: str | None, everywhere: bool, selector: str) -> Callable[[Json], bool]:
    from kubeplace.api.selectors import parse_selector, selects

    wanted = parse_selector(selector)

    def counts(pod: Json) -> bool:
        inside = everywhere or namespace in (None, pod["metadata"].get("namespace", "default"))
        return inside and selects(wanted, pod["metadata"].get("labels") or {})

    return counts


def usage(
    by: Annotated[Table | None, typer.Option(help="Only this table.")] = None,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="That table, or the one by namespace, as CSV.")
    ] = False,
    user_key: UserKey = "",
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    files: Files = None,
    output: Report = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show who holds how much, what it costs, and what is stranded. Works without installing."""
    from kubeplace.advisor.usage import usage as add_up

    counts = _scope(namespace, all_namespaces, selector)
    world = _world(files, kubeconfig, context)
    used = add_up(world, counts, user_key)
    if as_csv:
        print_csv(used[(by or Table.NAMESPACE).value])
    elif not print_data(used[by.value] if by else used, output):
        tables = [by] if by else [t for t in Table if t is not Table.USER or user_key or output is Form.WIDE]
        for table in tables:
            if used[table.value]:
                print_lines([*wording.columns(used[table.value]), ""])
        print_lines(wording.summary(used))
    raise typer.Exit(BAD_INPUT if files and world.problems else 0)


def report(
    out: Annotated[Path, typer.Argument(help="The page to write; - is standard output.")] = Path(
        "kubeplace-report.html"
    ),
    user_key: UserKey = "",
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    selector: Selector = "",
    files: Files = None,
    output: Annotated[
        Form,
        typer.Option(
            "--output", "-o", help="wide keeps every row of the tables; json and yaml print them instead."
        ),
    ] = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Write one HTML page with every card, the cost and the waiting pods. Works without installing."""
    from kubeplace.advisor.explain import in_brief
    from kubeplace.advisor.page import ROWS, page
    from kubeplace.advisor.usage import usage as add_up

    counts = _scope(namespace, all_namespaces, selector)
    world = _world(files, kubeconfig, context)
    used, rows = add_up(world, counts, user_key), ROWS if output is Form.TEXT else None
    waiting = [in_brief(world, pod) for pod in list(filter(counts, world.waiting()))[:rows]]
    if not print_data({**used, "waitingPods": waiting}, output):
        source = f"{context or ''} {datetime.now(UTC):%Y-%m-%d %H:%M} UTC".strip()
        html = page(world, used, waiting, source, rows).encode("ascii", "xmlcharrefreplace").decode()
        if str(out) == "-":
            print(html)
        else:
            out.write_text(html)
            tell(f"Wrote {out}")
    raise typer.Exit(BAD_INPUT if files and world.problems else 0)


def explain(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[POD]", help="NAME, pod/NAME or NAMESPACE/NAME. Default: all that are Pending."
        ),
    ] = None,
    namespace: Namespace = None,
    all_namespaces: Annotated[
        bool, typer.Option("--all-namespaces", "-A", help="The Pending pods of every namespace.")
    ] = False,
    selector: Selector = "",
    output: Report = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a pod is Pending and what would make it fit, or why it got its node and cards."""

    _collect_rarely()
    answers: Iterable[Explanation]
    if name is None:
        counts = _scope(None, True, selector)
        answers = with_cluster(
            kubeconfig,
            context,
            lambda client: _explain_all(client, "" if all_namespaces else namespace, counts),
        )
    elif all_namespaces or selector:
        raise InputError("give either a pod's name, or -A and -l to choose among the Pending pods")
    else:
        answers = [with_cluster(kubeconfig, context, lambda client: _explain_one(client, name, namespace))]
    if output in (Form.JSON, Form.YAML):
        print_data({"pods": list(answers)} if name is None else next(iter(answers)), output)
        return
    for number, found in enumerate(answers):
        if number:
            print()
        print_lines(wording.explained(found, wide=output is Form.WIDE))


async def _explain_one(client: "Client", given: str, namespace: str | None) -> Explanation:
    from kubeplace.advisor.explain import bound, finished, pending, preempted
    from kubeplace.advisor.forecast import forecast
    from kubeplace.cluster.client import ClusterError, path
    from kubeplace.cluster.snapshot import list_all
    from kubeplace.workload.pods import read_pod

    scope, _, name = given.rpartition("/")
    where = scope if scope not in ("", "pod", "pods", "po") else namespace or client.namespace()
    pod = await client.get(path("pods", name, where)) if name else None
    if name and (pod is None or "deletionTimestamp" in pod["metadata"]):
        about = {"fieldSelector": f"involvedObject.kind=Pod,involvedObject.name={name}"}
        with suppress(ClusterError):
            if found := preempted(f"{where}/{name}", await list_all(client, "Event", "events", about, where)):
                return found
    if pod is None:
        raise InputError(f"the namespace {where} has no pod {quote(name)}")
    if read_pod(pod).finished:
        return finished(pod)
    if pod["spec"].get("nodeName"):
        return bound(pod, await client.get(path("allocations", pod["metadata"]["uid"], where)))
    world = await _world_around(client, [pod])
    return pending(world, pod, forecast(world, datetime.now(UTC)))


async def _explain_all(
    client: "Client", namespace: str | None, counts: Callable[[Json], bool]
) -> Iterable[PendingPod]:
    """Return the answers lazily, so that the first prints at once. An empty `namespace` is all of them."""
    from kubeplace.advisor.explain import pending
    from kubeplace.advisor.forecast import forecast
    from kubeplace.cluster.snapshot import pods_without_a_node

    where = client.namespace() if namespace is None else namespace
    pods = list(filter(counts, await pods_without_a_node(client, where)))
    if not pods:
        tell(f"No such pod waits for a node in {f'the namespace {where}' if where else 'any namespace'}.")
        return []
    world = await _world_around(client, pods)
    starts = forecast(world, datetime.now(UTC))
    return (pending(world, pod, starts) for pod in pods)


async def _world_around(client: "Client", pods: list[Json]) -> "Snapshot":
    """Return the cluster's snapshot. A caller who may not list it is told kube-scheduler's last word."""
    from kubeplace.advisor.explain import scheduler_says
    from kubeplace.cluster.client import ClusterError
    from kubeplace.cluster.snapshot import snapshot
    from kubeplace.scheduling.snapshot import Snapshot, name_of

    try:
        return Snapshot(await snapshot(client))
    except ClusterError:
        for pod in pods:
            tell(f"kube-scheduler's last word on {name_of(pod)}: {scheduler_says(pod) or 'none yet'}")
        raise


def fit(
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--filename", "-f", help="Workloads, and any Nodes, policies, flavors or groups to suppose."
        ),
    ] = None,
    without_node: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Its pods are placed first.")
    ] = None,
    add_node: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Add an empty node like this one.")
    ] = None,
    policy: Annotated[
        str, typer.Option(help="A PlacementPolicy or a preset, in place of the pods' own.")
    ] = "",
    namespace: Namespace = None,
    output: Report = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    contexts: Annotated[
        list[str] | None, typer.Option("--context", help="Give several to compare clusters.")
    ] = None,
) -> None:
    """Say whether and where workloads would fit, and how many replicas. Exits 1 if they fit in no cluster."""
    from kubeplace.advisor.fit import what_if
    from kubeplace.cluster.snapshot import snapshot

    if not (files or without_node):
        raise InputError("give workloads with -f, or a node with --without-node")
    _collect_rarely()
    given, results, failures = (
        read_objects(files) if files else [],
        list[tuple[str | None, Fit]](),
        list[str](),
    )

    async def ask(client: "Client") -> Fit:
        objects, where = await snapshot(client), namespace or client.namespace()
        return what_if(objects, given, where, without_node or (), add_node or (), policy)

    names: list[Any] = contexts or [None]
    for context in names:
        try:
            results.append((context, with_cluster(kubeconfig, context, ask)))
        except InputError as error:
            failures.append(f"context {context}: {error}" if context else str(error))
    clusters = [{"context": context, **found} for context, found in results]
    if results and not print_data({"clusters": clusters}, output):
        for context, found in results:
            if len(names) > 1:
                print_lines([f"Context {context}"])
            print_lines(wording.fit(found, wide=output is Form.WIDE))
    complain_of(failures)
    if failures:
        raise typer.Exit(BAD_INPUT)
    raise typer.Exit(0 if any(found["fits"] for _, found in results) else NO)
