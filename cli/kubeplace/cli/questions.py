"""`kubeplace usage`, `explain`, `fit` and `report`. They change nothing."""

from collections.abc import Callable
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
    from kubeplace.advisor.world import World
    from kubeplace.cluster.client import Client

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


def _objects(kubeconfig: Path | None, context: str | None) -> list[Json]:
    from kubeplace.advisor.snapshot import snapshot

    return with_cluster(kubeconfig, context, snapshot)


def _world(files: list[Path] | None, kubeconfig: Path | None, context: str | None) -> "World":
    from kubeplace.advisor.world import World

    world = World(read_objects(files) if files else _objects(kubeconfig, context), strict=bool(files))
    complain_of(world.problems)
    return world


def _scope(namespace: str | None, everywhere: bool, selector: str) -> Callable[[Json], bool]:
    from kubeplace.advisor.selectors import parse_selector, selects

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
    from kubeplace.advisor import wording
    from kubeplace.advisor.usage import usage as add_up

    counts = _scope(namespace, all_namespaces, selector)
    world = _world(files, kubeconfig, context)
    used = add_up(world, counts, user_key)
    if as_csv:
        print_csv(used[by or Table.NAMESPACE])
    elif not print_data(used[by] if by else used, output):
        tables = [by] if by else [t for t in Table if t is not Table.USER or user_key or output is Form.WIDE]
        print_lines(line for table in tables if used[table] for line in (*wording.columns(used[table]), ""))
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
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Write one HTML page with every card, the cost and the waiting pods. Works without installing."""
    from kubeplace.advisor.page import page
    from kubeplace.advisor.usage import usage as add_up

    counts = _scope(namespace, all_namespaces, selector)
    world = _world(files, kubeconfig, context)
    source = f"{context or ''} {datetime.now(UTC):%Y-%m-%d %H:%M} UTC".strip()
    html = (
        page(world, add_up(world, counts, user_key), counts, source)
        .encode("ascii", "xmlcharrefreplace")
        .decode()
    )
    if str(out) == "-":
        print(html)
    else:
        out.write_text(html)
        tell(f"Wrote {out}")
    raise typer.Exit(BAD_INPUT if files and world.problems else 0)


def explain(
    name: Annotated[str, typer.Argument(metavar="POD", help="NAME, pod/NAME or NAMESPACE/NAME.")],
    namespace: Namespace = None,
    output: Report = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Say why a pod is Pending and what would make it fit, or why it got its node and cards."""
    from kubeplace.advisor import explain as answers
    from kubeplace.advisor import wording
    from kubeplace.advisor.snapshot import snapshot
    from kubeplace.advisor.world import World
    from kubeplace.api.pods import read_pod
    from kubeplace.cluster.client import ClusterError, path

    scope, _, name = name.rpartition("/")

    async def ask(client: "Client") -> Json:
        where = scope if scope not in ("", "pod", "pods", "po") else namespace or client.namespace()
        if not name or (pod := await client.get(path("pods", name, where))) is None:
            raise InputError(f"the namespace {where} has no pod {quote(name)}")
        if read_pod(pod).finished:
            return answers.finished(pod)
        if pod["spec"].get("nodeName"):
            return answers.bound(pod, await client.get(path("allocations", pod["metadata"]["uid"], where)))
        try:
            return answers.pending(World(await snapshot(client)), pod)
        except ClusterError:
            tell(f"kube-scheduler's last word: {answers.scheduler_says(pod) or 'none yet'}")
            raise

    found = with_cluster(kubeconfig, context, ask)
    if not print_data(found, output):
        print_lines(wording.explained(found, wide=output is Form.WIDE))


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
    from kubeplace.advisor import wording
    from kubeplace.advisor.fit import what_if
    from kubeplace.advisor.snapshot import snapshot

    if not (files or without_node):
        raise InputError("give workloads with -f, or a node with --without-node")
    given, results, failures = read_objects(files) if files else [], list[Json](), list[str]()

    async def ask(client: "Client") -> Json:
        objects, where = await snapshot(client), namespace or client.namespace()
        return what_if(objects, given, where, without_node or (), add_node or (), policy)

    names: list[Any] = contexts or [None]
    for context in names:
        try:
            results.append({"context": context} | with_cluster(kubeconfig, context, ask))
        except InputError as error:
            failures.append(f"context {context}: {error}" if context else str(error))
    if results and not print_data({"clusters": results}, output):
        for found in results:
            print_lines([f"Context {found['context']}"] * (len(names) > 1))
            print_lines(wording.fit(found, wide=output is Form.WIDE))
    complain_of(failures)
    raise typer.Exit(BAD_INPUT if failures else 0 if any(found["fits"] for found in results) else NO)
