"""The rows that `train` fits and tests on."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax import Model, files
from fastsoftmax.cli.labels import class_indices, label_if_present, labels_of, refuse_mismatch
from fastsoftmax.cli.notes import features_of
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.files.columns import check_feature_count
from fastsoftmax.files.records import Request
from fastsoftmax.kernels.operands.layout import Array

# Labels this varied are measurements or identifiers. Fewer rows than this prove nothing.
_MOST_DISTINCT, _FEWEST_ROWS = 0.8, 20


class Split(NamedTuple):
    """Labelled rows. Those of weight 0 belong to another set that shares X."""

    X: Any
    y: Array
    weights: Array | None

    @property
    def used(self) -> int:
        return len(self.y) if self.weights is None else int(np.count_nonzero(self.weights))


class Splits(NamedTuple):
    train: Split
    test: Split | None
    classes: Array
    source: files.Data
    width: int


def read_dataset(
    path: Path, *, labels: Path | None, test: Path | None, test_labels: Path | None, holdout: float | None,
    seed: int, start: Model | None, **columns: Any,
) -> Splits:  # fmt: skip
    """`columns` are the readers' options. The test rows are `test`, a holdout, or those that `path` has."""
    data, width = _read(path, labels, features=None if start is None else features_of(start), **columns)
    y = labels_of(data.y, path)
    if start is None:
        classes = np.unique(y if data.weights is None else y[data.weights != 0])
        _refuse_identifiers(len(classes), len(y), data.label_name)
    else:
        classes = start.classes
        y = classes[class_indices(y, classes, labels or path)]
    if holdout is not None:
        weights = np.ones(len(y)) if data.weights is None else data.weights
        held_out = _hold_out(np.searchsorted(np.sort(classes), y), weights, holdout, seed)
        training, testing = Split(data.X, y, weights * ~held_out), Split(data.X, y, weights * held_out)
        return Splits(training, testing, classes, data, width)

    if test is None:
        other = files.read_test_split(path)
    else:
        if test_labels is None and columns["label"] is None:
            columns["label"] = label_if_present(test, data.label_name, data.feature_names, columns)
        other, _ = _read(test, test_labels, features=data.feature_names or width, **columns)
    test_rows = None
    if other is not None:
        source = test_labels or test or f"The test split of {path}"
        if test is None:
            check_feature_count(source, other.X.shape[1], Request(features=width))
        indices = class_indices(labels_of(other.y, source, "--test-labels"), classes, source)
        test_rows = Split(other.X, classes[indices], other.weights)
    return Splits(Split(data.X, y, data.weights), test_rows, classes, data, width)


def _read(
    path: Path, labels: Path | None, *, features: tuple[str, ...] | int | None, **columns: Any
) -> tuple[files.Data, int]:
    """The rows, and how many features they have."""
    data = files.read_data(path, labelled=labels is None, features=features, **columns)
    rows, width = (open_rows(data.X) if isinstance(data.X, list) else data.X).shape
    check_feature_count(path, width, Request(features=features))
    if labels is not None:
        y = files.read_labels(labels)
        refuse_mismatch(labels, len(y), path, rows)
        data = data._replace(y=y)
    return data, width


def _refuse_identifiers(classes: int, rows: int, column: str | None) -> None:
    if rows >= _FEWEST_ROWS and classes > _MOST_DISTINCT * rows:
        source = "The labels have" if column is None else f"The label column {column!r} has"
        raise ValueError(
            f"{source} {classes:,} different values in {rows:,} rows, like an identifier or a measurement. "
            "Name the column of classes with --label, or give a file of them with --labels."
        )


def _hold_out(indices: Array, weights: Array, share: float, seed: int) -> Array:
    """A mask of that share of each class's weighted rows, at random. Every class keeps a row to train on."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
    rows = rows[np.argsort(indices[rows], kind="stable")]
    counts = np.bincount(indices[rows])
    ends = np.cumsum(counts)
    # Rounding the running total keeps the overall share right when classes are small.
    quotas = np.minimum(np.diff(np.round(share * ends), prepend=0), counts - 1)
    held_out = np.zeros(len(indices), bool)
    held_out[rows] = np.arange(len(rows)) < np.repeat(ends - counts + quotas, counts)
    if not held_out.any():
        raise ValueError(f"--holdout {share:g} of {len(rows):,} rows leaves none to test on. Raise it.")
    return held_out
