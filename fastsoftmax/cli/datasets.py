"""The rows that `train` fits and tests on."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax import Model
from fastsoftmax.cli import tables
from fastsoftmax.cli.labels import class_indices, label_if_present, labels_of, refuse_mismatch
from fastsoftmax.cli.notes import expectations
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.kernels.api import checks
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.wording import texts
from fastsoftmax.tables import readers
from fastsoftmax.tables.encoding.encoder import Encoder, Irregularities
from fastsoftmax.tables.label_checks import doubt_classes, refuse_measurements, too_varied
from fastsoftmax.tables.readers.columns import check_feature_count
from fastsoftmax.tables.readers.faults import listing
from fastsoftmax.tables.readers.records import Request


class Split(NamedTuple):
    """Labelled rows. Those of weight 0 belong to another set that shares X."""

    X: Any
    y: Array
    weights: Array | None

    @property
    def used(self) -> int:
        return len(self.y) if self.weights is None else int(np.count_nonzero(self.weights))


class Splits(NamedTuple):
    """`remarks` say what was done with the columns."""

    train: Split
    test: Split | None
    classes: Array
    source: readers.Data
    width: int
    encoder: Encoder | None
    remarks: list[str]


def read_dataset(
    path: Path,
    *,
    labels: Path | None,
    start: Model | None,
    missing: str,
    test: Path | None = None,
    test_labels: Path | None = None,
    holdout: float | None = None,
    seed: int = 0,
    fractional_labels: bool = False,
    **columns: Any,
) -> Splits:
    """`columns` are the readers' options. The test rows are `test`, a holdout, or those that `path` has."""
    expected: dict[str, Any] = {"survey": True} if start is None else expectations(start)
    survey, encoder, fills_gaps, remarks = None, expected.get("encoder"), missing != "error", list[str]()
    if encoder is not None and missing != "mean":
        expected["encoder"] = replace(encoder, fills_gaps=fills_gaps)
    data = _read(path, labels, **expected, **columns)
    if start is not None:
        tables.check_options(data, encoder)
    elif data.table is not None:
        label_is_last = labels is None and columns["label"] is None
        data, survey = tables.surveyed(path, data, allows_gaps=fills_gaps, label_is_last=label_is_last)
    if missing == "drop":
        data, remarks = tables.without_gaps(path, data)
    y, classes = _labels_and_classes(data, labels or path, start, fractional_labels)

    if survey is not None and label_is_last:
        remarks.insert(
            0, f"Label: the last column, with the classes {listing(texts(classes))}. --label chooses another."
        )

    weights, held_out = checks.sample_weights(data.weights, len(y)), None
    if holdout is not None:
        weights = np.ones(len(y)) if weights is None else weights
        chosen = _hold_out(np.unique(y, return_inverse=True)[1], weights, holdout, seed)
        weights, held_out = weights * ~chosen, weights * chosen
    if survey is not None:
        encoder = tables.learn(data, survey, weights, fills_gaps)
    is_table, data = data.table is not None, tables.encoded(data, encoder, seen := Irregularities())
    if encoder is not None and is_table:
        remarks += tables.summary(encoder, survey, seen.gaps) + Irregularities(unseen=seen.unseen).sentences()
    splits = Splits(Split(data.X, y, weights), None, classes, data, _shape(data)[1], encoder, remarks)
    if held_out is not None:
        return splits._replace(test=Split(data.X, y, held_out))
    return splits._replace(test=_read_test(path, test, test_labels, splits, missing, columns))


def _shape(data: readers.Data) -> tuple[int, int]:
    if data.table is not None:
        return len(data.X), data.table.width
    return (open_rows(data.X) if isinstance(data.X, list) else data.X).shape


def _read(path: Path, labels: Path | None, **reading: Any) -> readers.Data:
    data = readers.read_data(path, labelled=labels is None, **reading)
    rows, width = _shape(data)
    check_feature_count(path, width, Request(features=reading.get("features")))
    if labels is not None:
        y = readers.read_labels(labels, reading["encoding"])
        refuse_mismatch(labels, len(y), path, rows)
        data = data._replace(y=y)
    return data


def _labels_and_classes(
    data: readers.Data, source: Path, start: Model | None, fractional: bool
) -> tuple[Array, Array]:
    y = labels_of(data.y, source)
    if start is not None:
        return start.classes[class_indices(y, start.classes, source)], start.classes
    classes, counts = np.unique(y if data.weights is None else y[data.weights != 0], return_counts=True)
    if refusal := too_varied(len(classes), len(y), data.label_name):
        raise ValueError(refusal)
    if not fractional:
        refuse_measurements(classes, int(counts.sum()), data)
    for doubt in doubt_classes(classes, counts):
        warnings.warn(doubt, stacklevel=1)
    return y, classes


def _read_test(
    path: Path, test: Path | None, labels: Path | None, trained: Splits, missing: str, columns: dict[str, Any]
) -> Split | None:
    """The rows of `test`, or else those that come with `path`. What is odd in them joins the remarks."""
    source, encoder = labels or test or f"The test split of {path}", trained.encoder
    if test is not None:
        features = (
            (encoder.names or encoder.width) if encoder else trained.source.feature_names or trained.width
        )
        reading = {**columns, "category": (), "text": (), "features": features, "encoder": encoder}
        reading["first_index"] = trained.source.first_index
        if labels is None and columns["label"] is None:
            reading["label"] = label_if_present(test, trained.source.label_name, reading)
        data = _read(test, labels, **reading)
        data, dropped = tables.without_gaps(test, data) if missing == "drop" else (data, [])
        data = tables.encoded(data, encoder, seen := Irregularities())
        trained.remarks.extend([*dropped, *(f"In {test}: {each}" for each in seen.sentences())])
    elif (split := readers.read_test_split(path, **columns)) is not None:
        check_feature_count(source, (data := split).X.shape[1], Request(features=trained.width))
    else:
        return None
    indices = class_indices(labels_of(data.y, source, "--test-labels"), trained.classes, source)
    return Split(data.X, trained.classes[indices], data.weights)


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
