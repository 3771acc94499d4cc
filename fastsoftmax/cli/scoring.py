"""A model's log-probabilities for a file of any length, a bounded batch at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax import Model, files
from fastsoftmax.cli.notes import features_of
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.simd.dtypes import computable

_BATCH_SCORES = 1 << 18


class Batch(NamedTuple):
    first_row: int
    log_probabilities: Array
    y: Array | None
    weights: Array | None


def score_file(model: Model, path: Path, *, test_split: bool, **columns: Any) -> Iterator[Batch]:
    """`columns` are the readers' options."""
    if not test_split:
        parts = files.stream_data(path, features=features_of(model), **columns)
    elif any(columns.get(name) for name in ("label", "drop", "weight")):
        raise ValueError("A test split is not a table, so --label, --drop and --weight do not apply to it.")
    elif (split := files.read_test_split(path)) is not None:
        parts = iter([split])
    else:
        raise ValueError(f"{path} has no test split. Leave out --test-split.")
    done, step = 0, max(1, _BATCH_SCORES // len(model.classes))
    for part in parts:
        for first in range(0, part.X.shape[0], step):
            rows = slice(first, first + step)
            scores = _score(model, part.X[rows], path, done)
            y, weights = (None if each is None else each[rows] for each in (part.y, part.weights))
            yield Batch(done, scores, y, weights)
            done += len(scores)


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
    for row in np.flatnonzero(~sound)[:1]:
        raise ValueError(
            f"Row {first_row + row + 1:,} of {path} has NaN, infinity or a value that overflows."
        )
    return scores
