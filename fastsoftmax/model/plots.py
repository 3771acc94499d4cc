"""Pictures of a fit, a confusion matrix and a model's weights. Matplotlib loads on first use."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastsoftmax.model.inference.summary import Summary, mark
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require
from fastsoftmax.support.storage import PathLike, replacing
from fastsoftmax.support.wording import plain

FORMATS = (".png", ".svg", ".pdf")
# Beyond these, a picture cannot be read.
_MOST_NAMES, _MOST_IMAGES, _MOST_COUNTS, _LONGEST_NAME = 40, 100, 20, 28
_MOST_PANELS, _CELL_INCHES = 24, 0.3


def check(path: PathLike | None) -> None:
    """Raise now what drawing to this path would raise after the work."""
    if path is not None:
        if Path(path).suffix.lower() not in FORMATS:
            raise ValueError(f"The picture {path} must end in one of {', '.join(FORMATS)}.")
        require("matplotlib", "plot")


@contextlib.contextmanager
def _figure(path: PathLike | None, width: float, height: float) -> Iterator[Any]:
    """One to draw on, which is then saved if there is a path."""
    check(path)
    # Dollar signs in a label are text.
    style = {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
    with require("matplotlib", "plot").rc_context(style):
        figure = require("matplotlib.figure", "plot").Figure((width, height), dpi=130, layout="constrained")
        yield figure
        if path is not None:
            with replacing(path) as file:
                figure.savefig(file, format=Path(path).suffix[1:].lower())


def _short(name: object) -> str:
    text = plain(name)
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"


def _heat_map(
    figure: Any, values: Array, rows: Sequence[object], columns: Sequence[object], *, label: str, **style: Any
) -> Any:
    axes = figure.subplots()
    figure.colorbar(axes.imshow(values, aspect="auto", **style), label=label)
    axes.set_yticks(range(len(rows)), map(_short, rows))
    upright = max(len(_short(name)) for name in columns) <= 2
    slant = {} if upright else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(columns)), map(_short, columns), **slant)
    return axes


def _largest(sizes: Array, most: int) -> Array:
    """The places of the largest, in their original order."""
    return np.sort(np.argsort(-sizes, kind="stable")[:most])


def learning_curves(path: PathLike | None, history: Sequence[Any], unit: str) -> Any:
    steps, marker = [record.step for record in history], "." if len(history) <= 50 else None
    with _figure(path, 9, 3.6) as figure:
        for axes, field in zip(figure.subplots(1, 2), ("loss", "error"), strict=True):
            for name, prefix in (("train", ""), ("test", "validation_")):
                values = [getattr(record, prefix + field) for record in history]
                if None not in values:
                    axes.plot(steps, values, marker=marker, label=name)
            axes.set(xlabel=unit, ylabel=field)
            axes.locator_params("x", integer=True)
            axes.grid(alpha=0.3)
            axes.legend()
    return figure


def confusion_matrix(path: PathLike | None, confusions: Any, classes: Sequence[str]) -> Any:
    """Of many classes, those that take part in the most mistakes."""
    actual = confusions.sum(axis=1)
    shown = _largest(actual + confusions.sum(axis=0) - 2 * confusions.diagonal(), _MOST_NAMES)
    counts, names = confusions[shown][:, shown].toarray(), [classes[i] for i in shown]
    shares = counts / np.where(actual[shown] > 0, actual[shown], 1)[:, None]
    side = 4 + _CELL_INCHES * len(shown)
    with _figure(path, side + 1, side) as figure:
        from matplotlib.colors import PowerNorm

        # The square root keeps rare mistakes visible beside the diagonal.
        style = {"cmap": "Blues", "norm": PowerNorm(0.5, 0, 1)}
        axes = _heat_map(figure, shares, names, names, label="share of the true class", **style)
        axes.set(xlabel="predicted class", ylabel="true class")
        if len(shown) < len(classes):
            axes.set_title(f"The {len(shown)} most confused of {len(classes):,} classes")
        if len(shown) <= _MOST_COUNTS:
            for row, column in np.argwhere(counts):
                colour = "white" if shares[row, column] > 0.4 else "black"
                count = f"{counts[row, column]:.6g}"
                axes.text(column, row, count, ha="center", va="center", color=colour, size=8)
    return figure


def weights(
    path: PathLike | None,
    values: Array,
    features: Sequence[object],
    classes: Sequence[str],
    image_shape: Sequence[int] | None,
    unit: str,
) -> Any:
    """As an image for each class if the features are pixels; else the largest, as a heat map."""
    if image_shape and math.prod(image_shape) == len(values):
        return _images(path, values.T.reshape(-1, *image_shape), classes, unit)
    columns = _largest(np.abs(values).max(axis=0), _MOST_NAMES)
    rows = _largest(np.abs(values[:, columns]).max(axis=1), _MOST_NAMES)
    shown = values[np.ix_(rows, columns)]
    with _figure(path, 5 + _CELL_INCHES * len(columns), 2.5 + _CELL_INCHES * len(rows)) as figure:
        names = [features[i] for i in rows], [classes[i] for i in columns]
        axes = _heat_map(figure, shown, *names, label=unit, **_diverging(np.abs(shown).max()))
        axes.set(xlabel="class", ylabel="feature")
        if shown.size < values.size:
            axes.set_title(f"The largest of {len(values):,} × {len(classes):,} weights")
    return figure


def _diverging(limit: float) -> dict[str, Any]:
    return {"cmap": "RdBu_r", "vmin": -(limit or 1), "vmax": limit or 1}


def _images(path: PathLike | None, images: Array, classes: Sequence[str], unit: str) -> Any:
    images = images[:_MOST_IMAGES]
    across = min(len(images), max(5, math.ceil(math.sqrt(len(images)))))
    down, style = math.ceil(len(images) / across), _diverging(float(np.quantile(np.abs(images), 0.999)))
    with _figure(path, 1.7 * across + 1, 1.9 * down + 0.2) as figure:
        grid = figure.subplots(down, across, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
        for axes, image, name in zip(grid.flat, images, classes, strict=False):
            picture = axes.imshow(image, **style)
            axes.set_title(_short(name), size=10)
        for axes in grid.flat[len(images) :]:
            axes.set_axis_off()
        figure.colorbar(picture, ax=grid, label=unit, extend="both")
        if len(images) < len(classes):
            figure.suptitle(f"The first {len(images)} of {len(classes):,} classes")
    return figure


def intervals(path: PathLike | None, summary: Summary, classes: Sequence[str]) -> None:
    """A panel for each feature, as their units differ. Of many, those with the largest z."""
    z = np.nan_to_num(abs(summary.z[:-1]))
    shown, columns = _largest(z.max(axis=1), _MOST_PANELS), _largest(z.max(axis=0, initial=0), _MOST_NAMES)
    if not len(shown):
        raise ValueError("The model has no features to draw.")
    ends, across = summary.intervals, min(len(shown), 4)
    down = math.ceil(len(shown) / across)
    with _figure(path, 2.7 * across + 1.5, down * (0.9 + 0.22 * len(columns)) + 0.6) as figure:
        grid = figure.subplots(down, across, squeeze=False, sharey=True)
        for axes, j in zip(grid.flat, shown, strict=False):
            axes.axvline(0, color="grey", linewidth=0.8)
            for line, c in enumerate(columns):
                if np.isnan(summary.coefficients[j, c]):
                    axes.text(
                        0.03,
                        line,
                        mark(summary, j),
                        transform=axes.get_yaxis_transform(),
                        va="center",
                        size=8,
                    )
                else:
                    colour = "grey" if ends[j, c, 0] < 0 < ends[j, c, 1] else "tab:blue"
                    axes.plot(ends[j, c], [line, line], color=colour)
                    axes.plot(summary.coefficients[j, c], line, "o", color=colour, markersize=4)
            axes.set_title(_short(summary.names[j]), size=10)
            axes.set_yticks(range(len(columns)), [_short(classes[c]) for c in columns])
            axes.set_ylim(len(columns) - 0.5, -0.5)
            axes.locator_params("x", nbins=4)
        for axes in grid.flat[len(shown) :]:
            axes.set_axis_off()
        part = f"\nThe clearest {len(shown)} of {len(z):,} features" if len(shown) < len(z) else ""
        figure.suptitle(
            f"Log odds against class {_short(summary.reference)}, with {summary.level * 100:g}% "
            f"intervals{part}",
            size=11,
        )
