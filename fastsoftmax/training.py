"""The trainer: check the input, build the objective, run a solver, return a Model."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import ArrayLike

from fastsoftmax.data.labels import ClassWeight, encode_targets
from fastsoftmax.data.matrices import column_names
from fastsoftmax.kernels import checks
from fastsoftmax.kernels.machine.policy import using_threads
from fastsoftmax.model import Model, Record
from fastsoftmax.objective import Objective
from fastsoftmax.progress import Progress
from fastsoftmax.solvers.minibatch import SGD, MiniBatchSolver


@contextlib.contextmanager
def _blaming(argument: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"With {argument}: {error}") from None


def train(
    X: Any,
    y: ArrayLike,
    *,
    solver: MiniBatchSolver = SGD(),
    C: float = 1.0,
    fit_bias: bool = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    label_smoothing: float = 0.0,
    classes: ArrayLike | None = None,
    start: Model | None = None,
    validation: tuple[Any, ArrayLike] | None = None,
    callback: Callable[[Record], bool | None] | None = None,
    progress: bool | None = None,
    threads: int | None = None,
) -> Model:
    """Fit softmax regression to X, which is (rows, features), dense or sparse, and is never copied."""
    began = time.perf_counter()
    if not isinstance(solver, MiniBatchSolver):
        raise TypeError(f"solver must be SGD(...) or Adam(...), but is {solver!r}.")
    C = checks.in_range("C", C, 0, math.inf, ends="(]")
    names, X = column_names(X), checks.features(X)
    if not X.shape[0]:
        raise ValueError("X has no rows to train on.")
    if start is not None and classes is None:
        classes = start.classes
        with _blaming("start"):
            encode_targets(y, X.shape[0], classes, sample_weight)
    classes, targets = encode_targets(y, X.shape[0], classes, sample_weight, class_weight, label_smoothing)
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}, but a classifier needs two.")
    objective = Objective(X, targets, len(classes), C, bool(fit_bias))
    layout, parameters = objective.layout, objective.zeros()
    if start is not None:
        checks.shaped("start.weights", start.weights, (X.shape[1], len(classes)), "(features, classes)")
        if start.classes.tolist() != classes.tolist():
            raise ValueError("start has other classes than `classes`.")
        parameters = layout.pack(start.weights, start.bias if fit_bias else None, objective.dtype)
    model = Model(layout.weights(parameters), layout.bias(parameters), classes, feature_names=names)
    if validation is not None:
        with _blaming("validation"):
            model.evaluate(*validation)
    threads = None if threads is None else checks.whole_number("threads", threads, 1)
    with using_threads(threads), Progress(progress, solver.epochs, "epoch") as bar:
        for step, figures in enumerate(solver._minimise(objective, parameters), 1):
            scores = () if validation is None else model.evaluate(*validation)
            figures = figures if validation is None else objective.measure(parameters)
            record = Record(step, time.perf_counter() - began, *figures, *scores)
            model.history.append(record)
            bar.advance(f"objective {record.objective:.6g}")
            if callback is not None and callback(record):
                break
    model.weights, model.bias = layout.unpack(parameters)
    return model
