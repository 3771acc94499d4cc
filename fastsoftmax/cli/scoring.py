"""A model's log-probabilities for a file of any length, a bounded batch at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax import Model
from fastsoftmax.cli import terminal
from fastsoftmax.cli.notes import expectations
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array, first_true
from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables import readers
from fastsoftmax.tables.encoding.encoder import Irregularities
from fastsoftmax.tables.readers.records import Request

_BATCH_SCORES = 1 << 18


class Batch(NamedTuple):
    first_row: int
    log_probabilities: Array
    y: Array | None
    weights: Array | None
    ids: list[Any] | None
    class_names: list[str] | None
    untyped: bool


def score_file(model: Model, path: Path, *, test_split: bool, **columns: Any) -> Iterator[Batch]:
    """`columns` are the readers' options. At the end it says which cells were unlike training's."""
    encoder, bare, seen = model._encoder, model._bare(), Irregularities()
    if not test_split:
        parts = readers.stream_data(path, **expectations(model), **columns)
        if readers.has_test_split(path, **columns):
            terminal.say(f"These are the training rows of {path}. Add --test-split for its test rows.")
    elif flags := " and ".join(map(spelled, Request(**columns).column_options)):
        raise ValueError(f"A test split is not a table, so {flags} cannot apply to it.")
    elif (split := readers.read_test_split(path, **columns)) is not None:
        parts, bare = iter([split]), model
    else:
        raise ValueError(f"{path} has no test split. Leave out --test-split.")
    done, step = 0, max(1, _BATCH_SCORES // len(model.classes))
    for part in parts:
        X = encoder.encode(part.table, seen) if encoder and part.table else part.X
        columns_of_rows = part.y, part.weights, part.ids and part.ids.cells()
        for first in range(0, X.shape[0], step):
            rows = slice(first, first + step)
            scores = _score(bare, X[rows], path, done)
            beside: Any = (None if each is None else each[rows] for each in columns_of_rows)
            yield Batch._make([done, scores, *beside, part.class_names, part.untyped])
            done += len(scores)
    for sentence in seen.sentences():
        terminal.say(sentence)


def _score(model: Model, X: Any, path: Path, first_row: int) -> Array:
    """The log-probabilities. A bad row is named by its place in the file, not in the batch."""
    try:
        scores = model.predict_log_proba(X)
        sound = np.isfinite(scores).all(axis=1)
    except ValueError:
        with np.errstate(all="ignore"):
            sound = np.isfinite((computable(X) * 0).sum(axis=1))
        if sound.all():
            raise
    row = first_true(np.logical_not(sound))
    if row is not None:
        raise ValueError(
            f"Row {first_row + row + 1:,} of {path} has NaN, infinity or a value that overflows."
        )
    return scores
