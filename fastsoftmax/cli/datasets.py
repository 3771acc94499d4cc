"""The rows that `train` fits and tests on."""

import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax import Encoding, Model
from fastsoftmax.cli.labels import class_indices, label_if_present, labels_of, refuse_mismatch
from fastsoftmax.cli.notes import expectations
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.kernels.api import checks
from fastsoftmax.model.model import noted
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.wording import texts
from fastsoftmax.tables import learning, readers
from fastsoftmax.tables.encoding import numerals
from fastsoftmax.tables.encoding.encoder import Irregularities
from fastsoftmax.tables.label_checks import doubt_classes, refuse_measurements, too_varied
from fastsoftmax.tables.labels import (
    as_numbers,
    leaving_out,
    refuse_gap_labels,
    said_of_empty,
    unlabelled,
    without_empty,
)
from fastsoftmax.tables.readers.columns import check_feature_count
from fastsoftmax.tables.readers.faults import listing
from fastsoftmax.tables.readers.records import Request
from fastsoftmax.training.tables import Features, refuse_other_reading


class Split(NamedTuple):
    """Labelled rows. Those of weight 0 belong to another set that shares X."""

    X: Any
    y: Array
    weights: Array | None

    @property
    def used(self) -> int:
        return len(self.y) if self.weights is None else int(np.count_nonzero(self.weights))


class Splits(NamedTuple):
    """The rows as the solver sees them. `source` is what was read, less X. `remarks` say what was done."""

    train: Split
    test: Split | None
    classes: Array
    source: readers.Data
    width: int
    features: Features
    remarks: list[str]


class LabelOptions(NamedTuple):
    fractional_labels: bool = False
    text_labels: bool = False
    drop_na_labels: bool = False


def read_dataset(
    path: Path,
    *,
    labels: Path | None,
    start: Model | None,
    missing: str,
    standardize: bool | None = None,
    fit_bias: bool = True,
    label_options: LabelOptions = LabelOptions(),
    test: Path | None = None,
    test_labels: Path | None = None,
    holdout: float | None = None,
    seed: int = 0,
    **columns: Any,
) -> Splits:
    """`columns` are the readers' options. The test rows are `test`, a holdout, or those that `path` has."""
    expected: dict[str, Any] = {"survey": True} if start is None else expectations(start)
    survey, encoder, fills_gaps, remarks = None, expected.get("encoder"), missing != "error", list[str]()
    if encoder is not None and missing != "mean":
        expected["encoder"] = replace(encoder, fills_gaps=fills_gaps)
    data, label_is_last = (
        _read(path, labels, **expected, **columns),
        labels is None and columns["label"] is None,
    )
    if start is None:
        data, empty = _settled_labels(data, labels or path, label_options, label_is_last)
    else:
        data, empty = _known_labels(data, start.classes, labels or path)
        refuse_other_reading(data.origin.asked if data.origin else {}, encoder, "--start")
    if start is None and data.table is not None:
        data, survey = learning.surveyed(path, data, allows_gaps=fills_gaps, label_is_last=label_is_last)
    y, weights = labels_of(data.y, path), _weights(path, data, empty, missing, remarks)
    classes = start.classes if start else _classes(y, weights, data, label_options.fractional_labels)
    if survey is not None and label_is_last:
        remarks.insert(
            0, f"Label: the last column, with the classes {listing(texts(classes))}. --label chooses another."
        )

    held_out = None
    if holdout is not None:
        weights = np.ones(len(y)) if weights is None else weights
        chosen = _hold_out(np.unique(y, return_inverse=True)[1], weights, holdout, seed)
        weights, held_out = weights * ~chosen, weights * chosen
    if survey is not None:
        encoder = learning.learn(data, survey, weights, fills_gaps)
    if standardize is None:
        standardize = survey is not None or bool(noted(start, "standardized"))
    encoding, seen = Encoding(missing=missing, standardize=standardize), Irregularities()
    features, X = Features.learn(data, encoder, weights, seen, encoding, fit_bias)
    if encoder is not None and data.table is not None:
        remarks += learning.summary(encoder, seen.gaps if missing == "mean" else Counter())
        remarks += learning.surprises(encoder, survey) if survey else []
        remarks += Irregularities(unseen=seen.unseen).sentences()
    if features.scaling is not None and len(features.scaling.scale):
        remarks.append("Numeric columns are standardised. --no-standardize takes them as they are.")
    source, width = data._replace(X=None, texts=None), (open_rows(X) if isinstance(X, list) else X).shape[1]
    splits = Splits(Split(X, y, weights), None, classes, source, width, features, remarks)
    if held_out is not None:
        return splits._replace(test=Split(X, y, held_out))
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
        y, untyped = readers.read_labels(labels, reading["encoding"])
        refuse_mismatch(labels, len(y), path, rows)
        data = data._replace(y=y, untyped=untyped)
    return data


