"""What a fitted estimator is: `coef_`, `intercept_` and `classes_`, and the predictions that follow."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastsoftmax.data.labels import ClassWeight, Encoded, encode_targets
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.model import Model

# X keeps its dtype and order. The kernels find NaN and infinity as they read, which saves a pass.
_AS_GIVEN = {"accept_sparse": True, "dtype": "numeric", "ensure_all_finite": False}
_GATHERED_VALUES = 1 << 18
# Arrays of these kinds can only be classes.
_LABEL_KINDS = "iubU"


def _needs_no_checks(X: Any, y: Any) -> bool:
    """scikit-learn's checks take longer than a small fit, and would find nothing in such input."""
    plain = (
        (type(X) is np.ndarray or is_sparse(X)) and X.dtype.kind in "fiub" and X.ndim == 2 and all(X.shape)
    )
    return plain and type(y) is np.ndarray and y.dtype.kind in _LABEL_KINDS and y.shape == X.shape[:1]


class SomeRows(NamedTuple):
    """Stands for X[rows] in a prediction, and is gathered a little at a time."""

    X: Any
    rows: Array

    def apply(self, predict: Callable[[Any], Array]) -> Array:
        step = max(1, _GATHERED_VALUES * self.X.shape[0] // max(self.X.size, 1))
        parts = (self.rows[first : first + step] for first in range(0, len(self.rows), step))
        return np.concatenate([predict(self.X[part]) for part in parts])


def coefficients(model: Model) -> tuple[Array, Array]:
    """A model's `coef_` and `intercept_`. Two classes have one line: the second's less the first's."""
    coef, intercept = model.weights.T, model.bias - model.bias.mean()
    return (coef[1:] - coef[:1], intercept[1:] - intercept[:1]) if len(coef) == 2 else (coef, intercept)


def model_of(coef: Any, intercept: ArrayLike, classes: Array) -> Model:
    """The inverse of `coefficients`."""
    coef = coef.toarray() if is_sparse(coef) else np.asarray(coef)
    intercept = np.asarray(intercept)
    if not intercept.ndim:
        intercept = np.full(len(coef), intercept)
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _training_data(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        classes: Array | None = None,
        reset: bool = True,
    ) -> tuple[Any, Array, Encoded]:
        """Checked X and y. The classes are all of y's unless given, whatever their rows' weights."""
        if reset and _needs_no_checks(X, y):
            labels, self.n_features_in_ = np.asarray(y), X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            X, labels = validate_data(self, X, y, reset=reset, **_AS_GIVEN)
        if unsure := labels.dtype.kind not in _LABEL_KINDS:
            check_classification_targets(labels)
        if classes is None and sample_weight is not None:
            classes = np.unique(labels)
        encoded = encode_targets(labels, len(labels), classes, sample_weight, self.class_weight)
        if not unsure and 2 * len(encoded.classes) > len(labels):  # it warns that y may be a measurement
            check_classification_targets(labels)
        return checks.features(X), labels, encoded

    @property
    def _column_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", ()))

    def _model(self) -> Model:
        if not hasattr(self, "coef_"):
            check_is_fitted(self)
        return model_of(self.coef_, self.intercept_, self.classes_)

    def _apply(self, predict: Callable[[Model, Any], Array], X: Any) -> Array:
        model = self._model()
        if isinstance(X, SomeRows):
            return X.apply(lambda rows: predict(model, rows))
        # scikit-learn's checks take longer than predicting a row, and would find nothing in such an array.
        plain = type(X) is np.ndarray and X.dtype.kind in "fiub" and X.shape[1:] == model.weights.shape[:1]
        if not (plain and len(X)) or hasattr(self, "feature_names_in_"):
            X = validate_data(self, X, reset=False, **_AS_GIVEN)
        return predict(model, X)

    def decision_function(self, X: Any) -> Array:
        """Scores as (rows, classes), or for two classes the second's log odds as (rows,)."""
        scores = self._apply(Model.decision_function, X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> Array:
        """Each row's likeliest label."""
        return self._apply(Model.predict, X)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities as (rows, classes), with columns in the order of `classes_`."""
        return self._apply(Model.predict_proba, X)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of the probabilities, accurate where those would round to 0 or 1."""
        return self._apply(Model.predict_log_proba, X)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which makes the pickle of an L1 model smaller."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Undo `sparsify`."""
        check_is_fitted(self)
        if is_sparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self
