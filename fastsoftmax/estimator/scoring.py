"""Scoring a fold's model on its held-out rows."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import get_routing_for_object

from fastsoftmax.data.labels import encode_targets
from fastsoftmax.data.lazy import computed
from fastsoftmax.data.matrices import stack
from fastsoftmax.data.sources import Source
from fastsoftmax.estimator.linear import SomeRows, coefficients
from fastsoftmax.estimator.regression import SoftmaxRegression
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.model.model import Model
from fastsoftmax.support.arrays import Array
from fastsoftmax.training.selection import evaluator, weights_of

_MetricScorer: Any = type(get_scorer("accuracy"))


def is_metric(scorer: Any) -> bool:
    """Such a scorer hands X to the estimator without looking at it."""
    return isinstance(scorer, _MetricScorer)


def scorer_for(scoring: Any, classes: Array) -> Any:
    """The scorer. A metric is told that of two classes the last is positive, and what classes y may lack."""
    scorer = get_scorer(scoring)
    if not is_metric(scorer):
        return scorer
    parameters = inspect.signature(scorer._score_func).parameters
    by_label = scorer._response_method == "predict"
    known: dict[str, Any] = {"labels": classes} if "labels" in parameters and not by_label else {}
    averaged = by_label and scorer._kwargs.get("average", "binary") != "binary"  # over both classes
    if len(classes) == 2 and "pos_label" in parameters and not averaged:
        known["pos_label"] = classes[1]
    scorer = copy.copy(scorer)
    scorer._kwargs = known | scorer._kwargs
    return scorer


def takes_weights(scoring: Any) -> bool:
    """Whether a scorer has a `sample_weight`, and has not declined it or asked for one of another name."""
    scorer = get_scorer(scoring)
    function = scorer._score_func if is_metric(scorer) else scorer
    request = get_routing_for_object(scorer).score.requests.get("sample_weight")
    parameters = inspect.signature(function).parameters.values()
    accepts = any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)
    return accepts and request in (None, True)


class Shifted(SoftmaxRegression):
    """A fitted estimator for a scorer, which knows nothing of offsets. It has those of the rows to come."""

    _offset: ArrayLike | None = None

    @classmethod
    def like(cls, coef: Array, intercept: Array, classes: Array, offset: ArrayLike | None) -> Self:
        estimator = cls()
        estimator.coef_, estimator.intercept_, estimator.classes_ = coef, intercept, classes
        estimator.n_features_in_, estimator._offset = coef.shape[1], offset
        return estimator

    def _predict(self, form: int | None, X: Any, offset: ArrayLike | None) -> Array:
        return super()._predict(form, X, self._offset if offset is None else offset)


def _cut(value: Any, rows: Array, count: int) -> Any:
    """Metadata for the given rows, if it has an entry for each of `count`."""
    return np.asarray(value)[rows] if np.shape(value)[:1] == (count,) else value


def _gathered(X: Any, rows: Array) -> Any:
    """X[rows], of a matrix or a source."""
    if not isinstance(X, Source):
        return X[rows]
    distinct, places = np.unique(rows, return_inverse=True)
    blocks = [
        X.read(first, end)[distinct[(first <= distinct) & (distinct < end)] - first]
        for first, end in X.spans()
    ]
    return stack(blocks)[places]


def held_out_scorer(
    scoring: Any,
    X: Any,
    y: Array,
    classes: Array,
    offsets: Array | None,
    metadata: dict[str, Any],
    rows: Array,
) -> Callable[[Model], float]:
    """What a scikit-learn `scoring` gives on X[rows]. Only a plain function needs those rows copied."""
    metadata = {name: computed(name, value) for name, value in metadata.items() if value is not None}
    weights = weights_of(rows, len(y), checks.sample_weights(metadata.get("sample_weight"), len(y)))
    if not weights.any():  # the search leaves such a fold out
        return lambda model: math.nan
    if scoring in ("accuracy", "neg_log_loss") and metadata.keys() <= {"sample_weight"}:
        evaluate = evaluator(
            X, encode_targets(y, len(y), classes, weights).targets._replace(offsets=offsets), len(classes)
        )
        return lambda model: 1 - evaluate(model).errors if scoring == "accuracy" else -evaluate(model).loss
    scorer = scorer_for(scoring, classes)
    metadata = {name: _cut(value, rows, len(y)) for name, value in metadata.items()}
    held_out = SomeRows(X, rows) if is_metric(scorer) else computable(_gathered(X, rows))

    def score(model: Model) -> float:
        estimator = Shifted.like(
            *coefficients(model), model.classes, None if offsets is None else offsets[rows]
        )
        return scorer(estimator, held_out, y[rows], **metadata)

    return score
