"""How well a model labels some rows: overall, and class by class."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.kernels import log_softmax
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.predict import LOG_PROBABILITIES, SCORES
from fastsoftmax.kernels.drivers.routes import predict_rows
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.model import plots
from fastsoftmax.model.ranking import rows_at_once
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.storage import PathLike
from fastsoftmax.support.wording import texts

TOP = 5


class _Means(NamedTuple):
    loss: float
    error: float


class Evaluation(_Means):
    """What `Model.evaluate` returns. It unpacks as (loss, error). Every figure but `rows` is weighted.

    Attributes
    ----------
    loss : float
        The mean cross-entropy.
    error, accuracy : float
        The shares of rows whose likeliest class is wrong, and right.
    majority_accuracy : float
        That of always guessing these rows' commonest class. A model that does no better is useless.
    auc : float or None
        For two classes, the area under the ROC curve.
    top_5_accuracy : float or None
        For more than five classes, the share of rows whose class is among the five likeliest.
    rows : int
        Those of weight above 0.
    classes, precision, recall, f1, support : ndarray of shape (classes,)
        Each class's label and figures. One that would divide by zero is NaN.
    macro_f1, weighted_f1 : float
        The plain mean of `f1`, and the mean weighted by `support`.
    confusion_matrix : ndarray of shape (classes, classes)
        By true class, then predicted class.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> result = fs.train(X, y).evaluate(X, ["low", "high", "high", "high"])
    >>> result.accuracy, result.majority_accuracy, result.auc
    (0.75, 0.75, 1.0)
    >>> result.confusion_matrix
    array([[2., 1.],
           [0., 1.]])
    """

    rows: int
    classes: Array
    auc: float | None
    top_5_accuracy: float | None
    _confusions: Any  # sparse, for there may be very many classes

    @property
    def accuracy(self) -> float:
        return 1 - self.error

    @property
    def confusion_matrix(self) -> Array:
        return self._confusions.toarray()

    @property
    def support(self) -> Array:
        return self._confusions.sum(axis=1)

    @property
    def majority_accuracy(self) -> float:
        return float(self.support.max() / self.support.sum())

    def _right_over(self, totals: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return self._confusions.diagonal() / totals

    @property
    def precision(self) -> Array:
        return self._right_over(self._confusions.sum(axis=0))

    @property
    def recall(self) -> Array:
        return self._right_over(self.support)

    @property
    def f1(self) -> Array:
        return self._right_over((self.support + self._confusions.sum(axis=0)) / 2)

    @property
    def macro_f1(self) -> float:
        return float(np.nanmean(self.f1))

    @property
    def weighted_f1(self) -> float:
        return float(np.nansum(self.f1 * self.support) / self.support.sum())

    def plot(self, path: PathLike | None = None) -> Any:
        """Draw the confusion matrix, of at most the 40 most confused classes. It needs the `plot` extra.

        Parameters
        ----------
        path : str or path, optional
            A .png, .svg or .pdf file to save it in.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> figure = fs.train(X, y).evaluate(X, y).plot("confusions.svg")
        """
        return plots.confusion_matrix(path, self._confusions, texts(self.classes))


class Tally:
    """Weighted sums over batches of rows. Of two classes it also keeps each row's log odds, for the AUC."""

    def __init__(self, classes: int) -> None:
        from scipy.sparse import csr_array

        self.rows, self._loss, self._outside_top = 0, 0.0, 0.0
        self._confusions = csr_array((classes, classes))
        self._odds: list[tuple[Array, Array]] = []  # with weights that are negative for the first class

    def add(self, log_probabilities: Array, truth: Array, weights: Array, soft: Array | None = None) -> None:
        """With `soft` targets, `truth` has their likeliest classes."""
        scores, classes = log_probabilities, log_probabilities.shape[1]
        own, predicted = scores[np.arange(len(truth)), truth], scores.argmax(axis=1)
        terms = own if soft is None else (np.where(soft > 0, scores, 0) * soft).sum(axis=1, dtype=np.float64)
        self.rows += len(truth)
        self._loss -= float((weights * terms).sum())
        self._confusions += type(self._confusions)((weights, (truth, predicted)), shape=(classes, classes))
        if classes == 2:
            self._odds.append((scores[:, 1] - scores[:, 0], np.where(truth, weights, -weights)))
        elif classes > TOP:  # a tie goes to the first class, as in predict
            wrong = np.flatnonzero(predicted != truth)
            others, bar, earlier = scores[wrong], own[wrong, None], np.arange(classes) < truth[wrong, None]
            ahead = np.count_nonzero((others > bar) | ((others == bar) & earlier), axis=1)
            self._outside_top += float(weights[wrong[ahead >= TOP]].sum())

    def merge(self, other: Tally) -> Tally:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
        return self

    def _auc(self) -> float | None:
        """The chance that a row of the second class outranks one of the first. Ties count half."""
        odds, signed = map(np.concatenate, zip(*self._odds, strict=True))
        ranks = np.unique(odds, return_inverse=True)[1]
        first, second = (np.bincount(ranks, np.maximum(side * signed, 0)) for side in (-1, 1))
        if not (first.any() and second.any()):
            return None
        return float((second / second.sum() * (np.cumsum(first) - first / 2)).sum() / first.sum())

    def evaluation(self, classes: Array) -> Evaluation:
        pairs = self._confusions.tocoo()
        if not (total := float(pairs.data.sum())):
            raise ValueError("There are no rows of weight above 0 to evaluate on.")
        result = Evaluation(self._loss / total, float(pairs.data[pairs.row != pairs.col].sum()) / total)
        result.rows, result.classes, result._confusions = self.rows, np.array(classes), self._confusions
        result.auc = self._auc() if len(classes) == 2 else None
        result.top_5_accuracy = 1 - self._outside_top / total if len(classes) > TOP else None
        return result


def tally_block(block: Block, weights: Array, bias: Array, dtype: np.dtype[Any]) -> Tally:
    copied = block.row_size if block.layout.sparse or block.used is not None else 0  # a slice is a view
    tally, targets, step = Tally(len(bias)), block.targets, rows_at_once(len(bias), copied)
    for first in range(0, block.count, step):
        numbers = block.row_numbers(np.arange(first, min(first + step, block.count)))
        rows = slice(first, first + step) if block.used is None else numbers
        form = LOG_PROBABILITIES if targets.offsets is None else SCORES
        scores = predict_rows(block.X[rows], weights, bias, dtype, form, block.origin + numbers)
        if targets.offsets is not None:
            scores = log_softmax(scores + targets.offsets[rows])
        soft = None if targets.soft.data is None else computable(targets.soft.data[rows])
        tally.add(scores, targets.labels[rows], block.weights_of(numbers), soft)
    return tally
