"""The report: one HTML page without scripts, from the console's templates."""

from collections.abc import Sequence

from kubeplace.advisor.answers import Usage
from kubeplace.advisor.card_map import Cards
from kubeplace.advisor.templating import environment
from kubeplace.advisor.wording import usage_tables
from kubeplace.api.names import Json
from kubeplace.cluster.visibility import Question
from kubeplace.scheduling.snapshot import Snapshot

ROWS = 100


def page(world: Snapshot, used: Usage, waiting: Sequence[Json], source: str, rows: int | None) -> str:
    """Return the report as HTML. Each table ends after `rows` rows, unless that is None."""
    gpus = next((row for row in used["class"] if row["class"] == "PGPU"), {"capacity": 0, "used": 0})
    return (
        environment()
        .get_template("report.html")
        .render(
            source=source,
            used=used,
            gpus=gpus,
            tables=dict(used) | usage_tables(used),
            cards=Cards(world).view(Question("cards")),
            waiting=waiting,
            rows=rows,
        )
    )