def _settled_labels(
    data: readers.Data, source: Path, options: LabelOptions, is_last: bool
) -> tuple[readers.Data, Array]:
    """The data with labels of one type, and the rows that have none."""
    y = labels_of(data.y, source)
    if data.untyped and not (options.text_labels or options.drop_na_labels):
        refuse_gap_labels(y, source)
    empty = unlabelled(y, options.drop_na_labels)
    if is_last and data.table is not None and empty.mean() > 0.5:
        raise ValueError(
            f"The last column of {source} would be the label, but is empty in {np.count_nonzero(empty):,} of "
            f"{len(y):,} rows. Name the column of classes with --label."
        )
    y = without_empty(y, empty)
    if data.untyped and not options.text_labels:
        y = as_numbers(y, data.origin.parse if data.origin else numerals.parse)
    return data._replace(y=y), empty


def _known_labels(
    data: readers.Data, classes: Array, source: object, flag: str = "--labels"
) -> tuple[readers.Data, Array]:
    """The data with these classes as its labels, and the rows that have none."""
    y = labels_of(data.y, source, flag)
    empty = unlabelled(y, data.untyped, classes)
    if not empty.all():
        y = classes[class_indices(without_empty(y, empty), classes, source)]
    return data._replace(y=y), empty


def _weights(path: Path, data: readers.Data, empty: Array, missing: str, remarks: list[str]) -> Array | None:
    """Rows without a label, or with a gap if those are dropped, get 0. The remarks say so."""
    weights = leaving_out(empty, checks.sample_weights(data.weights, len(empty)))
    if empty.any():
        remarks.append(said_of_empty(empty, path))
    if missing == "drop":
        weights, dropped = learning.without_gaps(path, data, weights)
        remarks += dropped
    return weights


def _classes(y: Array, weights: Array | None, data: readers.Data, fractional: bool) -> Array:
    classes, counts = np.unique(y if weights is None else y[weights != 0], return_counts=True)
    if refusal := too_varied(len(classes), int(counts.sum()), data.label_name):
        raise ValueError(refusal)
    if not fractional:
        refuse_measurements(classes, int(counts.sum()), data)
    for doubt in doubt_classes(classes, counts):
        warnings.warn(doubt, stacklevel=1)
    return classes


def _read_test(
    path: Path, test: Path | None, labels: Path | None, trained: Splits, missing: str, columns: dict[str, Any]
) -> Split | None:
    """The rows of `test`, or else those that come with `path`. What is odd in them joins the remarks."""
    source, encoder = labels or test or f"The test split of {path}", trained.features.encoder
    if test is not None:
        features = (
            (encoder.names or encoder.width) if encoder else trained.source.feature_names or trained.width
        )
        reading = {**columns, "category": (), "text": (), "features": features, "encoder": encoder}
        reading["first_index"] = trained.source.first_index
        if labels is None and columns["label"] is None:
            reading["label"] = label_if_present(test, trained.source.label_name, reading)
        data = _read(test, labels, **reading)
    elif (split := readers.read_test_split(path, **columns)) is not None:
        check_feature_count(source, (data := split).X.shape[1], Request(features=trained.width))
    else:
        return None
    data, empty = _known_labels(data, trained.classes, source, "--test-labels")
    weights = _weights(test or path, data, empty, missing, trained.remarks)
    X = trained.features.of(data, seen := Irregularities())
    if missing == "drop":
        seen.gaps.clear()
    trained.remarks.extend(f"In {test}: {each}" for each in seen.sentences())
    return Split(X, labels_of(data.y, source), weights)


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
