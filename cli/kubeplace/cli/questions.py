"""`kubeplace usage`, `queue`, `quota`, `explain`, `fit` and `report`. They change nothing."""

import gc
from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from kubeplace.advisor import wording
from kubeplace.advisor.answers import Explanation, Fit, WorkloadAnswer
from kubeplace.api.names import Json
from kubeplace.cli.history import show_history
from kubeplace.cli.ledger import Files, read_objects
from kubeplace.cli.options import (
    AllNamespaces,
    Context,
    Form,
    Fresh,
    Kubeconfig,
    Namespace,
    Report,
    Selector,
    with_cluster,
)
from kubeplace.cli.output import BAD_INPUT, NO, complain_of, print_csv, print_data, print_lines, tell
from kubeplace.placement.errors import InputError

if TYPE_CHECKING:
    from kubeplace.cluster.client import Client
    from kubeplace.cluster.visibility import Question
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
    QUOTA = "quota"


def _collect_rarely() -> None:
    """Keep the garbage collector off a snapshot's objects, which last until the command ends."""
    gc.set_threshold(2_000_000)


def _world(files: list[Path] | None, kubeconfig: Path | None, context: str | None) -> "Snapshot":
    from kubeplace.cluster.snapshot import snapshot
    from kubeplace.scheduling.snapshot import Snapshot

    _collect_rarely()
    objects = read_objects(files) if files else with_cluster(kubeconfig, context, snapshot)
    world = Snapshot(objects, strict=bool(files))
    complain_of(world.problems)
    return world


def _answer(
    question: "Question",
    files: list[Path] | None,
    kubeconfig: Path | None,
    context: str | None,
    *,
    everywhere: bool,
    fresh: bool,
) -> tuple[Any, int]:
    """Return the answer from the visibility API, or else from files or a snapshot; and the exit code."""
    from kubeplace.cli.asking import from_the_server

    if not (files or fresh):
        ask = partial(from_the_server, question=question, or_own_namespace=not everywhere)
        served = with_cluster(kubeconfig, context, ask)
        if served is not None:
            return served, 0
    from kubeplace.advisor.questions import Advisor

    world = _world(files, kubeconfig, context)
    return Advisor(world).answer(question), BAD_INPUT if files and world.problems else 0


def _where(namespace: str | None, *, everywhere: bool) -> str:
    return "" if everywhere else namespace or ""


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
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Show the card-hours and cost of the last 7d, 12h or the like."),
    ] = None,
    fresh: Fresh = False,
) -> None:
    """Show who holds how much, what it costs, and what is stranded. Works without installing."""
    from kubeplace.api.selectors import parse_selector
    from kubeplace.cluster.visibility import Question

    where = _where(namespace, everywhere=all_namespaces)
    if since is not None:
        if files or selector or user_key:
            raise InputError("--since reads sums by namespace from the cluster: omit -f, -l and --user-key")
        question = Question("history", where, since=since)
        show_history(
            question, by, output, kubeconfig, context, as_csv=as_csv, everywhere=all_namespaces, fresh=fresh
        )
        return
    if by is Table.QUOTA:
        raise InputError("--by quota needs --since; `kubectl place quota` shows what each quota holds now")
    parse_selector(selector)
    question = Question("usage", where, selector=selector, user_key=user_key)
    used, code = _answer(question, files, kubeconfig, context, everywhere=all_namespaces, fresh=fresh)
    tables: Json = dict(used)
    if as_csv:
        print_csv(tables[(by or Table.NAMESPACE).value])
    elif not print_data(tables[by.value] if by else used, output):
        shown = ["class", "model", "namespace", *(["user"] if user_key or output is Form.WIDE else [])]
        tables |= wording.usage_tables(used)
        for table in [by.value] if by else shown:
            if tables[table]:
                print_lines([*wording.columns(tables[table]), ""])
        print_lines(wording.summary(used))
    raise typer.Exit(code)


def queue(
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    files: Files = None,
    output: Report = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    fresh: Fresh = False,
) -> None:
    """List the waiting workloads in the order in which they are served, and why each waits."""
    from kubeplace.cluster.visibility import Question

    question = Question("queue", _where(namespace, everywhere=all_namespaces))
    found, code = _answer(question, files, kubeconfig, context, everywhere=all_namespaces, fresh=fresh)
    if not print_data(found, output):
        print_lines(wording.queue(found["workloads"]))
    raise typer.Exit(code)


