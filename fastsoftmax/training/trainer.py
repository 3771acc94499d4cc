"""The trainer: check the input, build the objective, run a solver, return a Model."""

import contextlib
import functools
import math
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.data import frames
from fastsoftmax.data.labels import ClassWeight, Encoded, class_totals, encode_targets
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.kernels.runtime.waiting import clock
from fastsoftmax.kernels.simd.dtypes import dtype_name
from fastsoftmax.model.conversion import sklearn_penalty
from fastsoftmax.model.model import Model, Record
from fastsoftmax.problem.objective import Figures, Objective, Penalty, objective_of
from fastsoftmax.solvers.base import (
    ConvergenceWarning,
    Iterate,
    Names,
    Outcome,
    Solver,
    State,
    Task,
)
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.support.arrays import Array, first_true
from fastsoftmax.support.storage import PathLike
from fastsoftmax.support.warning import warn_caller
from fastsoftmax.training import penalty_range
from fastsoftmax.training.checkpoint import Checkpoint, Snapshot
from fastsoftmax.training.progress import ProgressBar
from fastsoftmax.training.starts import empty_classes, penalty_options, refuse_lost_classes

Callback = Callable[[Record], object]
Validation = (
    tuple[Any, ArrayLike]
    | tuple[Any, ArrayLike, ArrayLike | None]
    | tuple[Any, ArrayLike, ArrayLike | None, ArrayLike]
)


def train(
    X: Any,
    y: ArrayLike,
    *,
    solver: Solver = Exact(),
    C: float | None = None,
    l1_ratio: float | None = None,
    fit_bias: bool = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    label_smoothing: float = 0.0,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    grouped: bool | None = None,
    classes: ArrayLike | None = None,
    start: Model | None = None,
    validation: Validation | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
    threads: int | None = None,
    checkpoint: PathLike | None = None,
) -> Model:
    """Fit softmax regression. By default it returns the optimum, with no tuning or scaling.

    The objective is Σ s loss / S + ((1 - l1_ratio) ‖weights‖² / 2 + l1_ratio ‖weights‖₁) / (C S), where s are
    the sample weights and S is their sum.

    Args:
        X: (rows, features), dense or sparse, which is never changed; or a memory map, an h5py, Zarr or
            Dask array, or a list of shards, which is read a block at a time.
        y: (rows,) labels of any type, or (rows, classes) target probabilities.
        solver: `Exact()`, `SGD(...)` or `Adam(...)`.
        C: The inverse strength of the penalty, by default 1; `math.inf` for none.
        l1_ratio: 0, the default, for an L2 penalty, 1 for L1, and between for the elastic net.
        fit_bias: If false, the bias stays zero.
        sample_weight: (rows,). A row of weight 0 is as if deleted.
        class_weight: A dict from label to weight, or "balanced". It multiplies the sample weights.
        label_smoothing: The share of each target that is spread over all classes.
        offset: (rows, classes), added to the scores. Predictions then need one too.
        penalty_factor: (features,), on both parts of each feature's penalty; 0 leaves it unpenalised.
        grouped: Let the L1 part take each feature in or out for all classes at once.
        classes: The labels in the order of the model's columns; by default those in y, sorted.
        start: A model to continue from. Its C, l1_ratio, grouped and penalty_factor stay unless they are
            given. `Exact` needs rows of all its classes.
        validation: (X, y), which sample_weight and offset may follow, scored into each history record.
        callback: Gets each history record, and stops the fit by returning True. Any other result is ignored.
        progress: Show a bar. By default: on a terminal or in a notebook, once the fit is slow.
        threads: The most threads to use.
        checkpoint: A file to save the fit in as it goes, and to resume from if it exists.
    """
    given = {"C": C, "l1_ratio": l1_ratio, "grouped": grouped, "penalty_factor": penalty_factor}
    penalty = penalty_options(start, given)
    chosen_C = penalty.pop("C")
    trainer = Trainer(
        X,
        y,
        solver=solver,
        fit_bias=fit_bias,
        sample_weight=sample_weight,
        class_weight=class_weight,
        label_smoothing=label_smoothing,
        classes=classes,
        start=start,
        validation=validation,
        callback=callback,
        progress=progress,
        threads=threads,
        offset=offset,
        **penalty,
    )
    return trainer.fit(chosen_C, checkpoint)


