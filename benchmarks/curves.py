"""The picture of the packing benchmark."""

import numpy as np
from matplotlib.figure import Figure

COLOURS = "#999999", "#e69f00", "#56b4e9", "#00684a"
# Before this, all but random place nearly every pod.
FIRST = 75


def draw(curves, path):
    """`curves` has, by trace and policy, a row of percentages for each seed."""
    columns = min(3, len(curves))
    rows = -(-len(curves) // columns)
    figure = Figure(figsize=(4 * columns, 2.8 * rows + 0.5), layout="constrained")
    for number, (name, policies) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(rows, columns, number, title=name)
        for (policy, runs), colour in zip(policies.items(), COLOURS, strict=True):
            shown, arrived = runs[:, FIRST:], np.arange(FIRST, runs.shape[1])
            axes.fill_between(arrived, shown.min(axis=0), shown.max(axis=0), color=colour, alpha=0.2, lw=0)
            axes.plot(arrived, shown.mean(axis=0), color=colour, label=f"{policy} {shown[:, -1].mean():.2f}")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small", loc="lower right", reverse=True)
    figure.supxlabel("GPUs asked for so far, in percent of the fleet")
    figure.supylabel("GPUs allocated, in percent: mean and range of the seeds")
    figure.savefig(path, dpi=90)
