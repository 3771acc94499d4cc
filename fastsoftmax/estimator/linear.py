"""What a fitted estimator is: `coef_`, `intercept_` and `classes_`, and the predictions that follow."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from fastsoftmax.data import frames
from fastsoftmax.data.batches import joined
from fastsoftmax.data.labels import ClassWeight, Encoded, encode_targets
from fastsoftmax.data.lazy import computed
from fastsoftmax.data.sources import Source
from fastsoftmax.estimator import arguments
from fastsoftmax.estimator.inputs import (
    is_plain,
    opened_for_labels,
    validated,
    validated_for_fit,
    weights_for,
)
from fastsoftmax.estimator.prediction import as_lines, predict
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.predict import LOG_PROBABILITIES, PROBABILITIES, SCORES
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.model import conversion
from fastsoftmax.model.inference.summary import Summary
from fastsoftmax.model.model import NO_OFFSET, Model, with_offset
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.pickles import upgraded_estimator

_GATHERED_VALUES = 1 << 18
# Arrays of these kinds can only be classes.
_LABEL_KINDS = "iubU"
_NO_ROUTED_OFFSET = (
    f"{NO_OFFSET} In a search, enable metadata routing, with set_fit_request(offset=True) and "
    "set_score_request(offset=True)."
)
_NO_NOTES: dict[str, Any] = {"settings": {}}


class SomeRows(NamedTuple):
    """Stands for X[rows] in a prediction, and is gathered a little at a time."""

    X: Any
    rows: Array

    def apply(self, predict: Callable[[Any], Array]) -> Array:
        if isinstance(self.X, Source):
            return predict(self.X)[self.rows]
        step = max(1, _GATHERED_VALUES * self.X.shape[0] // max(self.X.size, 1))
        parts = (self.rows[first : first + step] for first in range(0, len(self.rows), step))
        return np.concatenate([predict(self.X[part]) for part in parts])


def coefficients(model: Model) -> tuple[Array, Array]:
    """A model's `coef_`, and an `intercept_` that sums to 0 over the classes, as scikit-learn's does."""
    return conversion.lines_of(model.weights, model.bias - model.bias.mean())


def model_of(coef: Any, intercept: ArrayLike, classes: Array) -> Model:
    """The inverse of `coefficients`."""
    coef, intercept = as_lines(coef.toarray() if is_sparse(coef) else coef, intercept)
    if len(coef) == 1:
        coef = np.concatenate([coef / -2, coef / 2])
        intercept = np.concatenate([intercept / -2, intercept / 2])
    return Model(coef.T, intercept, classes)


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """Predictions read the attributes afresh, so they follow whoever sets or edits them."""

    coef_: Any
    intercept_: Array
    classes_: Array
    class_weight: ClassWeight
    fit_intercept: bool
    penalty_factor: Any
    grouped: bool

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded_estimator(type(self), state))

    @property
    def penalty(self) -> str | None:
        """The argument; but after a fit where l1_ratio made the penalty pure L1, "l1".

        SelectFromModel keeps all the features of an L1 model, which it knows by this or by the class's name.
        """
        given = self._given_penalty
        if hasattr(self, "coef_") and arguments.follows_l1_ratio(given) and self._ratio_is_one():
            return "l1"
        return given

    @penalty.setter
    def penalty(self, given: str | None) -> None:
        self.__dict__["penalty"] = given

    @property
    def _given_penalty(self) -> str | None:
        return self.__dict__["penalty"]

    def _ratio_is_one(self) -> bool:
        raise NotImplementedError

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments, as they were given."""
        params = super().get_params(deep)
        if "penalty" in params:
            params["penalty"] = self._given_penalty
        return params

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    @contextlib.contextmanager
    def _whole_or_not_at_all(self) -> Iterator[None]:
        """A fit that fails must not leave the last one's coefficients under new names or classes."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _training_data(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        classes: Array | None = None,
        reset: bool = True,
    ) -> tuple[Any, Array, Encoded]:
        """Checked X and y. The classes are all of y's unless given, whatever their rows' weights."""
        if (
            reset
            and is_plain(X)
            and type(y) is np.ndarray
            and y.dtype.kind in _LABEL_KINDS
            and y.shape == X.shape[:1]
        ):
            X, labels, self.n_features_in_ = checks.features(X), np.asarray(y), X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            given, (X, labels) = X, validated_for_fit(self, X, y, reset=reset)
            frames.warn_of_categories(given)
        if unsure := labels.dtype.kind not in _LABEL_KINDS:
            check_classification_targets(labels)
        sample_weight = weights_for(sample_weight, len(labels))
        if classes is None and sample_weight is not None:
            classes = np.unique(labels)
        encoded = encode_targets(labels, len(labels), classes, sample_weight, self.class_weight)
        if not unsure and 2 * len(encoded.classes) > len(labels):  # it warns that y may be a measurement
            check_classification_targets(labels)
        return X, labels, encoded

    @property
    def _column_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", ()))

    def _adopt(self, model: Model) -> None:
        self.coef_, self.intercept_ = coefficients(model)
        self._notes = {"converged": model.converged, "gap": model.gap, "settings": model.settings}

    @property
    def gap_(self) -> float | None:
        """A proved upper bound on the fit's (f - f*) / f*, or None if it has none."""
        check_is_fitted(self)
        return getattr(self, "_notes", _NO_NOTES).get("gap")

    def _penalty(self) -> tuple[float, float]:
        """The C and l1_ratio of the fit, as scikit-learn means them."""
        raise NotImplementedError

    def to_model(self) -> Model:
        """Convert to a `Model` with the same predictions.

        Returns
        -------
        Model
            With its own copy of the weights.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> estimator = fs.SoftmaxRegression().fit(X, y)
        >>> estimator.to_model()
        <Model: 1 features, 2 classes, converged=True>
        """
        check_is_fitted(self)
        model = copy.deepcopy(model_of(self.coef_, self.intercept_, self.classes_))
        names = tuple(self._column_names) or None
        return replace(model, feature_names=names, **copy.deepcopy(getattr(self, "_notes", {})))

    def to_sklearn(self) -> Any:
        """Convert to scikit-learn's own estimator, with the same predictions.

        Returns
        -------
        sklearn.linear_model.LogisticRegression
            Its pickle needs nothing of this package.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> estimator = fs.SoftmaxRegression().fit(X, y)
        >>> estimator.to_sklearn().score(X, y)
        1.0
        """
        check_is_fitted(self)
        self._refuse_offset("which scikit-learn's LogisticRegression cannot add.")
        lines = as_lines(self.coef_.toarray() if is_sparse(self.coef_) else self.coef_, self.intercept_)
        (C, l1_ratio), steps = self._penalty(), int(np.max(getattr(self, "n_iter_", 0)))
        return conversion.fitted_sklearn(
            *lines,
            self.classes_,
            self._column_names,
            steps,
            C=C,
            l1_ratio=l1_ratio,
            fit_intercept=bool(self.fit_intercept),
            class_weight=copy.copy(self.class_weight),
        )

    def summary(
        self,
        X: Any,
        y: ArrayLike,
        *,
        reference: Any = None,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        robust: bool = False,
        level: float = 0.95,
    ) -> Summary:
        """Standard errors, tests and marginal effects, after a fit with no penalty.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            The rows of the fit.
        y : array_like of shape (rows,)
            Their labels.
        reference : label, optional
            The class that the others are measured against; by default the first.
        sample_weight : array_like of shape (rows,), optional
            Those of the fit. They count as frequencies.
        offset : array_like of shape (rows, classes), optional
            That of the fit.
        robust : bool, default False
            Use the sandwich estimate of the covariance.
        level : float, default 0.95
            Of the confidence intervals.

        Returns
        -------
        Summary
            Print it for a table. Its coefficients are (features + 1, classes - 1), with the bias last.

        Examples
        --------
        >>> X, y = [[0.0]] * 4 + [[1.0]] * 4, [0, 0, 0, 1, 0, 1, 1, 1]
        >>> fs.SoftmaxRegression(C=np.inf).fit(X, y).summary(X, y).odds_ratios[0].round(3)
        array([9.])
        """
        weights = weights_for(sample_weight, len(joined(y)))
        return self.to_model().summary(
            X, y, reference=reference, sample_weight=weights, offset=offset, robust=robust, level=level
        )

    def _refuse_offset(self, consequence: str) -> None:
        if getattr(self, "_notes", _NO_NOTES)["settings"].get("offset"):
            raise ValueError(f"The estimator was fitted with an offset, {consequence}")

    def _predict(self, form: int | None, X: Any, offset: ArrayLike | None) -> Array:
        if offset is None:
            self._refuse_offset(_NO_ROUTED_OFFSET)
            return self._predict_plain(form, X)
        scores = self._predict_plain(SCORES, X)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros_like(scores), scores])
        result = with_offset(scores, offset, self.classes_, form)
        return result[:, 1] - result[:, 0] if form == SCORES and len(self.classes_) == 2 else result

    def _predict_plain(self, form: int | None, X: Any) -> Array:
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        coef, intercept = as_lines(self.coef_, self.intercept_)
        apply = functools.partial(predict, coef, intercept, self.classes_, form)
        if isinstance(X, SomeRows):
            return X.apply(apply)
        if is_plain(X) and X.shape[1] == coef.shape[1] and not hasattr(self, "feature_names_in_"):
            return apply(X)
        with frames.naming_columns(frames.column_names(X)):
            return apply(validated(self, X, reset=False)[0])

    def decision_function(self, X: Any, *, offset: ArrayLike | None = None) -> Array:
        """The scores.

        Parameters
        ----------
        X : array_like, sparse matrix, data frame or Dask array of shape (rows, features)
            It is never changed.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. For two classes it may be (rows,), the second's log odds.

        Returns
        -------
        ndarray of shape (rows, classes)
            For two classes it is (rows,), the second's log odds.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> estimator = fs.SoftmaxRegression().fit(X, y)
        >>> estimator.decision_function([[0.0], [3.0]]).round(1)
        array([ 1.4, -1.4])
        """
        return self._predict(SCORES, X, offset)

    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> Array:
        """Each row's likeliest label.

        Parameters
        ----------
        X : array_like, sparse matrix, data frame or Dask array of shape (rows, features)
            It is never changed.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. For two classes it may be (rows,), the second's log odds.

        Returns
        -------
        ndarray of shape (rows,)
            Entries of `classes_`.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> estimator = fs.SoftmaxRegression().fit(X, y)
        >>> estimator.predict([[0.0], [3.0]]).tolist()
        ['low', 'high']
        """
        return self._predict(None, X, offset)

    def predict_proba(self, X: Any, *, offset: ArrayLike | None = None) -> Array:
        """Each class's probability.

        Parameters
        ----------
        X : array_like, sparse matrix, data frame or Dask array of shape (rows, features)
            It is never changed.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. For two classes it may be (rows,), the second's log odds.

        Returns
        -------
        ndarray of shape (rows, classes)
            With columns in the order of `classes_`.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> estimator = fs.SoftmaxRegression().fit(X, y)
        >>> estimator.predict_proba([[1.5]]).round(2)
        array([[0.5, 0.5]])
        """
        return self._predict(PROBABILITIES, X, offset)

    def predict_log_proba(self, X: Any, *, offset: ArrayLike | None = None) -> Array:
        """The logarithms of the probabilities, accurate where those would round to 0 or 1.

        Parameters
        ----------
        X : array_like, sparse matrix, data frame or Dask array of shape (rows, features)
            It is never changed.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. For two classes it may be (rows,), the second's log odds.

        Returns
        -------
        ndarray of shape (rows, classes)
            With columns in the order of `classes_`.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> estimator = fs.SoftmaxRegression().fit(X, y)
        >>> estimator.predict_log_proba([[1.5]]).round(2)
        array([[-0.69, -0.69]])
        """
        return self._predict(LOG_PROBABILITIES, X, offset)

    def score(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> float:
        """The accuracy.

        Parameters
        ----------
        X : array_like, sparse matrix, data frame or Dask array of shape (rows, features)
            It is never changed.
        y : array_like of shape (rows,)
            Labels of any type.
        sample_weight : array_like of shape (rows,), optional
            A factor for each row. A row of weight 0 is as if deleted.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. For two classes it may be (rows,), the second's log odds.

        Returns
        -------
        float
            The weighted share of rows whose label is predicted.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> estimator = fs.SoftmaxRegression().fit(X, y)
        >>> estimator.score(X, y)
        1.0
        """
        X = opened_for_labels(X)
        predicted = self.predict(X) if offset is None else self.predict(X, offset=offset)
        weights = computed("sample_weight", checks.joined_weights(sample_weight))
        return accuracy_score(joined(y), predicted, sample_weight=weights)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which makes the pickle of an L1 model smaller.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> estimator = fs.SoftmaxRegression().fit(X, y)
        >>> estimator.sparsify().coef_.format
        'csr'
        """
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Undo `sparsify`.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> estimator = fs.SoftmaxRegression().fit(X, y)
        >>> isinstance(estimator.sparsify().densify().coef_, np.ndarray)
        True
        """
        check_is_fitted(self)
        if is_sparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self
