"""Fitting a table from a file or a frame: its features, and the way back to a model of raw columns."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from fastsoftmax.data import frames
from fastsoftmax.data.labels import as_labels
from fastsoftmax.data.lazy import computed
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.model.model import Model, noted
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.spelling import spelled, spelling_options
from fastsoftmax.support.warning import warn_caller
from fastsoftmax.tables import labels, learning
from fastsoftmax.tables.encoding.choices import Encoding
from fastsoftmax.tables.encoding.encoder import Encoder, Irregularities
from fastsoftmax.tables.encoding.frames import cells_of, holds_only_numbers, is_texts, read_for, warn_of
from fastsoftmax.tables.encoding.texts import Category, FreeText
from fastsoftmax.tables.frames import as_python, read_frame
from fastsoftmax.tables.readers.records import Data
from fastsoftmax.tables.scaling import Standardizer, spreads_of
from fastsoftmax.training.inputs import blaming


@dataclass(frozen=True, eq=False)
class Features:
    """How rows become what the solver sees. `notes` are for the model's settings."""

    encoder: Encoder | None
    scaling: Standardizer | None
    names: tuple[str, ...] | None
    notes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        data: Data,
        encoder: Encoder | None,
        weights: Array | None,
        seen: Irregularities,
        encoding: Encoding,
        fit_bias: bool,
    ) -> tuple[Self, Any]:
        """These, and the training rows' X. A table's numbers may be overwritten."""
        X, scaling = _filled(data, encoder, seen), None
        if encoding.standardize:
            numeric = X if encoder is None or encoder.is_plain else X[:, : len(encoder.means)]
            scaling = Standardizer.learn(numeric, weights, fit_bias)
        notes: dict[str, Any] = {"standardized": True} if encoding.standardize else {}
        if encoding.missing == "drop":
            notes["missing"] = "drop"
        names = encoder.feature_names if encoder and data.table else data.feature_names
        features = cls(encoder, scaling, names, notes)
        return features, features._completed(X, data, seen)

    def of(self, data: Data, seen: Irregularities) -> Any:
        """X, for other rows."""
        return self._completed(_filled(data, self.encoder, seen), data, seen)

    def _completed(self, X: Any, data: Data, seen: Irregularities) -> Any:
        if self.scaling is not None:
            X = self.scaling.rows(X, in_place=data.table is not None)
        return self.encoder.beside_texts(X, data.texts, seen) if self.encoder and data.texts else X

    def start_from(self, model: Model) -> Model:
        weights, bias = (
            self.scaling.scaled(model.weights, model.bias) if self.scaling else (model.weights, model.bias)
        )
        return replace(model, weights=weights, bias=bias, encoder=None)

    def finished(self, model: Model, spreads: Array, is_weighted: bool) -> Model:
        """The model of raw rows, from that of the solver's rows, which have these spreads.

        Weights that only leave rows out are not `is_weighted`.
        """
        model = replace(model, feature_names=self.names or model.feature_names, encoder=self.encoder)
        model.settings = model.settings | {"sample_weight": is_weighted, "data": dict(self.notes)}
        model.spreads = spreads.copy()
        if self.scaling is not None:
            model.weights, model.bias = self.scaling.raw(model.weights, model.bias)
            model.spreads[: len(self.scaling.scale)] *= self.scaling.scale
        return model


def _filled(data: Data, encoder: Encoder | None, seen: Irregularities) -> Any:
    return data.X if encoder is None or data.table is None else encoder.filled(data.X, seen)


def refuse_other_reading(asked: Mapping[int, str], encoder: Encoder | None, start: str) -> None:
    """A start brings its own encoding, which the options may only repeat. `asked` has them by column."""
    for place, option in asked.items():
        kind = {"category": Category, "text": FreeText}.get(option)
        if kind:
            agrees = encoder and isinstance(encoder.texts.get(place), kind)
        else:
            agrees = place >= 0 and not (
                encoder and any(encoder.numeric[code.place] == place for code in encoder.codes)
            )
        if not agrees:
            raise ValueError(
                f"A column is given to {spelled(option)}, but the model of {start} reads it in another way."
            )


def _rows_for(encoder: Encoder, X: Any) -> Data:
    table = read_for(encoder, X)
    return Data(open_rows(X)) if table is None else Data(table.numbers, texts=table.texts)


