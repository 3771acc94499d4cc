"""Choosing C by cross-validation. A fold is a set of sample weights, so X is never copied."""

import functools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.data.labels import Encoded, as_labels, encode_targets
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.data.sources import Source
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.blocks import Sums
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.pool import hire_workers
from fastsoftmax.kernels.runtime.threads import on_every_core, thread_count, using_threads
from fastsoftmax.model.model import Model
from fastsoftmax.problem.objective import objective_of
from fastsoftmax.solvers.base import Solver
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.background import in_background, settle
from fastsoftmax.training.progress import ProgressBar
from fastsoftmax.training.trainer import Trainer

# Folds run side by side if X's values times the classes are in this range. Smaller fits are mostly Python's
# work. Larger ones keep every thread busy, and would need too much memory together, as would copies of more
# values of X. The models wait in memory, up to so many weights.
_SIDE_BY_SIDE, _MOST_VALUES, _KEPT_WEIGHTS = (5e4, 1e9), 1 << 26, 1 << 24
# A search adds at most this many values past each end of the default grid, which reaches 1e-20 and 1e20.
_MOST_FURTHER = 18
# As shares of the greatest loss: a smaller fall from one C to the next is level, and a smaller range over
# all of them is flat. Once the range is no longer flat, its last step has fallen by more than _LEVEL.
_LEVEL, _FLAT = 1e-4, 1e-3

# A model, after its place among a path's Cs.
Fitted = tuple[int, Model]


class Path(NamedTuple):
    """Penalties that differ only in C."""

    Cs: list[float]
    l1_ratio: float


class Fold(NamedTuple):
    """Row numbers."""

    training: Array
    held_out: Array


def grid(Cs: int | Iterable[float]) -> list[float]:
    """The given values of C, or that many from 1e-4 to 1e4, evenly spaced in their logarithm."""
    if not isinstance(Cs, Iterable):
        return np.logspace(-4, 4, checks.whole_number("Cs", Cs, 1)).tolist()
    values = [checks.in_range("each of Cs", C, 0, ends="(]") for C in Cs]
    if not values:
        raise ValueError("Cs is empty. Give at least one value of C.")
    return values


def weights_of(rows: Array, count: int, sample_weight: Array | None) -> Array:
    """Sample weights for `count` rows that keep only the given ones, each as often as it is given."""
    times = np.bincount(rows, minlength=count).astype(np.float64)
    return times if sample_weight is None else times * sample_weight


def evaluator(X: Any, targets: Targets, classes: int) -> Callable[[Model], Sums]:
    """`Model.evaluate`, for many fitted models on the same checked rows."""
    objective = objective_of(X, targets, classes, True)
    if classes == 2 and objective.data.in_memory:
        objective = replace(objective, data=objective.data.relined(1, objective.dtype.itemsize))
    return lambda model: objective.data.sums(objective.parameters_of(model.weights, model.bias))


