"""Scoring a fold's model on its held-out rows."""

import copy
import inspect
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from fastsoftmax.estimator.linear import SomeRows, coefficients
from fastsoftmax.estimator.regression import SoftmaxRegression
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.model import Model
from fastsoftmax.selection import weights_of

# Scorers of this type hand X to the estimator without looking at it.
_MetricScorer: Any = type(get_scorer("accuracy"))


def _knowing(classes: Array, scorer: Any) -> Any:
    """A metric's scorer that can match columns of probabilities to labels, though y lacks some."""
    parameters = inspect.signature(scorer._score_func).parameters
    if scorer._response_method == "predict" or "labels" not in parameters:
        return scorer
    known: dict[str, Any] = {"labels": classes}
    if len(classes) == 2 and "pos_label" in parameters:
        known["pos_label"] = classes[1]
    scorer = copy.copy(scorer)
    scorer._kwargs = known | scorer._kwargs
    return scorer


def _cut(value: Any, rows: Array, count: int) -> Any:
    """Metadata for the given rows, if it has an entry for each of `count`."""
    return np.asarray(value)[rows] if np.shape(value)[:1] == (count,) else value


def held_out_score(
    scoring: Any, model: Model, X: Any, y: Array, rows: Array, metadata: dict[str, Any]
) -> float:
    """What a scikit-learn `scoring` gives on X[rows]. Only a plain function needs those rows copied."""
    metadata = {name: value for name, value in metadata.items() if value is not None}
    if scoring in ("accuracy", "neg_log_loss") and metadata.keys() <= {"sample_weight"}:
        weights = weights_of(rows, len(y), checks.sample_weights(metadata.get("sample_weight"), len(y)))
        figures = model.evaluate(X, y, sample_weight=weights)
        return 1 - figures.error if scoring == "accuracy" else -figures.loss
    estimator, scorer = SoftmaxRegression(), get_scorer(scoring)
    estimator.coef_, estimator.intercept_ = coefficients(model)
    estimator.classes_, estimator.n_features_in_ = model.classes, X.shape[1]
    metadata = {name: _cut(value, rows, len(y)) for name, value in metadata.items()}
    if isinstance(scorer, _MetricScorer):
        return _knowing(model.classes, scorer)(estimator, SomeRows(X, rows), y[rows], **metadata)
    return scorer(estimator, X[rows], y[rows], **metadata)
