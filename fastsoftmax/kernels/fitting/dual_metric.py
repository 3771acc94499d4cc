"""Dual ascent's metric, which changes after every sweep, and all that follows from it for each feature."""

from typing import NamedTuple

from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, entry
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.vectors import ceil_div, lanes, load, maximum, minimum, splat, sqrt, store

TASK_FEATURES = 1 << 13


class MetricShape(NamedTuple):
    """The metric is a scale times its shape, but at least the L2 penalty. The bias comes last."""

    length: int
    shape: Doubles
    ridges: Doubles
    kinks: Doubles  # the L1 penalty, or null
    reliefs: Doubles  # 1 / √(penalty factor); 0 for the bias


class MetricLines(NamedTuple):
    """Each has a number for each feature and the bias."""

    values: Floats
    rates: Floats  # their inverses
    thresholds: Floats  # null without an L1 penalty
    slack: Floats  # what the metric has over the L2 penalty, times the relief
    momenta: Floats
    carried: Floats  # the old metric over the new
    ridge_shares: Floats  # the L2 penalty over the new metric


@parallel
def _fill_lines(
    task: int,
    worker: int,
    given: MetricShape,
    old_scale: float,
    scale: float,
    momentum: float,
    out: MetricLines,
) -> None:
    first, end = task * TASK_FEATURES, minimum((task + 1) * TASK_FEATURES, given.length)
    for j in range(first, end, lanes(given.shape)):
        left = end - j
        shape, ridge = load(given.shape + j, left, 1.0), load(given.ridges + j, left)
        value = maximum(shape * scale, ridge)
        rate = 1.0 / value
        root = sqrt(ridge * rate)
        store(out.values + j, value, left)
        store(out.rates + j, rate, left)
        store(out.slack + j, (value - ridge) * load(given.reliefs + j, left), left)
        store(out.momenta + j, minimum((1.0 - root) / (1.0 + root), splat(root, momentum)), left)
        store(out.carried + j, maximum(shape * old_scale, ridge) * rate, left)
        store(out.ridge_shares + j, ridge * rate, left)
        if present(out.thresholds):
            store(out.thresholds + j, load(given.kinks + j, left) * rate, left)


@entry
def run_metric(
    team: int, given: MetricShape, old_scale: float, scale: float, momentum: float, out: MetricLines
) -> None:
    """A feature's momentum is at most Nesterov's for its own penalty and metric."""
    _fill_lines(team, ceil_div(given.length, TASK_FEATURES), given, old_scale, scale, momentum, out)
