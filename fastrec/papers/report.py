"""An experiment's results as Markdown tables and plots."""

from pathlib import Path

import numpy as np

Table = dict[str, dict[str, list[float]]]  # each run's RMSE, by row and column


def _cell(values: list[float]) -> str:
    if not np.isfinite(values).all():
        return "diverged"
    mean = f"{np.mean(values):.4f}"
    return f"{mean} +/- {np.std(values, ddof=1):.4f}" if len(values) > 1 else mean


def markdown(name: str, table: Table) -> str:
    lines = [[name, *next(iter(table.values()))]]
    lines += [[row, *map(_cell, cells.values())] for row, cells in table.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def plot(name: str, table: Table, path: Path) -> None:
    """Mean RMSE against the columns, which are numbers."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.3), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=name, ylabel="test RMSE, mean of the runs")
    for (row, cells), marker in zip(table.items(), "osD^vP", strict=False):
        means = list(map(np.mean, cells.values()))
        axes.plot(list(map(float, cells)), means, marker=marker, label=row)
    axes.set_xticks(list(map(float, cells)), list(cells))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)
