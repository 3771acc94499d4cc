"""How far, and which way, a step moves the scores, over every row."""

import numpy as np

from fastsoftmax.data.dataset import Dataset
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.predict import SCORES
from fastsoftmax.kernels.fitting.moves import run_largest_move
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.support.arrays import Array


def _block_move(block: Block, parameters: Array, step: Array) -> float:
    parameters, step, widest = aligned_copy(parameters), aligned_copy(step), 0.0
    for first, end in block.score_spans(block.row_work):
        scores, moves = block.numbers(parameters, first, end, SCORES), block.numbers(step, first, end, None)
        widest = max(widest, run_largest_move[step.dtype](*scores.shape, scores, moves))
    return widest


def largest_move(data: Dataset, parameters: Array, step: Array) -> float:
    """The most that a step changes one score of a row against another, where both have any probability."""
    if not step[: data.layout.bias_start].any():
        return float(np.ptp(data.layout.bias(step)))
    return max(data.each(_block_move, parameters, step))


def _block_margins(block: Block, direction: Array, present: Array) -> tuple[float, float]:
    direction, targets, gain, loss = aligned_copy(direction), block.targets, 0.0, 0.0
    for first, end in block.score_spans(block.row_work):
        moves, rows = block.numbers(direction, first, end, None), block.row_numbers(np.arange(first, end))
        wanted = (
            targets.labels[rows, None] == np.arange(len(present))
            if targets.soft.data is None
            else targets.soft.data[rows] > 0
        )
        margins = (moves.min(axis=1, where=wanted, initial=np.inf, keepdims=True) - moves)[:, present]
        gain, loss = max(gain, margins.max()), max(loss, -margins.min())
    return gain, loss


def margin_changes(data: Dataset, direction: Array, present: Array) -> tuple[float, float]:
    """The most that a direction widens, and narrows, the lead of a row's target over a present class."""
    gain, loss = np.max(list(data.each(_block_margins, direction, present)), axis=0)
    return float(gain), float(loss)


def count_signs(block: Block) -> tuple[Array]:
    """How many values are below and above zero, as (2, features, labels)."""
    counts, classes = np.zeros((2, *block.layout[:2])), block.layout.classes
    for rows, values in block.copied_runs():
        labels = block.targets.labels[rows]
        for side, signed in enumerate((values < 0, values > 0)):
            places, columns = signed.nonzero()
            np.add.at(counts[side].reshape(-1), columns * np.intp(classes) + labels[places], 1.0)
    return (counts,)
