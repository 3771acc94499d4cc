"""How dual ascent's rows exchange probability between their label and the other classes, as a bias would."""

from typing import NamedTuple

from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, Indices, entry, inlined
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.pool import parallel
from fastsoftmax.kernels.simd.dtypes import read_element
from fastsoftmax.kernels.simd.vectors import maximum, on_stack


class LabelRuns(NamedTuple):
    """Runs of rows that share a label, and each run's weighted sums, which have a number for each class."""

    classes: int
    rows: Indices
    starts: Indices  # of each run, and then the end
    excess: Doubles  # Σ residuals
    flows: Doubles  # Σ q of the label times q of the class


@inlined
def _probability(targets: Targets, classes: int, row: int, c: int, residual: float, like: Doubles) -> float:
    soft, target = targets.soft, 1.0 if c == targets.labels[row] else 0.0
    if present(soft.data):
        target = read_element(like, soft.kind, soft.data + row * soft.row_step + c * soft.column_step)
    return residual + (1 - targets.smoothing) * target + targets.smoothing / classes


@inlined
def _exchange(
    targets: Targets, classes: int, row: int, own: Floats, step: Doubles, weight: float, flows: Doubles
) -> None:
    """Add to the flows; or with a step, move the row's residuals."""
    label, given = targets.labels[row], 0.0
    held = maximum(_probability(targets, classes, row, label, own[label], flows), 0.0)
    for c in range(classes):
        exchange = 0.0 if c == label else held * _probability(targets, classes, row, c, own[c], flows)
        if present(step):
            own[c] += exchange * (step[c] - step[label])
            given += exchange * (step[c] - step[label])
        else:
            flows[c] += weight * exchange
    own[label] -= given


@parallel
def _balance_run(
    number: int, worker: int, first: int, targets: Targets, residuals: Floats, step: Doubles, runs: LabelRuns
) -> None:
    classes, run, both_sides = runs.classes, first + number, on_stack(residuals)
    excess, flows = runs.excess + run * classes, runs.flows + run * classes
    for i in range(runs.starts[run], runs.starts[run + 1]):
        row = runs.rows[i]
        weight, own = targets.weights[row] if present(targets.weights) else 1.0, both_sides
        if targets.sigmoid:  # it keeps the second class's residual alone
            own[0], own[1] = -residuals[row], residuals[row]
        else:
            own = residuals + row * classes
        _exchange(targets, classes, row, own, step, weight, flows)
        if targets.sigmoid:
            residuals[row] = own[1]
        for c in range(classes):
            excess[c] += weight * own[c]


@entry
def run_balance(
    team: int, targets: Targets, residuals: Floats, step: Doubles, runs: LabelRuns, first: int, end: int
) -> None:
    """Add to some runs' sums. With a step of the bias, first move the residuals by it, and sum no flows."""
    _balance_run(team, end - first, first, targets, residuals, step, runs)
