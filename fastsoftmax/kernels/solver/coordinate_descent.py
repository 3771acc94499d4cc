"""Coordinate descent on a sampled Hessian of sparse rows, over a short list of parameters."""

from typing import NamedTuple

from fastsoftmax.kernels.micro.sparse_products import column_at, entries_of, value_at
from fastsoftmax.kernels.operands.rows import Rows
from fastsoftmax.kernels.runtime.compiler import Doubles, Indices, Labels, entry, float64_entry, inlined
from fastsoftmax.kernels.runtime.pointers import present
from fastsoftmax.kernels.solver.hessian_products import Entries


class Incidence(NamedTuple):
    """For each listed parameter, the entries whose scores it moves, from starts[j] up to starts[j + 1]."""

    starts: Indices
    entries: Labels = None
    rows: Labels = None  # positions
    values: Doubles = None


class Quadratic(NamedTuple):
    """In the step s: slopes · s + (s Hessian s + Σ ridges s²) / 2, with lows <= s <= highs."""

    length: int
    slopes: Doubles
    ridges: Doubles
    lows: Doubles
    highs: Doubles


@inlined
def _note(incidence: Incidence, j: int, e: int, row: int, value: float) -> None:
    if j >= 0:
        if present(incidence.values):
            place = incidence.starts[j]
            incidence.entries[place], incidence.rows[place], incidence.values[place] = e, row, value
        incidence.starts[j] += 1


@entry
def run_incidence(rows: Rows, entries: Entries, numbers: Labels, incidence: Incidence) -> None:
    """Move each column's start on by its length, filling it on the way unless there is only `starts`.

    `numbers` has each parameter's place in the list, or -1.
    """
    for i in range(rows.order.length):
        first_value, end_value = entries_of(rows, i)
        for stored in range(first_value, end_value):
            column = column_at(rows, stored)
            line, value = numbers + column * rows.layout.pitch, value_at(rows, stored, column)
            for e in range(entries.starts[i], entries.starts[i + 1]):
                _note(incidence, line[entries.classes[e]], e, i, value)
        for e in range(entries.starts[i], entries.starts[i + 1]):
            _note(incidence, numbers[rows.layout.bias_start + entries.classes[e]], e, i, 1.0)


@float64_entry
def run_sweep(
    entries: Entries, curvatures: Doubles, incidence: Incidence, model: Quadratic, everything: bool,
    step: Doubles, moves: Doubles, means: Doubles,
) -> float:  # fmt: skip
    """Minimise the model along each coordinate in turn, and return how far it fell.

    Coordinates at a bound are passed over unless `everything`. `moves` follows the step's change of each
    entry's score, and `means` their mean in each row.
    """
    fall = 0.0
    for j in range(model.length):
        if not everything and (step[j] == model.lows[j] or step[j] == model.highs[j]):
            continue
        slope, curvature = model.slopes[j] + model.ridges[j] * step[j], model.ridges[j]
        for place in range(incidence.starts[j], incidence.starts[j + 1]):
            e, row, x = incidence.entries[place], incidence.rows[place], incidence.values[place]
            slope += x * entries.weights[row] * entries.probabilities[e] * (moves[e] - means[row])
            curvature += x * x * curvatures[e]
        wanted = step[j] - slope / curvature if curvature > 0 else step[j]
        wanted = (
            model.lows[j] if wanted < model.lows[j] else model.highs[j] if wanted > model.highs[j] else wanted
        )
        change, step[j] = wanted - step[j], wanted
        fall -= change * (slope + change * curvature / 2)
        for place in range(incidence.starts[j], incidence.starts[j + 1] if change else 0):
            e, move = incidence.entries[place], change * incidence.values[place]
            moves[e] += move
            means[incidence.rows[place]] += move * entries.probabilities[e]
    return fall
