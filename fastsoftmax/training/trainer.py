"""The trainer: run a solver on a problem, keep its history and checkpoints, and return a Model."""

import contextlib
import functools
import math
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.data import frames
from fastsoftmax.data.labels import Encoded
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.kernels.runtime.waiting import clock
from fastsoftmax.kernels.simd.dtypes import dtype_name
from fastsoftmax.model.model import Model, Record
from fastsoftmax.problem.objective import Figures, Objective
from fastsoftmax.solvers.base import ConvergenceWarning, Iterate, Outcome, Solver, State, Task
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.storage import PathLike
from fastsoftmax.support.warning import warn_caller
from fastsoftmax.training import penalty_range
from fastsoftmax.training.checkpoint import Checkpoint, Snapshot
from fastsoftmax.training.inputs import build_problem, evaluate
from fastsoftmax.training.patience import Patience
from fastsoftmax.training.progress import ProgressBar

Callback = Callable[[Record], object]


def checked_C(C: float) -> float:
    return checks.in_range("C", C, 0, math.inf, ends="(]")


def _is_true(result: object) -> bool:
    """A callback may return a number in passing, as a file's `write` does."""
    return isinstance(result, bool | np.bool_) and bool(result)


class Trainer:
    """One problem, to be fitted at one value of C after another.

    `warning` is the category for a fit that has not converged. `remeasure` replaces an epoch's running
    figures by those of all rows at its end, as validation does. `finish` is applied to each model.
    Other options go to `build_problem`.
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike | Encoded,
        *,
        solver: Solver = Exact(),
        callback: Callback | None = None,
        patience: int | None = None,
        progress: bool | None = None,
        threads: int | None = None,
        warning: type[Warning] = ConvergenceWarning,
        remeasure: bool = False,
        finish: Callable[[Model], Model] | None = None,
        **options: Any,
    ) -> None:
        self._began = clock()
        self._solver = solver
        self._callback = callback
        self._finish = finish
        self._progress = progress
        self._warning = warning
        self._threads = None if threads is None else checks.whole_number("threads", threads, 1)
        self._patience = None if patience is None else checks.whole_number("patience", patience, 1)
        if patience is not None and options.get("validation") is None:
            raise ValueError("patience needs validation=(X, y), whose loss it watches.")
        self._is_stopped = False  # by the callback
        self._path: list[tuple[float, Iterate]] = []  # the last two fits, each with its C
        with using_threads(self._threads):
            self._problem = build_problem(X, y, solver, **options)
        self._carried = solver._begin_path()
        self._remeasure = remeasure or self._problem.validation is not None
        with self._working():
            self._objective = solver._prepare(self._problem.objective)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """On the given threads, and with the features' names in errors."""
        with using_threads(self._threads), frames.naming_columns(self._problem.names.features):
            yield

    def _result(self, C: float, last: Iterate, history: list[Record], outcome: Outcome) -> Model:
        model = self._problem.model_of(last.objective, last.parameters)
        model.history = history
        model.converged, model.gap = outcome.converged, outcome.gap
        model.settings = {
            "C": float(C),
            **self._problem.settings(self._solver._described),
            **self._problem.controls,
        }
        if len(self._problem.empty_classes):
            model.settings["empty_classes"] = self._problem.empty_classes.tolist()
        return model if self._finish is None else self._finish(model)

    def _starting_point(self, penalty: Penalty) -> Array:
        objective, start, C = self._objective, self._problem.start, penalty.C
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
            if self._problem.validation is None
            else evaluate(self._problem.model_of(objective, parameters), *self._problem.validation)
        )
        if running and self._remeasure:
            figures = objective.measure(parameters, penalty)
        return Record(step, clock() - self._began, *figures, *scores)._replace(C=float(penalty.C))

    @functools.cached_property
    def _stored(self) -> Objective:
        """The form whose parameters a checkpoint has."""
        return self._problem.objective.centred_as(self._objective)

    @functools.cached_property
    def _origin(self) -> dict[str, Any]:
        """What a checkpoint must have in common with this trainer, besides the settings."""
        objective, start = self._stored, self._problem.start
        return {
            "data": [*objective.data.X.shape, dtype_name(objective.data.X.dtype), objective.data.checksum()],
            "classes": zlib.crc32(repr(self._problem.classes.tolist()).encode()),
            "start": start and zlib.crc32(objective.parameters_of(start.weights, start.bias).data),
            "vector width": list(objective.layout),
        }

    def _checkpoint(self, C: float, path: PathLike) -> Checkpoint:
        settings = self._problem.settings(self._solver._described)
        settings["solver"].pop("max_iter", None)  # a fit that ran out of them may go on with more
        return Checkpoint(path, {"C": C, **settings, **self._origin}, self._problem.controls)

    def _run(
        self, penalty: Penalty, start: Snapshot, checkpoint: Checkpoint | None, patience: Patience
    ) -> tuple[Iterate, Outcome]:
        objective, epochs, (parameters, state, history) = self._objective, self._solver._epochs, start
        steps = self._solver._minimise(
            Task(objective, penalty, parameters, state, self._carried, self._problem.names)
        )
        count = (None, "iteration") if epochs is None else (epochs - len(history), "epoch")
        last, outcome = Iterate(objective, parameters, Figures(math.nan, math.nan, math.nan)), Outcome(False)

        def snapshot() -> Snapshot:
            kept = dict(state)
            if patience.best is not None:
                kept |= {"best": self._stored.adopt(*patience.best[:2]), "best step": patience.best_step}
            return Snapshot(self._stored.adopt(last.objective, last.parameters), kept, history)

        try:
            with ProgressBar(self._progress, *count) as bar:
                while not (self._is_stopped or patience.has_run_out(history)):
                    try:
                        last = next(steps)
                    except StopIteration as end:
                        outcome = end.value
                        break
                    history.append(self._record(len(history) + 1, last, penalty))
                    patience.see(last, history)
                    if checkpoint is not None and checkpoint.is_due():
                        checkpoint.save(self._stored.layout, snapshot())
                    bar.advance(f"objective {history[-1].objective:.6g}")
                    self._is_stopped = self._callback is not None and _is_true(self._callback(history[-1]))
        except KeyboardInterrupt as interrupt:
            if history:  # the command line saves this
                vars(interrupt)["_model_so_far"] = self._result(penalty.C, last, history, Outcome(False))
            raise
        if checkpoint is not None and history:
            checkpoint.save(self._stored.layout, snapshot())
        return last, outcome

    def _resumed(self, saved: Snapshot, C: float, patience: Patience) -> Snapshot:
        objective, history = self._objective, [record._replace(C=float(C)) for record in saved.history]
        best, step = saved.state.pop("best", None), saved.state.pop("best step", 0)
        if self._patience is not None and best is not None:
            parameters = objective.adopt(self._stored, aligned_copy(best))
            patience.see(Iterate(objective, parameters, Figures(*history[step - 1][2:5])), history[:step])
        self._began -= history[-1].seconds
        return Snapshot(objective.adopt(self._stored, saved.parameters), saved.state, history)

    def fit(self, C: float, checkpoint_path: PathLike | None = None) -> Model:
        C, objective = checked_C(C), self._objective
        penalty = objective.penalty(C, self._problem.l1_ratio, self._problem.grouped)
        with self._working():
            checkpoint = None if checkpoint_path is None else self._checkpoint(C, checkpoint_path)
            start = Snapshot(self._starting_point(penalty), State(), [])
            patience, self._is_stopped = Patience(self._patience), False
            if saved := checkpoint and checkpoint.load(self._stored.layout, objective.dtype):
                start = self._resumed(saved, C, patience)
            last, outcome = self._run(penalty, start, checkpoint, patience)
            if patience.best is not None and patience.best_step < len(start.history):
                last, outcome = patience.best, Outcome(False)
            if outcome.gap is None and not outcome.converged:
                outcome = outcome._replace(gap=self._solver._gap_at(last, penalty))
            model = self._result(C, last, start.history, outcome)
        if patience.best is not None:
            model.settings |= {"patience": self._patience, "best_step": patience.best_step}
        self._path = [*self._path[-1:], (C, last)]
        self._began = clock()
        if outcome.warning:
            warn_caller(outcome.warning, self._warning)
        return model

    def range_of_C(self, count: int | None) -> list[float]:
        """Rising values, from a model that has next to nothing to one that the penalty hardly holds back."""
        count = penalty_range.COUNT if count is None else checks.whole_number("Cs", count, 1)
        with self._working():
            ends = penalty_range.ends(
                self._objective, self._problem.l1_ratio, self._problem.grouped, self._problem.names
            )
        return np.geomspace(*ends, count).tolist()

    def fit_path(self, Cs: list[float], checkpoint: PathLike | None = None) -> Iterator[tuple[int, Model]]:
        """Models from the strongest penalty to the weakest, as they are fitted, each with its place in Cs.

        One that the callback has stopped is the last.
        """
        for C, place in sorted((C, place) for place, C in enumerate(Cs)):
            yield place, self.fit(C, checkpoint and f"{os.fspath(checkpoint)}.{place}")
            if self._is_stopped:
                return
