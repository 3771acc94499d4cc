"""The counterpart of LogisticRegressionCV."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted

from fastsoftmax.data.batches import joined
from fastsoftmax.data.frames import naming_columns
from fastsoftmax.data.labels import ClassWeight, Encoded
from fastsoftmax.data.lazy import computed
from fastsoftmax.data.sources import Source
from fastsoftmax.estimator import arguments
from fastsoftmax.estimator.inputs import opened_for_labels, validated, weights_for
from fastsoftmax.estimator.linear import LinearClassifier, coefficients, model_of
from fastsoftmax.estimator.release import RELEASE
from fastsoftmax.estimator.scoring import Shifted, held_out_scorer, is_metric, scorer_for, takes_weights
from fastsoftmax.kernels.api import checks
from fastsoftmax.model.conversion import softmax_penalty
from fastsoftmax.model.model import Model
from fastsoftmax.solvers.base import Solver
from fastsoftmax.support.arrays import Array
from fastsoftmax.training.selection import Fold, Path, cross_validate, grid
from fastsoftmax.training.trainer import Trainer

Metadata = dict[str, Any]
_OWN_COUNT = 20


def _average(models: Array, seen: Array, has_intercept: bool) -> Array:
    """The mean of the folds' (lines, columns), where `seen` has the classes that each fold trained on.

    A fold gives a class that it lacks an intercept that stands for minus infinity, which must not count.
    """
    if models.shape[1] == 1:
        seen = seen[:, :1] & seen[:, 1:]
    elif has_intercept:
        models = models.copy()
        models[..., -1] -= models[..., -1].mean(axis=1, where=seen, keepdims=True)
    return models.mean(axis=0, where=(seen | ~seen.any(axis=0))[..., None])


def _own_range(X: Any, y: Encoded, l1_ratio: float, options: dict[str, Any]) -> list[float]:
    unit, ratio = softmax_penalty(1.0, l1_ratio, len(y.classes))
    return [C / unit for C in Trainer(X, y, l1_ratio=ratio, **options).range_of_C(_OWN_COUNT)]


def _within_one_standard_error(scores: Array, best: int, Cs: Array) -> int:
    """The place of the least C whose mean is that close to the best's. `scores` is (folds, Cs)."""
    if len(scores) < 2:
        raise ValueError("rule='one_se' needs at least two folds with a score.")
    means, error = scores.mean(axis=0), scores[:, best].std(ddof=1) / np.sqrt(len(scores))
    close = np.union1d(np.flatnonzero(means >= means[best] - error), [best])
    return int(close[Cs[close].argmin()])


