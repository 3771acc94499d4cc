"""The counterpart of LogisticRegression."""

from dataclasses import replace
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
    """Multinomial logistic regression, with the arguments and attributes of LogisticRegression.

    Args:
        penalty: "l2", "l1", "elasticnet" or None. By default C and l1_ratio decide.
        C: The inverse strength of the penalty; `math.inf` for none.
        alpha: The strength of the penalty, 1 / C; 0 for none. Set either this or C.
        l1_ratio: 0 for an L2 penalty, 1 for L1, and between for the elastic net.
        tol: The relative gap (f - f*) / f* to stop at, not a gradient's size. By default 1e-6. One that is
            given is also about the relative accuracy that the coefficients are then brought to.
        fit_intercept: If false, the intercept stays zero.
        class_weight: A dict from label to weight, or "balanced".
        random_state: Seeds the shuffles of SGD and Adam. The exact solver's result does not depend on it.
        solver: "exact", which all of scikit-learn's names also mean, "sgd", "adam", or a solver object.
        max_iter: The most iterations, by default 1000; for SGD and Adam the epochs, by default 10.
        verbose: Always show a progress bar.
        warm_start: Start `fit` from the current coefficients.
        n_jobs: The most threads to use; by default all.
        penalty_factor: A factor on each feature's penalty; 0 leaves it unpenalised.
        grouped: Let the L1 part take each feature in or out for all classes at once.
        dual, intercept_scaling, multi_class: Accepted where they ask for this model, and otherwise refused.

    Attributes:
        coef_: (classes, features), or (1, features) for two classes.
        intercept_: (classes,), or (1,) for two classes.
        classes_: The sorted labels.
        n_iter_: (1,), the iterations or epochs of the last call.
        gap_: A proved upper bound on (f - f*) / f*, or None.
        solver_: The solver of the last call: "exact", "sgd" or "adam".
    """

    alpha = 1.0  # for an estimator that was pickled without it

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
        """Fit to X, (rows, features), dense, sparse, a data frame or a Dask array, and the labels y.

        `offset` is added to the scores: (rows, classes), or for two classes the second's log odds.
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
        """Take one epoch of mini-batch steps over these rows. The first call needs all the `classes`.

        The penalty is that of `fit` on all the rows given so far, so it does not depend on how they are cut
        into calls. Momentum carries over. An exact solver is replaced by Adam(0.01).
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
        stream, solver = replace(getattr(self, "_stream", Stream())), options["solver"]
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
        self.classes_, self.n_iter_, self._stream = classes, np.array([len(model.history)], np.int32), stream
        self.solver_ = arguments.solver_name(options["solver"])
        return self


class LogisticRegression(SoftmaxRegression):
    """SoftmaxRegression under scikit-learn's name, which parts of scikit-learn go by."""
