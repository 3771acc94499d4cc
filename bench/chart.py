"""Draw the kernels' report as bars."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter


def save(markdown: str, path: Path) -> bool:
    """Draw each float32 row's ratio to its fastest peer, and say whether there was one."""
    lines = [line.strip("|").split("|") for line in markdown.splitlines() if line.startswith("|")]
    headings, _, *cells = [[cell.strip() for cell in line] for line in lines]
    rows = [dict(zip(headings, each, strict=True)) for each in cells]
    rows = [row for row in rows if row["dtype"] == "float32" and row["fastest peer"]]
    if not rows:
        return False
    ratios = [float(row["fastest peer"].split("×")[0]) for row in rows]
    figure = Figure(figsize=(9, 1 + 0.24 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="speed over the fastest peer's, float32")
    colours = ["C0" if ratio >= 1 else "C3" for ratio in ratios]
    bars = axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, [row["fastest peer"] for row in rows], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [f"{row['work']}  {row['shape']}" for row in rows], fontsize=8)
    axes.set_xticks([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100])
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set(xlim=(min(ratios) / 3 if min(ratios) < 1 else 0.9, 3 * max(1, *ratios)), ylim=(len(rows), -1))
    axes.axvline(1, color="black", linewidth=1)
    figure.savefig(path, dpi=130)
    return True
