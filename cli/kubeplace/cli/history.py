"""`kubeplace usage --since`."""

import time
from pathlib import Path

from kubeplace.advisor import wording
from kubeplace.api.names import Json
from kubeplace.cli.options import Form, with_cluster
from kubeplace.cli.output import print_csv, print_data, print_lines
from kubeplace.placement.durations import seconds_in
from kubeplace.placement.errors import InputError


def show_history(
    since: str,
    by: str | None,
    namespace: str,
    output: Form,
    kubeconfig: Path | None,
    context: str | None,
    *,
    as_csv: bool,
) -> None:
    from kubeplace.advisor.history import TABLES, past_usage
    from kubeplace.api.usage_records import UsageSpec
    from kubeplace.cluster.usage_records import each_record

    seconds = seconds_in(since, "--since")
    if by and by not in TABLES:
        raise InputError(f"--since has no table by {by}: give one of {', '.join(TABLES)}")
    records: list[UsageSpec] = []
    with_cluster(kubeconfig, context, lambda client: each_record(client, records.append))
    now = time.time()
    used = past_usage(records, max(now - seconds, 0), now, namespace)
    tables: Json = dict(used)
    if as_csv:
        print_csv(tables[by or "namespace"])
    elif not print_data(tables[by] if by else used, output):
        print_lines(wording.past_usage(used, [tables[name] for name in ([by] if by else TABLES)]))