def _side_by_side(
    jobs: Sequence[Callable[[], Iterator[Fitted]]], threads: int
) -> Generator[list[Fitted], None, None]:
    """Run each job on a thread of its own. The last ones share the threads that have run out of jobs."""
    done: list[None] = []

    def run(job: Callable[[], Iterator[Fitted]]) -> list[Fitted]:
        fits, results = job(), []
        while len(done) < len(jobs):
            with using_threads(max(threads // (len(jobs) - len(done)), 1)):
                if (fitted := next(fits, None)) is None:
                    break
            results.append(fitted)
        done.append(None)
        return results

    waiting = deque((Future[list[Fitted]](), job) for job in jobs)
    futures = [future for future, _ in waiting]

    def serve() -> None:
        with suppress(IndexError):
            while True:
                future, job = waiting.popleft()
                settle(future, functools.partial(run, job))

    hire_workers()  # each job asks for a few, and should get its own
    with on_every_core():
        servers = [in_background(serve) for _ in range(min(threads, len(jobs)))]
    try:
        yield from (future.result() for future in futures)
    finally:  # after an error or Ctrl-C, this stops the others
        done += [None] * len(jobs)
        wait(servers)


def cross_validate(
    X: Any,
    y: Encoded,
    folds: Sequence[Fold],
    paths: Sequence[Path],
    scorer: Callable[[Array], Callable[[Model], float]],
    keep: Callable[[tuple[int, int, int], Model], None] | None = None,
    *,
    progress: bool | None,
    solver: Solver = Exact(),
    threads: int | None = None,
    **options: Any,
) -> Array:
    """Fit every path on each fold's training rows, and return scorer(held-out rows)(model).

    The result is (folds, paths, Cs). `keep` gets each model, after its index there.
    """

    def fit(fold: int, number: int) -> Iterator[Fitted]:
        weights = weights_of(folds[fold].training, X.shape[0], y.targets.weights)
        if not weights.any():
            raise ValueError(f"Fold {fold + 1} has no training row of weight above zero.")
        Cs, l1_ratio = paths[number]
        trainer = functools.partial(
            Trainer, X, y.weighted(weights), l1_ratio=l1_ratio, solver=solver, progress=False, **options
        )
        if solver._finds_optimum:
            yield from trainer().fit_path(Cs)
        else:
            # Continuing from the last C would give each one more epochs than the one before.
            for place, C in enumerate(Cs):
                yield place, trainer().fit(C)

    scores = np.empty((len(folds), len(paths), len(paths[0].Cs)))
    indices = list(np.ndindex(scores.shape[:2]))
    jobs = [functools.partial(fit, *index) for index in indices]
    with ProgressBar(progress, scores.size, "fit") as bar, using_threads(threads), ExitStack() as stack:
        results: Iterable[Iterable[Fitted]] = (job() for job in jobs)
        if (
            thread_count() > 1
            and options.get("callback") is None
            and _are_small(X, len(y.classes), scores.size)
        ):
            results = stack.enter_context(closing(_side_by_side(jobs, thread_count())))
        for (fold, number), fits in zip(indices, results, strict=True):
            score = scorer(folds[fold].held_out)
            for place, model in fits:
                if keep is not None:
                    keep((fold, number, place), model)
                scores[fold, number, place] = score(model)
                bar.advance(f"fold {fold + 1} of {len(folds)}")
    return scores


def _are_small(X: Any, classes: int, fits: int) -> bool:
    if isinstance(X, Source):
        return False
    has_room = X.size <= _MOST_VALUES and X.shape[1] * classes * fits < _KEPT_WEIGHTS
    return has_room and _SIDE_BY_SIDE[0] < X.size * classes < _SIDE_BY_SIDE[1]


def _deal(labels: Array, weights: Array | None, folds: int, seed: int | None) -> Array:
    """The fold that holds out each row, with every class spread evenly, or -1 for none.

    A class's only row is never held out: a model that has not seen the class says nothing about C.
    """
    rows = np.arange(len(labels)) if weights is None else np.flatnonzero(weights)
    rows = np.random.default_rng(seed).permutation(rows[np.bincount(labels[rows])[labels[rows]] > 1])
    if len(rows) < folds:
        raise ValueError(
            f"{folds} folds need as many rows that share their class with another, but there are {len(rows)}."
        )
    holder = np.full(len(labels), -1)
    holder[rows[np.argsort(labels[rows], kind="stable")]] = np.arange(len(rows)) % folds
    return holder


def choose_C(
    X: Any, y: ArrayLike, *, report: Callable[[dict[float, float]], None] | None = None, **options: Any
) -> float:
    """The C of the least `held_out_losses`, which `report` gets to see."""
    losses = held_out_losses(X, y, **options)
    if report is not None:
        report(losses)
    return min(losses, key=losses.__getitem__)


def _tells_nothing(losses: dict[float, float]) -> bool:
    """Whether every C has the same loss, as when all are too small, or all too large, for X's scale."""
    return min(losses.values()) > (1 - _FLAT) * max(losses.values())


def _may_fall_beyond(losses: dict[float, float], upwards: bool) -> bool:
    """Whether the loss has yet to level off or rise at one end of the values of C."""
    end, neighbour = sorted(losses, reverse=upwards)[:2]
    return _tells_nothing(losses) or losses[neighbour] - losses[end] > _LEVEL * max(losses.values())


def _widening_search(measure: Callable[[list[float]], dict[float, float]]) -> dict[float, float]:
    """The losses of the default grid, and of further values past each end where a lower one may lie."""
    Cs = grid(10)
    losses = measure(Cs)
    # Downwards first, because fits under a strong penalty cost little.
    for upwards in (False, True):
        end, ratio = (Cs[-1], Cs[1] / Cs[0]) if upwards else (Cs[0], Cs[0] / Cs[1])
        if losses[end] > min(losses.values()) and not _may_fall_beyond(losses, upwards):
            continue
        for step in range(1, _MOST_FURTHER + 1):
            losses |= measure([end * ratio**step])
            if not _may_fall_beyond(losses, upwards):
                break
    return dict(sorted(losses.items()))


def held_out_losses(
    X: Any,
    y: ArrayLike,
    *,
    Cs: Iterable[float] | None = None,
    folds: int = 5,
    seed: int | None = 0,
    **train_options: Any,
) -> dict[float, float]:
    """For each C, in rising order, its models' mean held-out log loss over stratified folds.

    `Cs` defaults to ten values from 1e-4 to 1e4, and more past either end until the loss rises or levels off.
    The options are those of `train`, but for C. Sample and class weights count in the held-out loss as they
    do in training.
    """
    given, l1_ratio = None if Cs is None else sorted(grid(Cs)), train_options.pop("l1_ratio", 0.0)
    X, progress = open_rows(X), train_options.pop("progress", None)
    if train_options.pop("checkpoint", None) is not None:
        raise ValueError("A search over C cannot keep a checkpoint.")
    offset = train_options.get("offset")
    y = as_labels(y, X.shape[0])
    weighting = {name: train_options.pop(name, None) for name in ("classes", "sample_weight", "class_weight")}
    classes, targets = encoded = encode_targets(y, len(y), **weighting)
    holder = _deal(targets.labels, targets.weights, checks.whole_number("folds", folds, 2), seed)
    dealt = [Fold(np.flatnonzero(holder != fold), np.flatnonzero(holder == fold)) for fold in range(folds)]

    def summed_loss(rows: Array) -> Callable[[Model], float]:
        weights = weights_of(rows, X.shape[0], targets.weights)
        return lambda model: model._measure(X, y, weights, offset).loss * weights.sum()

    if smoothing := train_options.pop("label_smoothing", 0.0):
        encoded = encode_targets(y, len(y), classes, targets.weights, label_smoothing=smoothing)
    total = weights_of(np.flatnonzero(holder >= 0), X.shape[0], targets.weights).sum()

    def measure(values: list[float]) -> dict[float, float]:
        paths = [Path(values, l1_ratio)]
        scores = cross_validate(X, encoded, dealt, paths, summed_loss, progress=progress, **train_options)
        return dict(zip(values, (scores.sum(axis=0)[0] / total).tolist(), strict=True))

    return _widening_search(measure) if given is None else measure(given)
