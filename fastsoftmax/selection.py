"""Choosing C by cross-validation. A fold is a set of sample weights, so X is never copied."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.data.labels import as_labels, encode_targets
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.model import Model
from fastsoftmax.progress import ProgressBar
from fastsoftmax.training import iterate_path


class Path(NamedTuple):
    """Penalties that are fitted one from another."""

    Cs: list[float]
    l1_ratio: float


def grid(Cs: int | Iterable[float]) -> list[float]:
    """The given values of C, or that many from 1e-4 to 1e4, evenly spaced in their logarithm."""
    if not isinstance(Cs, Iterable):
        return np.logspace(-4, 4, checks.whole_number("Cs", Cs, 1)).tolist()
    values = [checks.in_range("each of Cs", C, 0, ends="(]") for C in Cs]
    if not values:
        raise ValueError("Cs is empty. Give at least one value of C.")
    return values


def weights_of(rows: Array, count: int, sample_weight: Array | None) -> Array:
    """Sample weights for `count` rows that keep only the given ones, each as often as it is given."""
    times = np.bincount(rows, minlength=count).astype(np.float64)
    return times if sample_weight is None else times * sample_weight


def fit_folds(
    X: Any, y: Array, folds: Sequence[Array], paths: Sequence[Path], *, classes: Array,
    sample_weight: Array | None, progress: bool | None, **options: Any,
) -> Iterator[tuple[tuple[int, int, int], Model]]:  # fmt: skip
    """Fit every path on each fold's training rows. A model comes with its fold, path and place in Cs."""
    options |= {"classes": classes, "progress": False}
    with ProgressBar(progress, len(folds) * sum(len(path.Cs) for path in paths), "fit") as bar:
        for fold, rows in enumerate(folds):
            weights = weights_of(rows, len(y), sample_weight)
            if not weights.any():
                raise ValueError(f"Fold {fold + 1} has no training row of weight above zero.")
            for number, (Cs, l1_ratio) in enumerate(paths):
                fits = iterate_path(X, y, Cs, l1_ratio=l1_ratio, sample_weight=weights, **options)
                for place, model in fits:
                    yield (fold, number, place), model
                    bar.advance(f"fold {fold + 1} of {len(folds)}")


def _deal(labels: Array, weights: Array | None, folds: int, seed: int | None) -> Array:
    """The fold that holds out each row, with every class spread evenly, or -1 for none.

    A class's only row is never held out: a model that has not seen the class says nothing about C.
    """
    rows = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
    rows = np.random.default_rng(seed).permutation(rows[np.bincount(labels[rows])[labels[rows]] > 1])
    if len(rows) < folds:
        raise ValueError(
            f"{folds} folds need as many rows that share their class with another, but there are {len(rows)}."
        )
    holder = np.full(len(labels), -1)
    holder[rows[np.argsort(labels[rows], kind="stable")]] = np.arange(len(rows)) % folds
    return holder


def choose_C(
    X: Any, y: ArrayLike, *, Cs: Iterable[float] | None = None, folds: int = 5, seed: int | None = 0,
    **train_options: Any,
) -> float:  # fmt: skip
    """The C whose models have the least held-out log loss over stratified folds.

    `Cs` defaults to ten values from 1e-4 to 1e4. The options are those of `train`, but for C. Sample and
    class weights count in the held-out loss as they do in training.
    """
    path = Path(sorted(grid(10 if Cs is None else Cs)), train_options.pop("l1_ratio", 0.0))
    X, progress = open_rows(X), train_options.pop("progress", None)
    if train_options.get("checkpoint") is not None:
        raise ValueError("A search over C cannot keep a checkpoint.")
    y = as_labels(y, X.shape[0])
    weighting = {name: train_options.pop(name, None) for name in ("classes", "sample_weight", "class_weight")}
    classes, targets = encode_targets(y, len(y), **weighting)
    holder = _deal(targets.labels, targets.weights, checks.whole_number("folds", folds, 2), seed)
    training, losses = [np.flatnonzero(holder != fold) for fold in range(folds)], np.zeros(len(path.Cs))
    train_options |= {"classes": classes, "sample_weight": targets.weights, "progress": progress}
    for (fold, _, place), model in fit_folds(X, y, training, [path], **train_options):
        held_out = weights_of(np.flatnonzero(holder == fold), len(y), targets.weights)
        with using_threads(train_options.get("threads")):
            losses[place] += model.evaluate(X, y, sample_weight=held_out).loss * held_out.sum()
    return path.Cs[losses.argmin()]
