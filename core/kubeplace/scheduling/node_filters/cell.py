"""The node affinity that the chart adds to the scheduler of one cell."""

from collections.abc import Iterator

from kubeplace.api.names import CELL, Json
from kubeplace.scheduling.node_filters.nodes import NodeTable
from kubeplace.scheduling.node_filters.rule import Refusal, Rule


def refusals(pod: Json, nodes: NodeTable) -> Iterator[Refusal]:
    scheduler = pod["spec"].get("schedulerName") or ""
    cells = [cell for cell in nodes.domains(CELL).of_value if cell and scheduler.endswith(f"-{cell}")]
    if cells:
        cell = max(cells, key=len)
        yield (
            Rule("Cell", f"Outside the cell {cell}, which {scheduler} serves"),
            ~nodes.labelled(CELL, [cell]),
        )
