"""Choosing C by cross-validation. A fold is a set of sample weights, so X is never copied."""

from collections.abc import Callable, Iterable, Sequence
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
from fastsoftmax.training import Trainer


class Path(NamedTuple):
    """Penalties that are fitted one from another."""

    Cs: list[float]
    l1_ratio: float


class Fold(NamedTuple):
    """Row numbers."""

    training: Array
    held_out: Array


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


def cross_validate(
    X: Any, y: Array, folds: Sequence[Fold], paths: Sequence[Path], score: Callable[[Model, Array], float],
    keep: Callable[[tuple[int, int, int], Model], None] | None = None, *, sample_weight: Array | None,
    progress: bool | None, **options: Any,
) -> Array:  # fmt: skip
    """Fit every path on each fold's training rows, and return score(model, held-out rows).

    The result is (folds, paths, Cs). `keep` gets each model, after its index there.
    """
    scores = np.empty((len(folds), len(paths), len(paths[0].Cs)))
    with ProgressBar(progress, scores.size, "fit") as bar:
        for fold, (training, held_out) in enumerate(folds):
            weights = weights_of(training, len(y), sample_weight)
            if not weights.any():
                raise ValueError(f"Fold {fold + 1} has no training row of weight above zero.")
            for number, (Cs, l1_ratio) in enumerate(paths):
                trainer = Trainer(X, y, l1_ratio=l1_ratio, sample_weight=weights, progress=False, **options)
                for place, model in trainer.fit_path(Cs):
                    if keep is not None:
                        keep((fold, number, place), model)
                    with using_threads(options.get("threads")):
                        scores[fold, number, place] = score(model, held_out)
                    bar.advance(f"fold {fold + 1} of {len(folds)}")
    return scores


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
    if train_options.pop("checkpoint", None) is not None:
        raise ValueError("A search over C cannot keep a checkpoint.")
    y = as_labels(y, X.shape[0])
    weighting = {name: train_options.pop(name, None) for name in ("classes", "sample_weight", "class_weight")}
    classes, targets = encode_targets(y, len(y), **weighting)
    holder = _deal(targets.labels, targets.weights, checks.whole_number("folds", folds, 2), seed)
    dealt = [Fold(np.flatnonzero(holder != fold), np.flatnonzero(holder == fold)) for fold in range(folds)]

    def summed_loss(model: Model, rows: Array) -> float:
        weights = weights_of(rows, len(y), targets.weights)
        return model.evaluate(X, y, sample_weight=weights).loss * weights.sum()

    train_options |= {"classes": classes, "sample_weight": targets.weights, "progress": progress}
    return path.Cs[cross_validate(X, y, dealt, [path], summed_loss, **train_options).sum(axis=0).argmin()]