class SoftmaxRegressionCV(LinearClassifier):
    """`SoftmaxRegression` with C and l1_ratio chosen by cross-validation, along warm-started paths.

    Parameters
    ----------
    Cs : int, iterable of float or None, default 10
        The values of C, or how many to take from 1e-4 to 1e4; None for 20 over `train_path`'s range.
    alphas : int or iterable of float, default 10
        The values of 1 / C, or how many to take from 1e4 to 1e-4. Set either this or Cs.
    l1_ratios : iterable of float, optional
        The values of l1_ratio; by default only 0.
    cv : int, splitter or iterable, optional
        A number of stratified folds, by default 5; a splitter; or pairs of row indices.
    scoring : str, scorer or None, optional
        None is accuracy. By default the search goes by the log loss, and `score` gives accuracy. Sample and
        class weights count in the search's scores.
    refit : bool, default True
        Fit all the rows at the best mean score. If false, average each fold's best model.
    rule : {"best", "one_se"}, default "best"
        "one_se" takes the least C whose mean score is within one standard error of the best.
    use_legacy_attributes : bool, default False
        Give the attributes below the layout that scikit-learn has up to 1.9.
    penalty : {"l2", "l1", "elasticnet"}, optional
        By default l1_ratios decides.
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
    coef_, intercept_, classes_, solver_
        As for `SoftmaxRegression`.
    C_, alpha_, l1_ratio_ : float
        The chosen values.
    Cs_, alphas_, l1_ratios_ : ndarray
        The values tried.
    gap_ : float or None
        That of the refit. None with refit=False.
    scores_, n_iter_ : ndarray of shape (folds, l1_ratios, Cs)
        Each fit's held-out score and iterations.
    coefs_paths_ : ndarray of shape (folds, l1_ratios, Cs, len(coef_), features + 1)
        Each fit's coefficients. The last column is the intercept, and is absent without one.

    Examples
    --------
    >>> X, y = np.arange(20.0)[:, None], np.arange(20) >= 10
    >>> fs.SoftmaxRegressionCV(Cs=[1e-4, 1.0]).fit(X, y).C_
    1.0
    """

    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}  # it is the scorer's to request

    def __init__(
        self,
        *,
        Cs: int | Iterable[float] | None = 10,
        alphas: int | Iterable[float] = 10,
        l1_ratios: Iterable[float] | None = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "auto",
        scoring: Any = "auto",
        solver: str | Solver = "exact",
        tol: float | None = None,
        max_iter: int | None = None,
        class_weight: ClassWeight = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        multi_class: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        use_legacy_attributes: bool | str = False,
        penalty_factor: ArrayLike | None = None,
        grouped: bool = False,
        rule: str = "best",
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.multi_class = multi_class
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.penalty_factor = penalty_factor
        self.grouped = grouped
        self.rule = rule

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        **metadata: Any,
    ) -> Self:
        """Search, and then fit all the rows at the chosen values.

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
        **metadata
            With metadata routing enabled, it goes to the splitter and the scorer.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> X, y = np.arange(20.0)[:, None], np.arange(20) >= 10
        >>> fs.SoftmaxRegressionCV(Cs=3, cv=4).fit(X, y).scores_.shape
        (4, 1, 3)
        """
        with arguments.checking():
            options, ratios = arguments.train_options(self, sample_weight), self._ratios()
            alphas = arguments.alpha_grid(self.alphas) if self._goes_by_alphas else None
            Cs = self._given_Cs(alphas)
            checks.one_of("rule", self.rule, ("best", "one_se"))
            legacy = self._is_legacy()
            arguments.flag(self, "refit")
            self._check_scoring()
        with self._whole_or_not_at_all():
            X, y, encoded = self._training_data(X, y, sample_weight)
            for_splitter, for_scorer = self._route("fit", weights_for(sample_weight, len(y)), metadata)
            classes, targets = encoded = encoded.offset_by(offset)
            if self.class_weight is not None and takes_weights(self._scoring):
                for_scorer = {**for_scorer, "sample_weight": targets.weights}
            options = arguments.for_classes(options, len(classes)) | {"column_names": self._column_names}
            Cs = Cs or _own_range(X, encoded, max(ratios), options)
            # A splitter cannot index a source, and needs only its shape.
            shaped = np.broadcast_to(0.0, X.shape) if isinstance(X, Source) else X
            splits = check_cv(self.cv, y, classifier=True).split(shaped, y, **for_splitter)
            rows = np.arange(len(y))
            folds = [Fold(rows[training], rows[held_out]) for training, held_out in splits]
            if not folds:
                raise ValueError("cv gave no folds. If it is a generator, it may have been used up.")
            self.classes_, self.Cs_, self.l1_ratios_ = classes, np.array(Cs), np.array(ratios)
            self.alphas_ = np.array(alphas) if alphas else 1 / self.Cs_
            self.solver_ = arguments.solver_name(options["solver"])
            with naming_columns(self._column_names):
                self._search(X, y, encoded, folds, for_scorer, options)
            counted = np.ones(len(y)) if targets.weights is None else targets.weights
            totals = [np.bincount(targets.labels[rows], counted[rows], len(classes)) for rows, _ in folds]
            self._choose(X, encoded, np.array(totals) > 0, options)
            if legacy:
                self._use_legacy_layout()
        return self

    @property
    def _goes_by_alphas(self) -> bool:
        return arguments.goes_by_alphas(self.Cs, self.alphas)

    def _given_Cs(self, alphas: list[float] | None) -> list[float] | None:
        if alphas is not None:
            return [arguments.reciprocal(alpha) for alpha in alphas]
        return None if self.Cs is None else grid(self.Cs)

    def _is_legacy(self) -> bool:
        if arguments.is_unset(self.use_legacy_attributes):
            return RELEASE < (1, 10)
        return arguments.flag(self, "use_legacy_attributes")

    def _check_scoring(self) -> None:
        if not (
            callable(scoring := self._scoring) or (isinstance(scoring, str) and scoring in get_scorer_names())
        ):
            raise ValueError(
                f"scoring must be a scorer, or one of sklearn.metrics.get_scorer_names(), but is {scoring!r}."
            )

    def _penalty(self) -> tuple[float, float]:
        return float(np.ravel(self.C_)[0]), float(np.ravel(self.l1_ratio_)[0])

    def _ratio_is_one(self) -> bool:
        return bool(np.allclose(getattr(self, "l1_ratio_", 0), 1))

    @property
    def _has_ratios(self) -> bool:
        return not (self.l1_ratios is None or arguments.is_unset(self.l1_ratios))

    def _ratios(self) -> list[float]:
        penalty = self._given_penalty
        if penalty in (None, "none"):
            raise ValueError(f"penalty={penalty!r} leaves no C to choose. Use SoftmaxRegression.")
        if not self._has_ratios:
            return arguments.l1_ratios(penalty, None)
        if not (isinstance(self.l1_ratios, Iterable) and (ratios := list(self.l1_ratios))):
            raise ValueError(f"l1_ratios must be a list of numbers from 0 to 1, but is {self.l1_ratios!r}.")
        return arguments.l1_ratios(penalty, ratios)

    def _search(
        self,
        X: Any,
        y: Array,
        encoded: Encoded,
        folds: list[Fold],
        metadata: Metadata,
        options: dict[str, Any],
    ) -> None:
        paths, shape = [], (len(folds), len(self.l1_ratios_), len(self.Cs_))
        for ratio in self.l1_ratios_:
            penalties = [softmax_penalty(C, ratio, len(self.classes_)) for C in self.Cs_]
            paths.append(Path([C for C, _ in penalties], penalties[0][1]))
        self.n_iter_: Array = np.empty(shape, np.int32)
        self.coefs_paths_: Any = None

        scorer = functools.partial(
            held_out_scorer, self._scoring, X, y, self.classes_, encoded.targets.offsets, metadata
        )

        def keep(index: tuple[int, int, int], model: Model) -> None:
            coef, intercept = coefficients(model)
            lines = np.column_stack([coef, intercept]) if self.fit_intercept else coef
            if self.coefs_paths_ is None:
                self.coefs_paths_ = np.empty(shape + lines.shape, lines.dtype)
            self.coefs_paths_[index], self.n_iter_[index] = lines, len(model.history)

        self.scores_: Any = cross_validate(X, encoded, folds, paths, scorer, keep, **options)

    def _choose(self, X: Any, y: Encoded, seen: Array, options: dict[str, Any]) -> None:
        scored = np.flatnonzero(~np.isnan(self.scores_).all(axis=(1, 2)))
        if not len(scored):
            raise ValueError(f"scoring={self.scoring!r} is NaN on every fold, so no C can be chosen.")
        # Of equal scores the first C wins, and then the first l1_ratio.
        scores = np.nan_to_num(self.scores_[scored], nan=-np.inf).swapaxes(1, 2).reshape(len(scored), -1)
        shared = self.refit or self.rule == "one_se"
        best = np.full(len(scored), scores.sum(axis=0).argmax()) if shared else scores.argmax(axis=1)
        places, ratios = np.divmod(best, len(self.l1_ratios_))
        if self.rule == "one_se":
            places[:] = _within_one_standard_error(
                scores[:, ratios[0] :: len(self.l1_ratios_)], places[0], self.Cs_
            )
        lines = _average(self.coefs_paths_[scored, ratios, places], seen[scored], self.fit_intercept)
        coef, intercept = lines[:, : X.shape[1]], lines[:, -1] if self.fit_intercept else 0 * lines[:, -1]
        chosen = np.s_[:1] if shared else np.s_[:]
        self.C_: Any = float(self.Cs_[places[chosen]].mean())
        self.alpha_: Any = float(self.alphas_[places[chosen]].mean())
        # Of the folds' own choices, scikit-learn takes the mean in the terms that the grid was given in.
        if not shared and self._goes_by_alphas:
            self.C_ = arguments.reciprocal(self.alpha_)
        elif not shared:
            self.alpha_ = arguments.reciprocal(self.C_)
        self.l1_ratio_: Any = float(self.l1_ratios_[ratios[chosen]].mean())
        C, l1_ratio = softmax_penalty(self.C_, self.l1_ratio_, len(self.classes_))
        if self.refit:
            # A solver that stops short of the optimum must start from zero, as it did in the folds.
            start = model_of(coef, intercept, self.classes_) if options["solver"]._finds_optimum else None
            self._adopt(Trainer(X, y, l1_ratio=l1_ratio, start=start, **options).fit(C))
        else:
            settings = {"C": C, "l1_ratio": l1_ratio, "fit_bias": options["fit_bias"]}
            settings |= {} if y.targets.offsets is None else {"offset": True}
            self.coef_, self.intercept_, self._notes = coef, intercept, {"settings": settings}

    def _use_legacy_layout(self) -> None:
        labels = self.classes_[-len(self.coef_) :]

        def by_C(values: Array) -> Array:
            return values.swapaxes(1, 2) if self._has_ratios or RELEASE >= (1, 10) else values[:, 0]

        self.C_, self.l1_ratio_ = np.full(len(labels), self.C_), np.full(len(labels), self.l1_ratio_)
        self.alpha_ = np.full(len(labels), self.alpha_)
        self.scores_, self.n_iter_ = dict.fromkeys(labels, by_C(self.scores_)), by_C(self.n_iter_)[None]
        self.coefs_paths_ = {label: by_C(self.coefs_paths_[..., k, :]) for k, label in enumerate(labels)}

    @property
    def _scoring(self) -> Any:
        """The search's. Accuracy is no default for it: with a rare class, it is the same at most Cs."""
        if self.scoring is None:
            return "accuracy"
        return "neg_log_loss" if arguments.is_unset(self.scoring) else self.scoring

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        **metadata: Any,
    ) -> float:
        """The score that `scoring` names; by default accuracy.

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
        **metadata
            With metadata routing enabled, it goes to the scorer.

        Returns
        -------
        float
            Higher is better.

        Examples
        --------
        >>> X, y = np.arange(20.0)[:, None], np.arange(20) >= 10
        >>> fs.SoftmaxRegressionCV(Cs=3).fit(X, y).score(X, y)
        1.0
        """
        check_is_fitted(self)
        scorer = scorer_for("accuracy" if arguments.is_unset(self.scoring) else self._scoring, self.classes_)
        estimator = (
            self if offset is None else Shifted.like(self.coef_, self.intercept_, self.classes_, offset)
        )
        if is_metric(scorer):
            X = opened_for_labels(X)
        if offset is not None:
            X = validated(self, X, reset=False)[0]
        for_scorer = self._route("score", computed("sample_weight", sample_weight), metadata)[1]
        return scorer(estimator, X, joined(y), **for_scorer)

    def _route(
        self, method: str, sample_weight: ArrayLike | None, metadata: Metadata
    ) -> tuple[Metadata, Metadata]:
        """What goes to the splitter, and what to the scorer."""
        weighting = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weighting, **metadata)
            return routed.splitter.get("split", {}), routed.scorer.score
        if metadata:
            raise ValueError(
                f"{method} takes {', '.join(metadata)} only after "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        return {}, weighting

    def get_metadata_routing(self) -> Any:
        """`fit` routes to the splitter and the scorer, and `score` to the scorer."""
        scoring = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        return (
            MetadataRouter(owner=type(self).__name__)
            .add_self_request(self)
            .add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
            .add(scorer=get_scorer(self._scoring), method_mapping=scoring)
        )


class LogisticRegressionCV(SoftmaxRegressionCV):
    """`SoftmaxRegressionCV` under scikit-learn's name, to replace its import.

    It has the same parameters. Its attributes have the layout of the installed release of scikit-learn.

    Examples
    --------
    >>> from fastsoftmax import LogisticRegressionCV
    >>> X, y = np.arange(20.0)[:, None], np.arange(20) >= 10
    >>> LogisticRegressionCV(Cs=3).fit(X, y).score(X, y)
    1.0
    """

    __init__ = functools.partialmethod(SoftmaxRegressionCV.__init__, use_legacy_attributes="warn")
