"""`kubeplace usage --since`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from kubeplace.advisor import wording
from kubeplace.cli.options import Form, with_cluster
from kubeplace.cli.output import print_csv, print_data, print_lines
from kubeplace.placement.durations import seconds_in
from kubeplace.placement.errors import InputError

if TYPE_CHECKING:
    from kubeplace.cluster.client import Client
    from kubeplace.cluster.visibility import Question


def show_history(
    question: "Question",
    by: str | None,
    output: Form,
    kubeconfig: Path | None,
    context: str | None,
    *,
    as_csv: bool,
    everywhere: bool,
    fresh: bool,
) -> None:
    from kubeplace.advisor.history import TABLES, history
    from kubeplace.api.usage_records import UsageSpec
    from kubeplace.cli.asking import from_the_server
    from kubeplace.cluster.usage_records import each_record

    seconds_in(question.since, "--since")
    if by and by not in TABLES:
        raise InputError(f"--since has no table by {by}: give one of {', '.join(TABLES)}")

    async def ask(client: "Client") -> Any:
        served = None if fresh else await from_the_server(client, question, or_own_namespace=not everywhere)
        if served:
            return served
        records: list[UsageSpec] = []
        await each_record(client, records.append)
        return history(records, question)

    used = with_cluster(kubeconfig, context, ask)
    if as_csv:
        print_csv(used[by or "namespace"])
    elif not print_data(used[by] if by else used, output):
        print_lines(wording.past_usage(used, [used[name] for name in ([by] if by else TABLES)]))