def train_path(X: Any, y: ArrayLike, Cs: Iterable[float] | int | None = None, **options: Any) -> list[Model]:
    """One model for each value of C, in the order given. The options are those of `train`, but for C.

    For a count, or None for 50, it finds a rising range of its own. Under L1 that starts where the first
    weight enters. The fits run from the strongest penalty to the weakest, each starting from those before.
    """
    if not (Cs is None or isinstance(Cs, Iterable | int | np.integer)):
        raise TypeError(f"Cs must be a list of values of C, a count or None, but is {Cs!r}.")
    known = (train.__kwdefaults__ or {}).keys() - {"C"}
    if unknown := options.keys() - known:
        raise TypeError(f"train_path() has no option {min(unknown)!r}.")
    given = [_checked_C(C) for C in Cs] if isinstance(Cs, Iterable) else None
    checkpoint = options.pop("checkpoint", None)
    options |= penalty_options(options.get("start"), options)
    del options["C"]
    trainer = Trainer(X, y, **options)
    values = trainer.range_of_C(Cs) if given is None else given  # type: ignore[arg-type]
    models = dict(trainer.fit_path(values, checkpoint))
    return [models[place] for place in range(len(values))]


def _checked_factors(penalty_factor: ArrayLike, features: int) -> Array:
    factors = checks.numbers("penalty_factor", penalty_factor).astype(np.float64)
    checks.shaped("penalty_factor", factors, (features,), "one number for each feature")
    feature = first_true(~((factors >= 0) & (factors < math.inf)))
    if feature is not None:
        raise ValueError(
            f"penalty_factor has {factors[feature]:g} for feature {feature}, but must be finite and at "
            "least 0. To exclude a feature, drop its column."
        )
    return factors


def _checked_C(C: float) -> float:
    return checks.in_range("C", C, 0, math.inf, ends="(]")


def _settings(
    solver: Solver,
    l1_ratio: float,
    fit_bias: bool,
    *,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    label_smoothing: float = 0.0,
) -> dict[str, Any]:
    """A fit's options, in the types that JSON has."""
    options = {
        name: each.item() if isinstance(each, np.generic) else each for name, each in vars(solver).items()
    }
    if isinstance(class_weight, Mapping):
        class_weight = {str(label): float(weight) for label, weight in class_weight.items()}
    return {
        "l1_ratio": float(l1_ratio),
        "fit_bias": bool(fit_bias),
        "sample_weight": sample_weight is not None,
        "class_weight": class_weight,
        "label_smoothing": float(label_smoothing),
        "solver": {"name": type(solver).__name__, **options},
    }


@contextlib.contextmanager
def _blaming(argument: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"With {argument}: {error}") from None


def _is_true(result: object) -> bool:
    """A callback may return a number in passing, as a file's `write` does."""
    return isinstance(result, bool | np.bool_) and bool(result)


def _validate(
    model: Model, X: Any, y: ArrayLike, weights: Any = None, offset: Any = None
) -> tuple[float, float]:
    return model.evaluate(X, y, sample_weight=weights, offset=offset)


