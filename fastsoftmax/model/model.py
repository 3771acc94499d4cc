"""A trained model, and what it predicts."""

from __future__ import annotations

import functools
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.data.batches import joined
from fastsoftmax.data.dataset import dataset_of
from fastsoftmax.data.frames import column_labels, column_names, feature_order, is_frame, naming_columns
from fastsoftmax.data.labels import as_offsets, encode_targets
from fastsoftmax.data.lazy import computed
from fastsoftmax.data.matrices import has_sparse_rows, open_rows
from fastsoftmax.data.sources import Source
from fastsoftmax.kernels import log_softmax, softmax
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.predict import LOG_PROBABILITIES, PROBABILITIES, SCORES
from fastsoftmax.kernels.drivers.routes import packed_for, predict_rows, refuse_nan_model
from fastsoftmax.kernels.operands.rows import NonFiniteError
from fastsoftmax.model import conversion, model_file
from fastsoftmax.model.inference.fitting import summarise
from fastsoftmax.model.inference.summary import Summary
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.storage import PathLike
from fastsoftmax.tables.encoding import stored
from fastsoftmax.tables.encoding.encoder import Encoder
from fastsoftmax.tables.encoding.frames import encode_frame, labels_as_text

NO_OFFSET = "so it needs one for these rows too. Pass offset=0 for none."


def with_offset(scores: Any, offset: ArrayLike, classes: Array, form: int | None) -> Array:
    """From (rows, classes) scores: one of the forms of `drivers.predict`, or for None labels."""
    scores = np.asarray(computed("X", scores))
    offsets = as_offsets(offset, len(scores), np.asarray(classes))
    shifted = scores if offsets is None else scores + offsets
    if form is None:
        return np.asarray(classes)[shifted.argmax(axis=1)]
    if form != SCORES:
        shifted = (softmax if form == PROBABILITIES else log_softmax)(shifted, out=shifted)
    return shifted.astype(scores.dtype, copy=False)


class Record(NamedTuple):
    """One epoch or iteration of a fit: an entry of `Model.history`, and what a callback gets.

    Losses and errors are weighted means.

    Attributes
    ----------
    step : int
        Counted from 1.
    seconds : float
        Since the fit began, without compiling.
    objective : float
        The loss plus the penalty.
    loss : float
        The cross-entropy of the training rows.
    error : float
        The share of them whose likeliest class is wrong.
    validation_loss, validation_error : float or None
        The same for the validation rows, if there are any.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> record = fs.train(X, y, solver=fs.SGD(epochs=3)).history[-1]
    >>> record.step, record.validation_loss
    (3, None)
    """

    step: int
    seconds: float
    objective: float
    loss: float
    error: float
    validation_loss: float | None = None
    validation_error: float | None = None


class Evaluation(NamedTuple):
    """What `Model.evaluate` returns. Both figures are weighted means.

    Attributes
    ----------
    loss : float
        The cross-entropy.
    error : float
        The share of rows whose likeliest class is wrong.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> loss, error = fs.train(X, y).evaluate(X, y)
    >>> error
    0.0
    """

    loss: float
    error: float