def quota(
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    files: Files = None,
    output: Report = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    fresh: Fresh = False,
) -> None:
    """Show the tree of quotas: what each is guaranteed, holds and borrows, and what is left of its budget."""
    from kubeplace.cluster.visibility import Question

    question = Question("quotas", _where(namespace, everywhere=all_namespaces))
    found, code = _answer(question, files, kubeconfig, context, everywhere=all_namespaces, fresh=fresh)
    if not print_data(found, output):
        print_lines(wording.quotas(found["quotas"]))
    raise typer.Exit(code)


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
    from kubeplace.advisor.gangs import GangAnswers
    from kubeplace.advisor.page import ROWS, page
    from kubeplace.advisor.usage import scope
    from kubeplace.advisor.usage import usage as add_up

    counts = scope(_where(namespace, everywhere=all_namespaces), selector)
    world = _world(files, kubeconfig, context)
    used, rows = add_up(world, counts, user_key), ROWS if output is Form.TEXT else None
    gangs = GangAnswers(world)
    waiting = [in_brief(world, pod, gangs) for pod in list(filter(counts, world.waiting()))[:rows]]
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
            metavar="[POD | KIND/NAME]",
            help="A pod, as NAME or NAMESPACE/NAME; or a workload, such as job/train, jobset/x, lws/x or "
            "gang/x. Default: all pods that are Pending.",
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
    files: Files = None,
    fresh: Fresh = False,
) -> None:
    """Say why a pod or a workload waits and what would make it fit, or why a pod got its node and cards."""
    from kubeplace.advisor.usage import scope
    from kubeplace.cli.explaining import InFiles, explain_all, explain_one

    if name is not None and (all_namespaces or selector):
        raise InputError("give either a pod's name, or -A and -l to choose among the Pending pods")
    _collect_rarely()
    counts = scope(_where(namespace, everywhere=all_namespaces), selector)
    given = InFiles(read_objects(files)) if files else None
    answers: Iterable[Explanation | WorkloadAnswer]
    if given:
        complain_of(given.world.problems)
        answers = given.everything(counts) if name is None else [given.one(name, namespace)]
    elif name is None:
        where = "" if all_namespaces else namespace
        answers = with_cluster(
            kubeconfig, context, lambda client: explain_all(client, where, selector, fresh=fresh)
        )
    else:
        answers = [
            with_cluster(
                kubeconfig, context, lambda client: explain_one(client, name, namespace, fresh=fresh)
            )
        ]
    _print_answers(answers, output, is_one=name is not None)
    if given and given.world.problems:
        raise typer.Exit(BAD_INPUT)


def _print_answers(answers: Iterable[Explanation | WorkloadAnswer], output: Form, *, is_one: bool) -> None:
    if output in (Form.TEXT, Form.WIDE):
        for number, found in enumerate(answers):
            if number:
                print()
            print_lines(wording.explained(found, wide=output is Form.WIDE))
        return
    every = list(answers)
    pods, workloads = [one for one in every if "pod" in one], [one for one in every if "pod" not in one]
    print_data(
        every[0] if is_one else {"pods": pods} | ({"workloads": workloads} if workloads else {}), output
    )


def fit(
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--filename",
            "-f",
            help="Workloads, and any claims, Nodes, policies, flavors or groups to suppose.",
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
    fresh: Fresh = False,
) -> None:
    """Say whether and where workloads would fit, and how many replicas. Exits 1 if they fit in no cluster."""
    import yaml

    from kubeplace.advisor.fit import what_if
    from kubeplace.cli.asking import from_the_server
    from kubeplace.cluster.snapshot import snapshot
    from kubeplace.cluster.visibility import Question

    if not (files or without_node):
        raise InputError("give workloads with -f, or a node with --without-node")
    _collect_rarely()
    given, results, failures = (
        read_objects(files) if files else [],
        list[tuple[str | None, Fit]](),
        list[str](),
    )

    async def ask(client: "Client") -> Fit:
        where = namespace or client.namespace()
        if not (fresh or without_node or add_node or policy):
            question = Question("fits", where, manifests=yaml.safe_dump_all(given))
            if served := await from_the_server(client, question):
                return cast(Fit, served)
        return what_if(await snapshot(client), given, where, without_node or (), add_node or (), policy)

    names: list[Any] = contexts or [None]
    for context in names:
        try:
            results.append((context, with_cluster(kubeconfig, context, ask)))
        except InputError as error:
            failures.append(f"context {context}: {error}" if context else str(error))
    _print_fits(results, output, is_comparison=len(names) > 1)
    complain_of(failures)
    if failures:
        raise typer.Exit(BAD_INPUT)
    raise typer.Exit(0 if any(found["fits"] for _, found in results) else NO)


def _print_fits(results: list[tuple[str | None, Fit]], output: Form, *, is_comparison: bool) -> None:
    clusters = [{"context": context, **found} for context, found in results]
    if results and not print_data({"clusters": clusters}, output):
        for context, found in results:
            if is_comparison:
                print_lines([f"Context {context}"])
            print_lines(wording.fit(found, wide=output is Form.WIDE))
