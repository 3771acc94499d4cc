"""A trained model, and what it predicts."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastsoftmax.data.batches import joined
from fastsoftmax.data.dataset import Dataset, dataset_of
from fastsoftmax.data.frames import column_labels, column_names, feature_order, is_frame, naming_columns
from fastsoftmax.data.labels import as_offsets, encode_targets
from fastsoftmax.data.lazy import computed
from fastsoftmax.data.matrices import has_sparse_rows, open_rows
from fastsoftmax.data.sources import Source
from fastsoftmax.kernels import log_softmax, softmax
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.blocks import Sums
from fastsoftmax.kernels.drivers.parameters import pack
from fastsoftmax.kernels.drivers.predict import LOG_PROBABILITIES, PROBABILITIES, SCORES
from fastsoftmax.kernels.drivers.routes import predict_rows, refuse_nan_model
from fastsoftmax.kernels.operands.layout import lay_out
from fastsoftmax.kernels.operands.rows import NonFiniteError
from fastsoftmax.model import conversion, model_file, onnx_graph, pipeline, plots
from fastsoftmax.model.evaluation import Evaluation, Tally, tally_block
from fastsoftmax.model.inference.fitting import summarise
from fastsoftmax.model.inference.summary import Summary
from fastsoftmax.model.ranking import top_classes, top_of_rows
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.storage import PathLike, replacing
from fastsoftmax.support.wording import texts
from fastsoftmax.tables import labels
from fastsoftmax.tables.encoding import stored
from fastsoftmax.tables.encoding.encoder import Encoder, Irregularities
from fastsoftmax.tables.encoding.frames import read_for, warn_of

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
    C : float or None
        That of the fit, which tells those of a path apart. Records that older releases stored have none.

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
    C: float | None = None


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
        The features' standard deviations, which a fit to a file or to an encoded table records.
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

    @property
    def _effects(self) -> tuple[Array, str]:
        """The weights to compare, and their name. Times its spread, a weight is the same in any unit."""
        if (spreads := self._spreads) is None:
            return self.weights, "weight per unit"
        return self.weights * spreads[:, None], "weight × spread"

    def _bare(self) -> Model:
        """The same model, for rows that are already encoded."""
        return replace(self, encoder=None)

    def _encoded(self, X: Any) -> Any:
        """The features of a raw table, if the model was trained on one."""
        if self.encoder is None or (encoder := self._encoder) is None:
            return X
        if (table := read_for(encoder, X)) is None:
            return X
        X = encoder.encode(table, seen := Irregularities())
        warn_of(seen, encoder)
        return X

    def _labels(self, y: Any) -> Any:
        return y if self.encoder is None else labels.as_classes(computed("y", y), np.asarray(self.classes))

    def _labelled(self, y: Any, sample_weight: Any, rows: int) -> tuple[Any, Any]:
        """Labels and weights. As in training on a table, rows without a label are left out."""
        if self.encoder is None:
            return y, sample_weight
        y = computed("y", y)
        return self._labels(y), labels.labelled_weights(y, sample_weight, rows)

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
        if type(X) is np.ndarray and self.encoder is None and X.shape[1:] == (len(self.weights),):
            # The rest would take a fifth of one row's time.
            return self._predict_rows(form, checks.features(X), 0)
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

    def predict_top(self, X: Any, k: int, *, offset: ArrayLike | None = None) -> tuple[Array, Array]:
        """Each row's k likeliest labels. It holds the scores of only a few rows at a time.

        Parameters
        ----------
        X : array_like, sparse matrix or data frame of shape (rows, features)
            Or anything else that `train` takes.
        k : int
            From 1 to the number of classes.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. It is needed if the fit had one.

        Returns
        -------
        labels, probabilities : ndarray of shape (rows, k)
            The likeliest first. A tie goes to the earlier class.

        Examples
        --------
        >>> model = fs.Model(np.log([[1.0, 6.0, 3.0]]), np.zeros(3), np.array(["ant", "bee", "cat"]))
        >>> model.predict_top([[1.0]], 2)
        (array([['bee', 'cat']], dtype='<U3'), array([[0.6, 0.3]]))
        """
        classes = np.asarray(self.classes)
        if (k := checks.whole_number("k", k, 1)) > len(classes):
            raise ValueError(f"k is {k}, but the model has only {len(classes)} classes.")
        if offset is not None:  # that is as large as the scores
            places, shares = top_classes(np.asarray(self._predict(X, LOG_PROBABILITIES, offset)), k)
            return classes.take(places), shares
        self._refuse_offset(NO_OFFSET)
        X = self._check_columns(given := self._encoded(X))
        with naming_columns(self._column_names(given)):
            places, shares = top_of_rows(X, *self._checked(X), k)
        return classes.take(places), shares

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
            The loss, the error and the accuracy, each class's figures, and the confusion matrix.

        Examples
        --------
        >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
        >>> model.evaluate([[1.0], [2.0]], ["yes", "no"]).error
        0.5
        """
        with self._rows_to_score(X, y, sample_weight, offset) as (data, weights, bias, dtype):
            return functools.reduce(Tally.merge, data.each(tally_block, weights, bias, dtype)).evaluation(
                self.classes
            )

    def _measure(self, X: Any, y: ArrayLike, sample_weight: Any, offset: Any) -> Sums:
        """The loss and the error alone, which one kernel gives."""
        with self._rows_to_score(X, y, sample_weight, offset) as (data, weights, bias, dtype):
            return data.sums(pack(data.layout, weights, bias, dtype))

    @contextlib.contextmanager
    def _rows_to_score(
        self, X: Any, y: ArrayLike, sample_weight: Any, offset: Any
    ) -> Iterator[tuple[Dataset, Array, Array, np.dtype[Any]]]:
        """The rows with their targets, and what `_checked` gives. Errors within name the columns."""
        if offset is None:
            self._refuse_offset(NO_OFFSET)
        X = self._encoded(X)
        names, X = self._column_names(X), self._check_columns(X)
        if not (rows := X.shape[0]):
            raise ValueError("X has no rows to evaluate on.")
        y, sample_weight = self._labelled(y, sample_weight, rows)
        _, targets = encode_targets(y, rows, self.classes, sample_weight).offset_by(offset)
        weights, bias, dtype = self._checked(X)
        refuse_nan_model(weights, bias)
        layout = lay_out(*weights.shape, has_sparse_rows(X), dtype.itemsize)
        with naming_columns(names):
            yield dataset_of(X, targets, layout), weights, bias, dtype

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
        y, sample_weight = self._labelled(y, sample_weight, X.shape[0])
        encoded = encode_targets(y, X.shape[0], self.classes, sample_weight).offset_by(offset)
        weights, bias, _ = self._checked(X)
        with naming_columns(names):
            return summarise(
                X, encoded, weights, bias, self.settings, names, categories, reference, robust, level
            )

    def plot_history(self, path: PathLike | None = None) -> Any:
        """Draw the loss and the error at each step of the fit. It needs the `plot` extra.

        Parameters
        ----------
        path : str or path, optional
            A .png, .svg or .pdf file to save it in.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fs.train([[0.0], [1.0]], ["low", "high"]).plot_history("curves.svg")
        """
        return plots.learning_curves(path, self.history, "epoch" if counts_epochs(self) else "iteration")

    def plot_weights(self, path: PathLike | None = None) -> Any:
        """Draw the largest weights, times `spreads` if those are known. It needs the `plot` extra.

        Parameters
        ----------
        path : str or path, optional
            A .png, .svg or .pdf file to save it in.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fs.train([[0.0], [1.0]], ["low", "high"]).plot_weights("weights.svg")
        """
        (effects, unit), names = self._effects, self.feature_names or range(len(self.weights))
        classes = class_names(self) or texts(self.classes)
        return plots.weights(path, effects, names, classes, noted(self, "image_shape"), unit)

    def to_sklearn(self) -> Any:
        """Convert to scikit-learn's own objects, with the same predictions.

        Returns
        -------
        sklearn.linear_model.LogisticRegression or sklearn.pipeline.Pipeline
            A Pipeline, which takes a data frame, if the model encodes categories, text or gaps.
            The classes are sorted.

        Examples
        --------
        >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
        >>> model.to_sklearn().predict_proba([[1.0]])
        array([[0.25, 0.75]])
        """
        self._refuse_offset("which a LogisticRegression cannot add.")
        weights, bias = checks.floats("weights", self.weights), checks.floats("bias", self.bias)
        fit = joined(np.asarray(self.classes)), self.settings, len(self.history)
        if self.encoder is None or self.encoder.is_plain:
            return conversion.as_sklearn(weights, bias, self.feature_names, *fit)
        transformer, features = pipeline.transformer_of(self.encoder)
        return pipeline.pipeline_of(transformer, conversion.as_sklearn(weights[features], bias, None, *fit))

    def to_onnx(self, path: PathLike, *, dtype: DTypeLike | None = None) -> None:
        """Write an ONNX graph with the outputs `label` and `probabilities`. It needs the `onnx` extra.

        Its input is the matrix `X`. A model that encodes a table has an input for each column instead, of
        that name and of shape (rows, 1): strings for a category or text, or else floats with NaN for a gap.

        Parameters
        ----------
        path : str or path
            If the write fails, a file that was there stays whole.
        dtype : float32 or float64, optional
            The graph's precision; by default the model's.

        Examples
        --------
        >>> model = fs.Model(np.array([[0.0, np.log(3)]]), np.zeros(2), np.array(["no", "yes"]))
        >>> model.to_onnx("model.onnx", dtype="float32")
        """
        self._refuse_offset("which the ONNX graph has no input for.")
        weights, bias = checks.floats("weights", self.weights), checks.floats("bias", self.bias)
        precision = np.dtype(checks.working_dtype(weights.dtype) if dtype is None else dtype)
        checks.one_of("dtype", precision.name, ("float32", "float64"))
        parts = np.asarray(self.classes), self.feature_names, self._encoder
        contents = onnx_graph.serialised(weights, bias, *parts, precision)
        with replacing(path) as file:
            file.write(contents)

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


def noted(model: Model | None, name: str) -> Any:
    """What training noted of a model's file or table, or None."""
    notes = None if model is None else model.settings.get("data")
    return notes.get(name) if isinstance(notes, dict) else None


def class_names(model: Model, names: list[str] | None = None) -> list[str] | None:
    """The names of classes that are numbered from 0: those noted in training, or else these."""
    names, classes = noted(model, "class_names") or names, model.classes
    if names and classes.dtype.kind in "iu" and 0 <= classes.min() <= classes.max() < len(names):
        return [str(names[number]) for number in classes.tolist()]
    return None


def counts_epochs(model: Model) -> bool:
    solver = model.settings.get("solver")
    return isinstance(solver, dict) and "epochs" in solver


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