@dataclass(eq=False, repr=False)
class Model:
    """A softmax regression, as `train` and `load` return it. One can also be made from weights.

    Parameters
    ----------
    weights : ndarray of shape (features, classes)
        A row's scores are x @ weights + bias.
    bias : ndarray of shape (classes,)
        Added to the scores.
    classes : ndarray of shape (classes,)
        Each column's label.
    feature_names : tuple of str, optional
        A data frame's columns are matched to these, in any order.
    converged : bool, default False
        Whether the fit is known to have reached the optimum.
    gap : float, optional
        A proved upper bound on (f - f*) / f*, where f is the objective and f* its minimum.
    history : list of Record
        One for each epoch or iteration.
    settings : dict
        The fit's options and solver, in the types that JSON has.
    spreads : ndarray of shape (features,), optional
        The features' standard deviations, which the command line records.
    encoder : optional
        How a raw table's columns become features, for a model that was trained on one.

    Examples
    --------
    >>> model = fs.Model(np.array([[-1.0, 1.0]]), np.zeros(2), np.array(["no", "yes"]))
    >>> model.predict([[-2.0], [2.0]]).tolist()
    ['no', 'yes']
    """

    weights: Array
    bias: Array
    classes: Array
    _: KW_ONLY
    feature_names: tuple[str, ...] | None = None
    converged: bool = False
    gap: float | None = None  # a proved upper bound on (f - f*) / f*
    history: list[Record] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    spreads: Array | None = None
    encoder: Encoder | None = None

    def __repr__(self) -> str:
        features, classes = np.shape(self.weights)
        return f"<Model: {features} features, {classes} classes, converged={self.converged}>"

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the encoder as a model file does, so that it names no private class."""
        return vars(self) | {"encoder": None if self.encoder is None else stored.dumps(self.encoder)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state.get("encoder"), bytes):
            self.encoder = stored.loads(state["encoder"])

    @property
    def _encoder(self) -> Encoder | None:
        """One that only names the columns gives way if the user has renamed or pruned the features."""
        encoder = self.encoder
        if (
            encoder
            and encoder.is_plain
            and (encoder.names, encoder.width) != (self.feature_names, len(self.weights))
        ):
            return None
        return encoder

    @property
    def _spreads(self) -> Array | None:
        return self.spreads if self.spreads is not None and len(self.spreads) == len(self.weights) else None

    def _bare(self) -> Model:
        """The same model, for rows that are already encoded."""
        return replace(self, encoder=None)

    def _encoded(self, X: Any) -> Any:
        """The features of a raw table, if the model was trained on one."""
        if self.encoder is None or (encoder := self._encoder) is None:
            return X
        if is_frame(X):
            return encode_frame(encoder, X)
        encoder.refuse_for("so X must be a data frame with the raw columns.")
        return X

    def _labels(self, y: Any) -> Any:
        return y if self.encoder is None else labels_as_text(y, np.asarray(self.classes))

    def _check_columns(self, X: Any) -> Any:
        """X as `open_rows` gives it, with a data frame's columns in the order of the model's features."""
        labels, X = column_labels(X), open_rows(X)
        if X.shape[1] != len(self.weights):
            raise ValueError(f"X has {X.shape[1]} features, but the model has {len(self.weights)}.")
        order = None if labels is None else feature_order("X", labels, self.feature_names)
        return X if order is None else checks.features(X[:, order])

    def _column_names(self, X: Any) -> tuple[str, ...] | None:
        """For messages about a data frame, once `_check_columns` has ordered it."""
        return (self.feature_names or column_names(X)) if is_frame(X) else None

    def _checked(self, X: Any) -> tuple[Array, Array, np.dtype[Any]]:
        """Weights and bias, which users may have replaced, and the precision to use on X."""
        weights, bias = checks.numbers("weights", self.weights), np.asarray(self.bias)
        classes = max(len(self.classes), 1)
        if weights.shape != (X.shape[1], classes) or bias.shape != (classes,):
            checks.shaped("weights", weights, (X.shape[1], classes), "(features, classes)")
            checks.shaped("bias", bias, (classes,), "one entry for each class")
        return weights, bias, checks.common_dtype(X.dtype, weights.dtype)

    def _predict_rows(self, form: int | None, X: Any, first_row: int) -> Array:
        result = predict_rows(X, *self._checked(X), form, first_row)
        # In NumPy 2.0, indexing a StringDType array by int32 corrupts its long strings.
        return np.asarray(self.classes).take(result) if form is None else result

    def _predict(self, X: Any, form: int | None, offset: ArrayLike | None = None) -> Any:
        if offset is not None:
            return with_offset(self._predict_plain(X, SCORES), offset, self.classes, form)
        self._refuse_offset(NO_OFFSET)
        return self._predict_plain(X, form)

    def _refuse_offset(self, consequence: str) -> None:
        if self.settings.get("offset"):
            raise ValueError(f"The model was fitted with an offset, {consequence}")

    def _predict_plain(self, X: Any, form: int | None) -> Any:
        X = self._check_columns(given := self._encoded(X))
        if type(X) is np.ndarray or not isinstance(X, Source):  # asking an abstract class is slow
            try:
                return self._predict_rows(form, X, 0)
            except NonFiniteError as error:  # `naming_columns` would take a tenth of one row's time
                raise error.naming(self._column_names(given)) from None
        weights, bias, dtype = self._checked(X)
        refuse_nan_model(weights, bias)
        frozen = Model(weights.copy(), bias.copy(), np.array(self.classes))  # the result may be lazy
        empty = frozen.classes[:0] if form is None else np.empty((0, len(bias)), dtype)
        return X.collect(functools.partial(frozen._predict_rows, form), empty)

    def decision_function(self, X: Any, *, offset: ArrayLike | None = None) -> Array:
        """The scores X @ weights + bias.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            Or anything else that `train` takes.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. It is needed if the fit had one.

        Returns
        -------
        ndarray of shape (rows, classes)
            With columns in the order of `classes`.

        Examples
        --------
        >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
        >>> model.decision_function([[1.0]]).round(4)
        array([[0.    , 1.0986]])
        """
        return self._predict(X, SCORES, offset)

    def predict_proba(self, X: Any, *, offset: ArrayLike | None = None) -> Array:
        """Each class's probability.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            Or anything else that `train` takes.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. It is needed if the fit had one.

        Returns
        -------
        ndarray of shape (rows, classes)
            With columns in the order of `classes`.

        Examples
        --------
        >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
        >>> model.predict_proba([[1.0]])
        array([[0.25, 0.75]])
        """
        return self._predict(X, PROBABILITIES, offset)

    def predict_log_proba(self, X: Any, *, offset: ArrayLike | None = None) -> Array:
        """The logarithms of the probabilities, accurate where those would round to 0 or 1.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            Or anything else that `train` takes.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. It is needed if the fit had one.

        Returns
        -------
        ndarray of shape (rows, classes)
            With columns in the order of `classes`.

        Examples
        --------
        >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
        >>> model.predict_log_proba([[1.0]]).round(4)
        array([[-1.3863, -0.2877]])
        """
        return self._predict(X, LOG_PROBABILITIES, offset)

    def predict(self, X: Any, *, offset: ArrayLike | None = None) -> Array:
        """Each row's likeliest label.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            Or anything else that `train` takes.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. It is needed if the fit had one.

        Returns
        -------
        ndarray of shape (rows,)
            Entries of `classes`.

        Examples
        --------
        >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
        >>> model.predict([[1.0], [-1.0]]).tolist()
        ['yes', 'no']
        """
        return self._predict(X, None, offset)

    def evaluate(
        self, X: Any, y: ArrayLike, *, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> Evaluation:
        """Measure the model on labelled rows.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            Or anything else that `train` takes.
        y : array_like of shape (rows,) or (rows, classes)
            Labels, or target probabilities.
        sample_weight : array_like of shape (rows,), optional
            A factor on each row's loss. A row of weight 0 is as if deleted.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. It is needed if the fit had one.

        Returns
        -------
        Evaluation
            The mean cross-entropy, and the share of rows whose likeliest class is wrong.

        Examples
        --------
        >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
        >>> model.evaluate([[1.0], [2.0]], ["yes", "no"]).error
        0.5
        """
        if offset is None:
            self._refuse_offset(NO_OFFSET)
        X = self._encoded(X)
        names, X = self._column_names(X), self._check_columns(X)
        if not X.shape[0]:
            raise ValueError("X has no rows to evaluate on.")
        _, targets = encode_targets(self._labels(y), X.shape[0], self.classes, sample_weight).offset_by(
            offset
        )
        weights, bias, dtype = self._checked(X)
        refuse_nan_model(weights, bias)
        layout, parameters = packed_for(has_sparse_rows(X), weights, bias, dtype)
        with naming_columns(names):
            return Evaluation(*dataset_of(X, targets, layout).sums(parameters))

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
        """Standard errors, tests and marginal effects of a model that was fitted with no penalty.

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
        >>> fs.train(X, y, C=np.inf).summary(X, y).odds_ratios[0].round(3)
        array([9.])
        """
        return self._summary(self._encoded(X), y, reference, sample_weight, offset, robust, level)

    def _summary(
        self,
        X: Any,
        y: ArrayLike,
        reference: Any,
        sample_weight: ArrayLike | None,
        offset: ArrayLike | None,
        robust: bool,
        level: float,
    ) -> Summary:
        """For rows that are already encoded."""
        if offset is None:
            self._refuse_offset("so its summary needs that too.")
        categories = self.encoder.category_features if self.encoder else []
        names, X = self.feature_names or column_names(X), self._check_columns(X)
        encoded = encode_targets(self._labels(y), X.shape[0], self.classes, sample_weight).offset_by(offset)
        weights, bias, _ = self._checked(X)
        with naming_columns(names):
            return summarise(
                X, encoded, weights, bias, self.settings, names, categories, reference, robust, level
            )

    def to_sklearn(self) -> Any:
        """Convert to scikit-learn's own estimator, with the same predictions.

        Returns
        -------
        sklearn.linear_model.LogisticRegression
            Its classes are sorted.

        Examples
        --------
        >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
        >>> model.to_sklearn().predict_proba([[1.0]])
        array([[0.25, 0.75]])
        """
        if self.encoder is not None:
            self.encoder.refuse_for("which a LogisticRegression cannot do.")
        self._refuse_offset("which a LogisticRegression cannot add.")
        labels = joined(np.asarray(self.classes))
        order = np.argsort(labels)
        weights = checks.floats("weights", self.weights)[:, order]
        bias = checks.floats("bias", self.bias)[order]
        settings, classes = self.settings, labels[order]
        C, l1_ratio = conversion.sklearn_penalty(
            settings.get("C", 1.0), settings.get("l1_ratio", 0.0), len(classes)
        )
        return conversion.fitted_sklearn(
            *conversion.lines_of(weights, bias),
            classes,
            self.feature_names,
            len(self.history),
            C=C,
            l1_ratio=l1_ratio,
            fit_intercept=settings.get("fit_bias", True),
        )

    def save(self, path: PathLike) -> None:
        """Write the model to one .npz file, for `load`.

        Parameters
        ----------
        path : str or path
            If the write fails, a file that was there stays whole.

        Examples
        --------
        >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
        >>> model.save("model.npz")
        >>> fs.load("model.npz")
        <Model: 1 features, 2 classes, converged=False>
        """
        contents = model_file.Contents(*(getattr(self, name) for name in model_file.Contents._fields))
        model_file.write(path, contents._replace(encoder=self._encoder, spreads=self._spreads))


def load(path: PathLike) -> Model:
    """Read a model file.

    Parameters
    ----------
    path : str or path
        What `Model.save` or the command line wrote, in this release or an earlier one.

    Returns
    -------
    Model
        With its history, settings and encoding.

    Raises
    ------
    ValueError
        If the file is truncated, is no model, or is from a newer release.

    Examples
    --------
    >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
    >>> model.save("model.npz")
    >>> fs.load("model.npz")
    <Model: 1 features, 2 classes, converged=False>
    """
    model = Model(**model_file.read(path)._asdict())
    model.history = [Record(*row) for row in model.history]
    return model
