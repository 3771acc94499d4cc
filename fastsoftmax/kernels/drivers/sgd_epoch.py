"""Mini-batch steps, one after another, without returning to Python."""

from typing import NamedTuple

from fastsoftmax.kernels.drivers.gradient import (
    add_round,
    has_small_gradient,
    open_workspace,
    plain_round,
    sweep,
)
from fastsoftmax.kernels.drivers.update import MOST_DECAY, Rule, Step, run_update
from fastsoftmax.kernels.micro.tiles import Scales, plan_tiles
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.compiler import Doubles, Floats, entry, serial
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.runtime.pool import ALONE
from fastsoftmax.kernels.simd.vectors import ceil_div, lanes, load, minimum, release, store

# Up to this many rows, a plain step is added straight into the weights. Past it, summing is no slower.
DIRECT_ROWS = 64
# The weights' common factor is multiplied into them before it falls below this.
LEAST_FACTOR = 1 / 64
# An update of fewer parameters than this is not worth sharing.
SHARED_UPDATE_SIZE = 1 << 16

_update = run_update.function


class Batches(NamedTuple):
    first: int
    end: int
    size: int
    learning_rates: Doubles  # one for each batch
    steps_before: int
    mean_weight: float
    fit_bias: bool


@serial
def _multiply(weights: Floats, size: int, factor: float) -> None:
    if factor != 1.0:
        for v in range(size // lanes(weights)):
            store(weights + v * lanes(weights), load(weights + v * lanes(weights)) * factor)


@entry
def run_batches(
    team: int,
    rows: Rows,
    targets: Targets,
    batches: Batches,
    rule: Rule,
    parameters: Floats,
    gradient: Floats,
    tally: Doubles,
) -> None:
    """Take a step for each batch, and tally each batch's loss and errors before its step.

    A small plain step costs only the entries that its rows touch: the gradient is added straight into the
    weights, and their decay is kept as one factor beside them.
    """
    layout, count = rows.layout, minimum(batches.size, batches.end - batches.first)
    steps = ceil_div(batches.end - batches.first, batches.size)
    direct = not (present(rule.velocity) or present(rule.factors) or rule.l1 != 0) and (
        count <= DIRECT_ROWS or not has_small_gradient(rows)
    )
    for i in range(steps):
        direct = direct and batches.learning_rates[i] * rule.decay < MOST_DECAY
    tiling = plan_tiles(layout, count, present(targets.soft.data), parameters)
    space = open_workspace(team, rows, tiling, count, has_small_gradient(rows) and not direct, True)
    direct = direct and count <= space.round_tasks * space.task_rows
    factor, bias = 1.0, 1.0 if batches.fit_bias else 0.0
    for i in range(steps):
        first, rate = batches.first + i * batches.size, batches.learning_rates[i]
        end = minimum(first + batches.size, batches.end)
        mean = targets.weight_unit / ((end - first) * batches.mean_weight)
        if direct:
            decayed = factor * (1 - rate * rule.decay)
            scales = Scales(factor, -rate * mean / decayed, bias * decayed, False, 0.0)
            add_round(
                team, rows, targets, space, plain_round(first, end, parameters, scales, parameters), tally
            )
            factor = decayed
            if factor < LEAST_FACTOR:
                _multiply(parameters, layout.bias_start, factor)
                factor = 1.0
        else:
            job = plain_round(first, end, parameters, Scales(1.0, mean, bias, False, 0.0), gradient)
            sweep(team, rows, targets, space, job, tally)
            step = Step(
                parameters, gradient, layout.size, layout.bias_start, rate, batches.steps_before + i + 1
            )
            _update(team if layout.size >= SHARED_UPDATE_SIZE else ALONE, rule, step)
    _multiply(parameters, layout.bias_start, factor)
    release(space.tallies)
