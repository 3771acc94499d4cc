"""The textbook's route for a batch of rows: all its scores, then their residuals, then more products.

It uses the weights where they lie. That suits a few rows, which would not repay packing them, and wide
models, whose products are best blocked for the caches as wholes.
"""

from typing import NamedTuple

from fastsoftmax.kernels.drivers.multiply import Product, multiply
from fastsoftmax.kernels.drivers.predict import LOG_PROBABILITIES, SCORES
from fastsoftmax.kernels.drivers.softmax import Job, Stack, run_cross_entropy, run_softmax
from fastsoftmax.kernels.drivers.sparse_multiply import (
    Pattern,
    add_turned_product,
    multiply_sparse,
    stored_range,
)
from fastsoftmax.kernels.micro.clipping import Clipping, clip_rows, is_wanted, length_of
from fastsoftmax.kernels.micro.masks import no_mask
from fastsoftmax.kernels.operands.matrices import Strided, turned
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import Floats, entry, inlined, serial
from fastsoftmax.kernels.runtime.pointers import null, present
from fastsoftmax.kernels.runtime.pool import parallel, team_within
from fastsoftmax.kernels.simd.vectors import (
    allocate,
    ceil_div,
    clear,
    lanes,
    minimum,
    on_stack,
    release,
    splat,
    store,
)

# The rows of one task that clips.
_CLIPPED_ROWS = 64
_softmax, _cross_entropy = run_softmax.function, run_cross_entropy.function


class Batch(NamedTuple):
    """It has at least one row and one class."""

    x: Strided  # if sparse, the contiguous stored values
    pattern: Pattern
    weights: Strided
    bias: Floats  # or null
    scores: Floats  # contiguous (rows, classes)
    rows: int
    features: int
    classes: int


class Gradients(NamedTuple):
    """Where they go. Each is contiguous, or null if it is not wanted."""

    weights: Floats
    adds: bool  # whether the weights' is added to what is there
    bias: Floats
    x: Floats
    scale: float
    clipping: Clipping


@inlined
def _nothing(like: Floats) -> Strided:
    return Strided(null(like), 0, 1)


@inlined
def _are_plausible(batch: Batch) -> bool:
    """False if x may not be finite, or the weights that were read may hold NaN.

    A flaw in x spoils its whole row of scores. Testing two spares a false alarm when the bias masks a class.
    """
    classes, flaws = batch.classes, False
    for r in range(batch.rows):
        row = batch.scores + r * classes
        flaws |= row[0] * 0.0 != 0 and row[classes - 1] * 0.0 != 0
    for i in range(classes * (batch.rows if present(batch.pattern.starts) else 1)):
        flaws |= batch.scores[i] != batch.scores[i]
    return not flaws


@serial
def _score(team: int, batch: Batch) -> bool:
    x, pattern, weights, bias, scores, rows, features, classes = batch
    job = Product(x, weights, Strided(bias, 0, 1), scores, rows, features, classes)
    if present(pattern.starts):
        multiply_sparse(team, job, pattern)
    else:
        multiply(team, job)
    return _are_plausible(batch)


@inlined
def _in_place(batch: Batch, per_row: Floats) -> Job:
    stack = Stack(batch.scores, 0, batch.classes, 1)
    return Job(stack, stack, per_row, 1, batch.rows, batch.classes)


@entry
def run_batch_prediction(team: int, batch: Batch, form: int) -> bool:
    """Fill the scores with one of the forms of `predict.py`. Return false if the input may be flawed."""
    plausible = _score(team, batch)
    if form != SCORES:
        team = team_within(team, batch.rows * batch.classes * costs.EXP_WORK)
        _softmax(team, _in_place(batch, null(batch.scores)), no_mask(), form == LOG_PROBABILITIES, 1.0)
    return plausible


@parallel
def _clip(task: int, worker: int, batch: Batch, clipping: Clipping) -> None:
    x, lengths, width = batch.x, on_stack(batch.scores), lanes(batch.scores)
    for first in range(task * _CLIPPED_ROWS, minimum((task + 1) * _CLIPPED_ROWS, batch.rows), width):
        count = minimum(width, batch.rows - first)
        store(lengths, splat(lengths, 0.0))
        for r in range(count):
            start, stored = (first + r) * x.down, batch.features
            if present(batch.pattern.starts):
                start, end = stored_range(batch.pattern, first + r)
                stored = end - start
            lengths[r] = length_of(x.data + start, x.across, stored, clipping.constant)
        residuals = Strided(batch.scores + first * batch.classes, batch.classes, 1)
        clip_rows(lengths, residuals, False, count, batch.classes, clipping.limit)
        if present(clipping.norms):
            for r in range(count):
                clipping.norms[first + r] = lengths[r]


@serial
def _summed_loss(team: int, batch: Batch, targets: Targets, scale: float) -> float:
    """Turn the scores into scaled residuals."""
    losses, total = allocate(batch.scores, batch.rows), 0.0
    _cross_entropy(team, _in_place(batch, losses), targets, null(losses), scale * targets.weight_unit, True)
    for r in range(batch.rows):
        total += losses[r]
    release(losses)
    return total * targets.weight_unit


@entry
def run_batch_gradient(team: int, batch: Batch, targets: Targets, out: Gradients) -> tuple[float, bool]:
    """Return the summed loss, and false if the input may be flawed."""
    x, pattern, weights, _, scores, rows, features, classes = batch
    plausible, residuals = _score(team, batch), Strided(scores, classes, 1)
    loss = _summed_loss(team_within(team, rows * classes * costs.EXP_WORK), batch, targets, out.scale)
    if is_wanted(out.clipping):
        _clip(team, ceil_div(rows, _CLIPPED_ROWS), batch, out.clipping)
    if present(out.weights):
        start = Strided(out.weights, classes, 1) if out.adds else _nothing(scores)
        job = Product(turned(x), residuals, start, out.weights, features, rows, classes)
        if present(pattern.starts):
            clear(out.weights, 0 if out.adds else features * classes)
            add_turned_product(job, pattern)
        else:
            multiply(team, job)
    if present(out.bias):
        one = on_stack(scores)
        one[0] = 1.0
        job = Product(Strided(one, 0, 0), residuals, _nothing(scores), out.bias, 1, rows, classes)
        multiply(team_within(team, rows * classes * costs.MEMORY_WORK), job)
    if present(out.x):
        multiply(team, Product(residuals, turned(weights), _nothing(scores), out.x, rows, classes, features))
    return loss, plausible
