"""The counterpart of LogisticRegression."""

from __future__ import annotations

from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.data.batches import joined
from fastsoftmax.data.labels import ClassWeight, Encoded
from fastsoftmax.estimator import arguments
from fastsoftmax.estimator.linear import LinearClassifier, model_of
from fastsoftmax.estimator.partial_fit import NextEpoch, Stream
from fastsoftmax.model.conversion import softmax_penalty
from fastsoftmax.model.model import Model
from fastsoftmax.solvers.base import Solver
from fastsoftmax.solvers.minibatch import Adam
from fastsoftmax.support.arrays import Array
from fastsoftmax.training.trainer import Trainer

# For `partial_fit` when the solver is exact. Adam's steps stay bounded whatever the features' scale.
_STREAM_SOLVER = Adam(0.01)


class SoftmaxRegression(LinearClassifier):
    """Multinomial logistic regression, with the arguments and attributes of scikit-learn's estimator.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"} or None, optional
        By default C and l1_ratio decide.
    C : float, default 1
        The inverse strength of the penalty; `math.inf` for none.
    alpha : float, default 1
        The strength of the penalty, 1 / C; 0 for none. Set either this or C.
    l1_ratio : float, default 0
        0 for an L2 penalty, 1 for L1, and between for the elastic net.
    warm_start : bool, default False
        Start `fit` from the current coefficients.
    tol : float, optional
        The relative gap (f - f*) / f* to stop at, not a gradient's size; by default 1e-6. One that is given
        is also about the relative accuracy that the coefficients are then brought to.
    fit_intercept : bool, default True
        If false, the intercept stays zero.
    class_weight : dict or "balanced", optional
        From label to weight.
    random_state : int or RandomState, optional
        Seeds the shuffles of SGD and Adam. The exact solver's result does not depend on it.
    solver : {"exact", "sgd", "adam"} or a solver object, default "exact"
        All of scikit-learn's names mean "exact".
    max_iter : int, optional
        The most iterations, by default 1000; for SGD and Adam the epochs, by default 10.
    verbose : int, default 0
        If above 0, always show a progress bar.
    n_jobs : int, optional
        The most threads to use; by default all.
    penalty_factor : array_like of shape (features,), optional
        A factor on each feature's penalty; 0 leaves it unpenalised.
    grouped : bool, default False
        Let the L1 part take each feature in or out for all classes at once.
    dual, intercept_scaling, multi_class
        Accepted where they ask for this model, and otherwise refused.

    Attributes
    ----------
    coef_ : ndarray of shape (classes, features)
        For two classes it is (1, features).
    intercept_ : ndarray of shape (classes,)
        For two classes it is (1,).
    classes_ : ndarray of shape (classes,)
        The sorted labels.
    n_iter_ : ndarray of shape (1,)
        The iterations or epochs of the last call.
    gap_ : float or None
        A proved upper bound on (f - f*) / f*.
    solver_ : {"exact", "sgd", "adam"}
        The solver of the last call.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> fs.SoftmaxRegression(C=10).fit(X, y).predict([[0.5], [2.5]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float | None = None,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: ClassWeight = None,
        random_state: int | np.random.RandomState | None = None,
        solver: str | Solver = "exact",
        max_iter: int | None = None,
        multi_class: str = "auto",
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        penalty_factor: ArrayLike | None = None,
        grouped: bool = False,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.multi_class = multi_class
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.penalty_factor = penalty_factor
        self.grouped = grouped

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array_like, sparse matrix, data frame or Dask array of shape (rows, features)
            It is never changed.
        y : array_like of shape (rows,)
            Labels of any type.
        sample_weight : array_like of shape (rows,), optional
            A factor on each row's loss. A row of weight 0 is as if deleted.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. For two classes it may be (rows,), the second's log odds.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
        >>> fs.SoftmaxRegression().fit(X, y).coef_.shape
        (1, 1)
        """
        options, penalty = self._arguments(sample_weight)
        with self._whole_or_not_at_all():
            X, _, encoded = self._training_data(X, y, sample_weight)
            start = self._start(X.shape[1], encoded.classes) if self.warm_start else None
            return self._learn(X, encoded.offset_by(offset), penalty, start, Stream(), options)

    def _start(self, features: int, classes: Array) -> Model | None:
        """The current coefficients, which may have been set by hand, alone."""
        if not hasattr(self, "coef_"):
            return None
        start = model_of(self.coef_, getattr(self, "intercept_", 0.0), getattr(self, "classes_", classes))
        if start.weights.shape != (features, len(classes)) or not np.array_equal(classes, start.classes):
            raise ValueError("warm_start=True needs the classes and the number of features that coef_ has.")
        return start

    def _penalty(self) -> tuple[float, float]:
        penalty = self._given_penalty
        (l1_ratio,) = arguments.l1_ratios(penalty, None if self.l1_ratio is None else [self.l1_ratio])
        return arguments.inverse_strength(penalty, self.C, self.alpha), l1_ratio

    def _ratio_is_one(self) -> bool:
        return isinstance(self.l1_ratio, Real) and bool(np.isclose(float(self.l1_ratio), 1))

    def _arguments(self, sample_weight: ArrayLike | None) -> tuple[dict[str, Any], tuple[float, float]]:
        """The trainer's options, and the penalty."""
        with arguments.checking():
            arguments.flag(self, "warm_start")
            return arguments.train_options(self, sample_weight), self._penalty()

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Take one epoch of mini-batch steps over these rows.

        The penalty is that of `fit` on all the rows given so far, so it does not depend on how they are cut
        into calls. Momentum carries over. An exact solver is replaced by Adam(0.01).

        Parameters
        ----------
        X : array_like, sparse matrix, data frame or Dask array of shape (rows, features)
            It is never changed.
        y : array_like of shape (rows,)
            Labels of any type.
        classes : array_like of shape (classes,), optional
            Every label that will ever come. The first call needs it.
        sample_weight : array_like of shape (rows,), optional
            A factor on each row's loss. A row of weight 0 is as if deleted.
        offset : array_like of shape (rows, classes), optional
            Added to the scores. For two classes it may be (rows,), the second's log odds.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> estimator = fs.SoftmaxRegression().partial_fit([[0.0]], ["low"], classes=["low", "high"])
        >>> estimator.partial_fit([[3.0]], ["high"]).classes_.tolist()
        ['high', 'low']
        """
        options, penalty = self._arguments(sample_weight)
        start = model_of(self.coef_, self.intercept_, self.classes_) if hasattr(self, "coef_") else None
        if isinstance(self.class_weight, str):
            raise ValueError(
                f"class_weight={self.class_weight!r} needs all the labels at once. For partial_fit pass a "
                "dict, such as one from sklearn.utils.class_weight.compute_class_weight."
            )
        if start is None and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        known = self.classes_ if classes is None else np.unique(joined(classes))
        if start is not None and not np.array_equal(known, self.classes_):
            raise ValueError(f"classes is {known}, but the earlier calls had {self.classes_}.")
        X, _, encoded = self._training_data(X, y, sample_weight, known, reset=start is None)
        # A call that fails leaves the stream as it was.
        stream, solver = Stream(**getattr(self, "_stream", {})), options["solver"]
        if solver._epochs is None:
            solver = arguments.seeded(_STREAM_SOLVER, self.random_state)
        options["solver"] = NextEpoch(solver, stream)
        return self._learn(X, encoded.offset_by(offset), penalty, start, stream, options)

    def _learn(
        self,
        X: Any,
        y: Encoded,
        penalty: tuple[float, float],
        start: Model | None,
        stream: Stream,
        options: dict[str, Any],
    ) -> Self:
        classes, weights = y.classes, y.targets.weights
        C, l1_ratio = softmax_penalty(*penalty, len(classes))
        options = arguments.for_classes(options, len(classes))
        weight = X.shape[0] if weights is None else float(weights.sum())
        stream.weight, stream.calls = stream.weight + weight, stream.calls + 1
        # These rows bear only their share of the penalty.
        C *= stream.weight / weight
        trainer = Trainer(X, y, l1_ratio=l1_ratio, start=start, column_names=self._column_names, **options)
        self._adopt(model := trainer.fit(C))
        self.classes_, self.n_iter_ = classes, np.array([len(model.history)], np.int32)
        self._stream = vars(stream)  # plain data, for pickles
        self.solver_ = arguments.solver_name(options["solver"])
        return self


class LogisticRegression(SoftmaxRegression):
    """`SoftmaxRegression` under scikit-learn's name, to replace its import.

    It has the same parameters and attributes. Some parts of scikit-learn recognise an estimator by this name.

    Examples
    --------
    >>> from fastsoftmax import LogisticRegression
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> LogisticRegression().fit(X, y).score(X, y)
    1.0
    """