def _continued(
    X: Any, start: Model, encoder: Encoder, encoding: Encoding | None
) -> tuple[Data, Encoder, Encoding]:
    """A start's columns, read as it reads them."""
    if encoding is None:
        missing = noted(start, "missing") or ("mean" if encoder.fills_gaps else "error")
        encoding = Encoding(standardize=bool(noted(start, "standardized")), missing=missing)
    places = {title: at for at, title in enumerate(encoder.titles)}
    options = ("keep", "category", "text")
    asked = {places.get(str(key), -1): option for option in options for key in getattr(encoding, option)}
    refuse_other_reading(asked if encoder.names else {}, encoder, "start")
    encoder = replace(encoder, fills_gaps=encoding.missing != "error")
    with blaming("start"):
        data = _rows_for(encoder, X)
        return data if data.table else Data(start._check_columns(data.X)), encoder, encoding


def _factors(penalty_factor: Any, encoder: Encoder, X: Any, kept: list[int]) -> Any:
    """For each feature, from one for each of the frame's columns."""
    keys = frames.column_labels(X) or [0]
    by_column = np.asarray(frames.factors_by_feature(penalty_factor, X, frames.column_names(X)))
    return by_column[kept][encoder.feature_columns] if by_column.shape == (len(keys),) else penalty_factor


def encoded(
    X: Any, y: Any, encoding: Encoding | None, options: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """The trainer's X, y and options. They change only if X is a table, or is to be read as a start's was."""
    if not (encoding is None or isinstance(encoding, Encoding)):
        raise TypeError(f"encoding must be Encoding(...), but is {encoding!r}.")
    start = options["start"] if isinstance(options["start"], Model) else None
    encoder, is_frame = None if start is None else start._encoder, frames.column_labels(X) is not None
    if start is not None and encoder is None:
        if encoding is not None:
            raise ValueError("start was fitted to a matrix, so it cannot take an encoding.")
        return X, y, options
    X = computed("X", X) if is_frame else X
    if encoder is None and not (is_frame or _is_text_column(X, encoding)):
        if encoding is not None:
            raise TypeError(
                f"encoding needs a data frame or a list of strings, but X is a {type(X).__name__}."
            )
        return X, y, options
    if encoder is None and encoding is None and is_frame and holds_only_numbers(X):
        return X, y, options
    with spelling_options(as_python):
        return _encoded_table(X, y, encoding, encoder, options)


def _is_text_column(X: Any, encoding: Encoding | None) -> bool:
    """A list of strings is a list of shards, unless an encoding is given."""
    return (encoding is not None or not isinstance(X, list | tuple)) and is_texts(X)


def _encoded_table(
    X: Any, y: Any, encoding: Encoding | None, encoder: Encoder | None, options: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    start, survey, options = options["start"], None, dict(options)
    if encoder is None:
        data = read_frame(X, encoding := encoding or Encoding())
    else:
        data, encoder, encoding = _continued(X, start, encoder, encoding)
    rows, y = data.X.shape[0], computed("y", y)
    weights, remarks = labels.labelled_weights(y, options["sample_weight"], rows), list[str]()
    if (column := as_labels(y, rows)).ndim == 1:
        if (empty := labels.empty_labels(column)).any():
            own = np.array(cells_of(y), object).ravel()  # NumPy makes floats of integers that have nulls
            y = column = labels.without_empty(own, empty)
        data = data._replace(y=column)
    if encoder is None:
        data, survey = learning.surveyed(
            "X", data, allows_gaps=encoding.missing != "error", label_is_last=False
        )
    if encoding.missing == "drop":
        weights, dropped = learning.without_gaps("X", data, weights)
        remarks += dropped
    if survey is not None:
        encoder = learning.learn(data, survey, weights, encoding.missing != "error")
        remarks += learning.surprises(encoder, survey)
        if options["penalty_factor"] is not None:
            options["penalty_factor"] = _factors(options["penalty_factor"], encoder, X, survey.kept)
    assert encoder is not None
    for remark in remarks:
        warn_caller(remark, UserWarning)

    features, matrix = Features.learn(
        data, encoder, weights, seen := Irregularities(), encoding, options["fit_bias"]
    )
    if start is not None:
        warn_of(seen, encoder)
        y, options["start"] = start._labels(y), features.start_from(start)
    if isinstance(validation := options["validation"], tuple | list) and len(validation) > 1:
        with blaming("validation"):
            options["validation"] = _encoded_validation(features, encoder, *validation)
    finish = functools.partial(
        features.finished,
        spreads=spreads_of(matrix, weights),
        is_weighted=options["sample_weight"] is not None,
    )
    return matrix, y, options | {"sample_weight": weights, "column_names": features.names, "finish": finish}


def _encoded_validation(
    features: Features, encoder: Encoder, X: Any, y: Any, sample_weight: Any = None, *offset: Any
) -> tuple[Any, ...]:
    rows, y = features.of(_rows_for(encoder, X), seen := Irregularities()), computed("y", y)
    warn_of(seen, encoder)
    return rows, y, labels.labelled_weights(y, sample_weight, rows.shape[0]), *offset
