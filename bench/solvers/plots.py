"""Draw gap against time."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from .curves import OUR_DEFAULT, OURS, TARGET_GAP
from .peers import DEFAULT, PEERS
from .race import Race
from .tables import ratio

# Smaller gaps are drawn at this height: the optimum is known no better.
FLOOR = 1e-8
STYLES = {name: {"color": f"C{index}", "marker": "."} for index, name in enumerate(PEERS)} | {
    OURS: {"color": "black", "marker": "o", "linewidth": 2},
    OUR_DEFAULT: {"color": "black", "marker": "*", "markersize": 13, "linestyle": "", "fillstyle": "none"},
    DEFAULT: {"color": "C6", "marker": "*", "markersize": 13, "linestyle": ""},
}


def save(races: list[Race], path: Path) -> None:
    """Write a picture with a panel for each race."""
    columns = min(len(races), 3)
    rows = math.ceil(len(races) / columns)
    figure = Figure(figsize=(5 * columns + 2.2, 4 * rows), layout="constrained")
    for index, race in enumerate(races, 1):
        _draw(figure.add_subplot(rows, columns, index), race)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.get_legend_handles_labels()[0]}
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=130)


def _draw(axes: Axes, race: Race) -> None:
    for name, curve in race.curves.items():
        if curve.points:
            # What a solver can reach in a given time includes all that it reaches sooner.
            gaps = [max(point.gap(race.optimum), FLOOR) for point in curve.points]
            best = [min(gaps[: index + 1]) for index in range(len(gaps))]
            axes.loglog([point.seconds for point in curve.points], best, label=name, **STYLES[name])
    axes.axhline(TARGET_GAP, color="grey", linestyle="--", linewidth=1)
    peer = race.fastest_peer()
    title = f"{race.name}: {ratio(race, peer)} the speed of {peer}" if peer else race.name
    axes.set(title=title, xlabel="seconds", ylabel="best gap so far, (f − f*) / f*")
    start, end = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if end < 300 * start else (1,)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.25)