class Trainer:
    """Checked input, to be fitted at one value of C after another.

    The options are `train`'s, and four more. `warning` is the category for a fit that has not converged.
    `remeasure` replaces an epoch's running figures by those of all rows at its end, as validation does.
    `column_names` are for messages, if X has lost its own; with `sklearn_C` they give C as scikit-learn does.
    An encoded y brings its classes and weights, and the options for those are then only recorded.
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike | Encoded,
        *,
        solver: Solver = Exact(),
        l1_ratio: float = 0.0,
        fit_bias: bool = True,
        classes: ArrayLike | None = None,
        start: Model | None = None,
        validation: Validation | None = None,
        callback: Callback | None = None,
        progress: bool | None = None,
        threads: int | None = None,
        warning: type[Warning] = ConvergenceWarning,
        remeasure: bool = False,
        column_names: Sequence[str] | None = None,
        sklearn_C: bool = False,
        offset: ArrayLike | None = None,
        penalty_factor: ArrayLike | None = None,
        grouped: bool = False,
        **weighting: Any,
    ) -> None:
        self._began = clock()
        if not isinstance(solver, Solver):
            raise TypeError(f"solver must be Exact(...), SGD(...) or Adam(...), but is {solver!r}.")
        if not (start is None or isinstance(start, Model)):
            raise TypeError(f"start must be a Model, but is a {type(start).__name__}.")
        if not (
            validation is None or (isinstance(validation, tuple | list) and len(validation) in (2, 3, 4))
        ):
            raise TypeError("validation must be a pair (X, y), which sample_weight and offset may follow.")
        if not isinstance(grouped, bool | np.bool_):
            raise TypeError(f"grouped must be True or False, but is {grouped!r}.")
        if grouped and not solver._takes_groups:
            name = type(solver._described).__name__
            hint = (
                "" if start is None else " A start's grouped penalty stays unless grouped or l1_ratio is off."
            )
            raise ValueError(f"{name} cannot honour grouped=True. Use Exact().{hint}")
        self._encoder = None if start is None else start._encoder
        if start is not None and start.encoder is not None:
            with _blaming("start"):
                X = start._encoded(X)
                validation = validation and (start._encoded(validation[0]), *validation[1:])
            y, start = y if isinstance(y, Encoded) else start._labels(y), start._bare()
        self._solver = solver
        self._validation = validation
        self._callback = callback
        self._progress, self._warning = progress, warning
        self._remeasure = remeasure or validation is not None
        self._carried: dict[str, Any] = {}
        self._l1_ratio = checks.in_range("l1_ratio", l1_ratio, 0, 1, ends="[]")
        self._threads = None if threads is None else checks.whole_number("threads", threads, 1)
        self._names, self._start, given = frames.column_names(X), start, X
        with contextlib.nullcontext() if start is None else _blaming("start"):
            X = open_rows(X) if start is None else start._check_columns(X)
            if not X.shape[0]:
                raise ValueError("X has no rows to train on.")
            if start is not None:
                if classes is not None and np.asarray(classes).tolist() != np.asarray(start.classes).tolist():
                    raise ValueError("the model has other classes than `classes`.")
                if not (np.isfinite(start.weights).all() and np.isfinite(start.bias).all()):
                    raise ValueError("the model has weights that are not finite.")
                classes, self._names = start.classes, start.feature_names or self._names
            encoded = y if isinstance(y, Encoded) else encode_targets(y, X.shape[0], classes, **weighting)
            self._classes, targets = encoded.offset_by(offset)
            self._empty_classes = np.flatnonzero(class_totals(targets, len(self._classes)) == 0)
            if start is not None:
                if solver._finds_optimum and not isinstance(y, Encoded):
                    refuse_lost_classes(start, self._empty_classes)
                self._empty_classes = np.intersect1d(self._empty_classes, empty_classes(start))
        if len(self._classes) < 2:
            raise ValueError(
                f"y has only one class, {self._classes.tolist()[0]!r}, but a classifier needs two."
            )
        frames.warn_of_categories(given)
        factor = sklearn_penalty(1.0, self._l1_ratio, len(self._classes))[0] if sklearn_C else 1.0
        self._spoken = Names(self._names or column_names, self._classes, factor)
        # A start's own factors are in its order of features already.
        if start is None or penalty_factor is not start.settings.get("penalty_factor"):
            penalty_factor = frames.factors_by_feature(penalty_factor, given, self._spoken.features)
        factors = None if penalty_factor is None else _checked_factors(penalty_factor, X.shape[1])
        self._whole = objective = objective_of(X, targets, len(self._classes), bool(fit_bias), factors)
        self._grouped = bool(grouped)
        # Only those in use are settings, so that a checkpoint without them matches a fit without them.
        controls = {
            "offset": targets.offsets is not None,
            "grouped": self._grouped,
            "penalty_factor": factors is not None and factors.tolist(),
        }
        self._controls = {name: value for name, value in controls.items() if value}
        if "offset" in self._controls and validation is not None and len(validation) < 4:
            raise ValueError("With offset, validation must be (X, y, sample_weight, offset).")
        self._settings = functools.partial(
            _settings, solver._described, self._l1_ratio, fit_bias, **weighting
        )
        self._path: list[tuple[float, Iterate]] = []  # the last two fits, each with its C
        with using_threads(self._threads), frames.naming_columns(self._spoken.features):
            if validation is not None:
                with _blaming("validation"):
                    blank = self._model(objective, objective.zeros())
                    self._validation = (blank._check_columns(validation[0]), *validation[1:])
                    _validate(blank, *self._validation)
            self._objective = solver._prepare(objective)

    def _model(self, objective: Objective, parameters: Array) -> Model:
        return Model(*objective.model_of(parameters), self._classes.copy(), feature_names=self._names)

    def _result(self, C: float, last: Iterate, history: list[Record], outcome: Outcome) -> Model:
        model = self._model(last.objective, last.parameters)
        model.history, model.encoder = history, self._encoder
        model.converged, model.gap = outcome.converged, outcome.gap
        model.settings = {"C": float(C), **self._settings(), **self._controls}
        if len(self._empty_classes):
            model.settings["empty_classes"] = self._empty_classes.tolist()
        return model

    def _starting_point(self, penalty: Penalty) -> Array:
        objective, start, C = self._objective, self._start, penalty.C
        if not self._path:
            return objective.zeros() if start is None else objective.parameters_of(start.weights, start.bias)
        (first_C, first), (last_C, last) = (
            (each, aligned_copy(objective.adopt(*fitted[:2])))
            for each, fitted in (self._path[0], self._path[-1])
        )
        if self._solver._finds_optimum and first_C < last_C < C < math.inf:
            # Weights grow about linearly in log C.
            before = aligned_copy(last)
            last += (last - first) * min(math.log(C / last_C) / math.log(last_C / first_C), 2.0)
            if penalty.grouped:
                objective.layout.weights(last)[objective.feature_dots(last, before) <= 0] = 0
            elif penalty.l1:
                last[np.sign(last) != np.sign(before)] = 0
        return last

    def _record(self, step: int, iterate: Iterate, penalty: Penalty) -> Record:
        objective, parameters, figures, running = iterate
        scores = (
            ()
            if self._validation is None
            else _validate(self._model(objective, parameters), *self._validation)
        )
        if running and self._remeasure:
            figures = objective.measure(parameters, penalty)
        return Record(step, clock() - self._began, *figures, *scores)

    @functools.cached_property
    def _stored(self) -> Objective:
        """The form whose parameters a checkpoint has."""
        return self._whole.centred_as(self._objective)

    @functools.cached_property
    def _origin(self) -> dict[str, Any]:
        """What a checkpoint must have in common with this trainer, besides the settings."""
        objective, start = self._stored, self._start
        return {
            "data": [*objective.data.X.shape, dtype_name(objective.data.X.dtype), objective.data.checksum()],
            "classes": zlib.crc32(repr(self._classes.tolist()).encode()),
            "start": start and zlib.crc32(objective.parameters_of(start.weights, start.bias).data),
            "vector width": list(objective.layout),
        }

    def _checkpoint(self, C: float, path: PathLike) -> Checkpoint:
        settings = self._settings()
        settings["solver"].pop("max_iter", None)  # a fit that ran out of them may go on with more
        return Checkpoint(path, {"C": C, **settings, **self._origin}, self._controls)

    def _run(
        self, penalty: Penalty, start: Snapshot, checkpoint: Checkpoint | None
    ) -> tuple[Iterate, Outcome]:
        objective, epochs, (parameters, state, history) = self._objective, self._solver._epochs, start
        steps = self._solver._minimise(
            Task(objective, penalty, parameters, state, self._carried, self._spoken)
        )
        count = (None, "iteration") if epochs is None else (epochs - len(history), "epoch")
        last, outcome = Iterate(objective, parameters, Figures(math.nan, math.nan, math.nan)), Outcome(False)

        def snapshot() -> Snapshot:
            return Snapshot(self._stored.adopt(last.objective, last.parameters), state, history)

        try:
            with ProgressBar(self._progress, *count) as bar:
                while True:
                    try:
                        last = next(steps)
                    except StopIteration as end:
                        outcome = end.value
                        break
                    history.append(self._record(len(history) + 1, last, penalty))
                    if checkpoint is not None and checkpoint.is_due():
                        checkpoint.save(self._stored.layout, snapshot())
                    bar.advance(f"objective {history[-1].objective:.6g}")
                    if self._callback is not None and _is_true(self._callback(history[-1])):
                        break
        except KeyboardInterrupt as interrupt:
            if history:  # the command line saves this
                vars(interrupt)["_model_so_far"] = self._result(penalty.C, last, history, Outcome(False))
            raise
        if checkpoint is not None and history:
            checkpoint.save(self._stored.layout, snapshot())
        return last, outcome

    def fit(self, C: float, checkpoint_path: PathLike | None = None) -> Model:
        C, objective = _checked_C(C), self._objective
        penalty = objective.penalty(C, self._l1_ratio, self._grouped)
        with using_threads(self._threads), frames.naming_columns(self._spoken.features):
            checkpoint = None if checkpoint_path is None else self._checkpoint(C, checkpoint_path)
            start = Snapshot(self._starting_point(penalty), State(), [])
            if saved := checkpoint and checkpoint.load(self._stored.layout, objective.dtype):
                start = saved._replace(parameters=objective.adopt(self._stored, saved.parameters))
                self._began -= saved.history[-1].seconds
            last, outcome = self._run(penalty, start, checkpoint)
            if outcome.gap is None and not outcome.converged:
                outcome = outcome._replace(gap=self._solver._gap_at(last, penalty))
            model = self._result(C, last, start.history, outcome)
        self._path = [*self._path[-1:], (C, last)]
        self._began = clock()
        if outcome.warning:
            warn_caller(outcome.warning, self._warning)
        return model

    def range_of_C(self, count: int | None) -> list[float]:
        """Rising values, from a model that has next to nothing to one that the penalty hardly holds back."""
        count = penalty_range.COUNT if count is None else checks.whole_number("Cs", count, 1)
        with using_threads(self._threads), frames.naming_columns(self._spoken.features):
            ends = penalty_range.ends(self._objective, self._l1_ratio, self._grouped, self._spoken)
        return np.geomspace(*ends, count).tolist()

    def fit_path(self, Cs: list[float], checkpoint: PathLike | None = None) -> Iterator[tuple[int, Model]]:
        """Models from the strongest penalty to the weakest, as they are fitted, each with its place in Cs."""
        for C, place in sorted((C, place) for place, C in enumerate(Cs)):
            yield place, self.fit(C, checkpoint and f"{os.fspath(checkpoint)}.{place}")
