"""The rows that `train` fits and tests on."""

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax import Model, files
from fastsoftmax.cli import labels as labelling
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.files.columns import check_feature_count
from fastsoftmax.files.records import Request
from fastsoftmax.kernels.layout import Array


class Rows(NamedTuple):
    """Labelled rows. Those of weight 0 belong to another set that shares X."""

    X: Any
    y: Array
    weights: Array | None

    @property
    def used(self) -> int:
        return len(self.y) if self.weights is None else int(np.count_nonzero(self.weights))


class Dataset(NamedTuple):
    train: Rows
    test: Rows | None
    classes: Array
    source: files.Data
    width: int


def read_dataset(
    path: Path, *, labels: Path | None, test: Path | None, test_labels: Path | None, holdout: float | None,
    seed: int, start: Model | None, **columns: Any,
) -> Dataset:  # fmt: skip
    """`columns` are the readers' options. The test rows are `test`, a holdout, or those that `path` has."""
    data, width = _read(path, labels, features=None if start is None else features_of(start), **columns)
    y = labels_of(data.y, path)
    if start is None:
        classes = np.unique(y if data.weights is None else y[data.weights != 0])
        labelling.refuse_identifiers(len(classes), len(y), data.label_name)
    else:
        classes = start.classes
        y = classes[labelling.class_indices(y, classes, labels or path)]
    if holdout is not None:
        weights = np.ones(len(y)) if data.weights is None else data.weights
        held = labelling.hold_out(np.searchsorted(np.sort(classes), y), weights, holdout, seed)
        return Dataset(
            Rows(data.X, y, weights * ~held), Rows(data.X, y, weights * held), classes, data, width
        )

    if test is None:
        other = files.read_test_split(path)
    else:
        if test_labels is None and columns["label"] is None:
            columns["label"] = label_if_present(test, data.label_name, data.feature_names, columns)
        other, _ = _read(test, test_labels, features=data.feature_names or width, **columns)
    test_rows = None
    if other is not None:
        source = test_labels or test or f"The test split of {path}"
        indices = labelling.class_indices(labels_of(other.y, source, "--test-labels"), classes, source)
        test_rows = Rows(other.X, classes[indices], other.weights)
    return Dataset(Rows(data.X, y, data.weights), test_rows, classes, data, width)


def features_of(model: Model) -> tuple[str, ...] | int:
    """What the readers match a file's columns to."""
    return model.feature_names or len(model.weights)


def labels_of(y: Array | None, source: object, flag: str = "--labels") -> Array:
    if y is None:
        raise ValueError(f"{source} has no labels. Give them with {flag} FILE.")
    return y


def label_if_present(
    path: Path, name: str | None, features: tuple[str, ...] | None, columns: dict[str, Any]
) -> str | None:
    """The name of training's label column, if this file has one of that name."""
    if name is not None:
        request: dict[str, Any] = {**columns, "label": name, "features": features}
        with contextlib.suppress(files.NoSuchColumnError):
            next(files.stream_data(path, **request), None)
            return name
    return None


def refuse_mismatch(labels: Path, count: int, path: Path, rows: int | str) -> None:
    if count != rows:
        raise ValueError(f"{labels} has {count} labels, but {path} has {rows} rows.")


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


def noted(model: Model, name: str) -> Any:
    """What `train` noted of a model's data, or None for a model that was fitted from Python."""
    notes = model.settings.get("data")
    return notes.get(name) if isinstance(notes, dict) else None
