"""Draw the reports' ratios."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from . import report
from .summary import Comparison


def _ratio_axes(rows: int, row_height: float, label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(9, 1 + row_height * rows), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=label, ylim=(rows, -1))
    axes.set_xticks([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500])
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.axvline(1, color="black", linewidth=1)
    return figure, axes


def save_summary(compared: list[Comparison], path: Path) -> None:
    """A mark for each case."""
    figure, axes = _ratio_axes(len(compared), 0.3, "the peer's time over ours; a triangle is a lower bound")
    for place, comparison in enumerate(compared):
        for each in comparison.ratios:
            axes.plot(
                each.value,
                place,
                ">" if each.is_bound else "o",
                color="C0" if each.value >= 1 else "C3",
                alpha=0.5,
            )
    labels = [f"{each.work.replace('`', '')}: {each.against}" for each in compared]
    axes.set_yticks(range(len(compared)), labels, fontsize=8)
    values = [each.value for comparison in compared for each in comparison.ratios]
    axes.set_xlim(min(*values, 1) / 1.3, max(values) * 1.3)
    figure.savefig(path, dpi=110)


def save_scaling(source: Path, path: Path) -> None:
    """Each fit's measured and projected gain, against its time."""
    rows = report.tables_in(source)[report.SECTIONS["scaling"]]
    measured, projected = (
        next(name for name in rows[0] if name.startswith(start)) for start in ("gain on", "on ")
    )
    seconds, *gains = (
        np.array([float(row[name].strip("× s")) for row in rows])
        for name in ("1 thread", measured, projected)
    )
    figure = Figure(figsize=(9, 3), layout="constrained")
    titles = f"measured {measured} threads", f"projected gain {projected} cores"
    for axes, gain, title in zip(figure.subplots(1, 2), gains, titles, strict=True):
        axes.plot(seconds, gain, "o", alpha=0.6)
        axes.set(xscale="log", xlabel="seconds on one thread", title=title, ylim=(min(1, gain.min()), None))
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    figure.savefig(path, dpi=110)


def save_kernels(source: Path, path: Path) -> bool:
    """Draw each float32 row's ratio to its fastest peer, and say whether there was one."""
    rows = report.tables_in(source)[report.SECTIONS["kernels"]]
    rows = [row for row in rows if row["dtype"] == "float32" and row["fastest peer"]]
    if not rows:
        return False
    ratios = [float(row["fastest peer"].split("×")[0]) for row in rows]
    figure, axes = _ratio_axes(len(rows), 0.24, "speed over the fastest peer's, float32")
    colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
    bars = axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [row["fastest peer"] for row in rows], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [f"{row['work']}  {row['shape']}" for row in rows], fontsize=8)
    axes.set_xlim(min(ratios) / 3 if min(ratios) < 1 else 0.9, 3 * max(1, *ratios))
    figure.savefig(path, dpi=130)
    return True
