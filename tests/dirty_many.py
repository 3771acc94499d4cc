"""Seeded problems of 3,000 to 100,000 parameters: the faults of `dirty`, and some more, in five shapes."""

import math
from typing import NamedTuple

import dirty
import numpy as np
from scipy import sparse, special


class Many(NamedTuple):
    name: str
    X: sparse.csr_array
    y: np.ndarray  # labels, or soft targets
    options: dict
    table: int  # how many of the first columns are the dirty table
    anchors: np.ndarray | None = None  # for each row, one of its level that occurs with every label


# The first value, the range of values, and the typical difference.
PAIRS = [
    (1.6e9, 1e8, 1e4),
    (1.6e9, 1e8, 10.0),
    (1.6e12, 3e10, 1e3),
    (0, 3e5, 10.0),
    (0, 1e7, 3.0),
    (40, 2, 1e-4),
]


def start_and_end(random, X, y):
    """Times, odometers, balances or coordinates: two large columns whose difference is the signal."""
    origin, span, gap = PAIRS[random.integers(len(PAIRS))]
    start = origin + span * random.random(len(y))
    effects = random.standard_normal(y.max() + 1) * random.choice([0.05, 0.3, 1])
    gaps = gap * 10 ** random.uniform(-1, 1) * np.exp(effects[y] + 0.7 * random.standard_normal(len(y)))
    return np.column_stack([X, start, start + gaps])


def parts_and_total(random, X, y):
    """A total that exceeds the sum of its parts in a few rows of one class: separation by several columns."""
    parts = random.integers(0, 10 ** random.integers(1, 5), (len(y), random.integers(1, 4))).astype(float)
    total, rows = parts.sum(axis=1), np.flatnonzero(y == random.integers(y.max() + 1))
    total[random.choice(rows, random.choice([1, 3, 30]))] += random.integers(1, 5)
    return np.column_stack([X, parts, total])


FAULTS = [*dirty.FAULTS, start_and_end, start_and_end, start_and_end, parts_and_total]


def _labels(random, scores):
    y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    y[: scores.shape[1]] = np.arange(scores.shape[1])
    return y


def _table(random, rows, columns, classes):
    """Correlated columns in units of their own, and the scores that they give."""
    X = random.standard_normal((rows, columns))
    scores = X @ random.standard_normal((columns, classes)) * random.uniform(0.5, 3) / math.sqrt(columns)
    X += random.choice([0, 1, 5]) * random.standard_normal((rows, 1))
    return X * 10 ** random.uniform(-1, 2, columns), scores + random.standard_normal(classes) / 2


def _one_hot(level, levels):
    return sparse.csr_array((np.ones(len(level)), (np.arange(len(level)), level)), (len(level), levels))


def wide_counts(random, size):
    classes = random.integers(2, 6)
    X, scores = _table(random, random.integers(30, 200), random.integers(1, 6), classes)
    y = _labels(random, scores)
    return X, y, dirty.counts(random, y, size // classes), None


def one_hot(random, size):
    classes = random.integers(2, 7)
    levels = size // classes
    X, scores = _table(random, levels * random.integers(2, 6), random.integers(1, 6), classes)
    level = random.permutation(np.append(np.arange(levels), random.zipf(1.2, len(X) - levels) % levels))
    y = _labels(random, scores + random.standard_normal((levels, classes))[level] * random.random())
    return X, y, _one_hot(level, levels), None


def many_classes(random, size):
    size = min(size, 3000 + size // 12)
    columns = random.integers(max(20, size // 120), 130)
    classes = size // columns + 1
    X, scores = _table(random, classes * random.integers(3, 8), columns, classes)
    return X, _labels(random, scores), np.zeros((len(X), 0)), None


def soft_targets(random, size):
    X, y, rest, _ = many_classes(random, size)
    noise = random.standard_normal((len(y), y.max() + 1))
    return X, y, rest, special.softmax(random.uniform(2, 8) * np.eye(y.max() + 1)[y] + noise, axis=1)


def embeddings(random, size):
    size = min(size, 3000 + size // 16)
    classes = random.integers(8, 25)
    columns = size // classes
    rows = columns * random.integers(1, 8)
    X, scores = _table(random, rows, random.integers(1, 6), classes)
    factors = random.standard_normal((rows, columns))
    y = _labels(random, scores + factors[:, :20] @ random.standard_normal((20, classes)) / 2)
    spectrum = np.arange(1, columns + 1) ** -random.uniform(0.3, 1.2)
    return (
        X,
        y,
        (factors * spectrum) @ random.standard_normal((columns, columns)) + random.random(columns),
        None,
    )


SHAPES = [wide_counts, one_hot, many_classes, one_hot, soft_targets, wide_counts, embeddings]


def _with_every_label(X, y):
    """Repeat each level's first row with every label, so that the levels alone separate nothing."""
    classes, level = y.max() + 1, X.indices[X.indptr[1:] - 1]
    _, firsts, level = np.unique(level, return_index=True, return_inverse=True)
    rows = np.append(np.arange(len(y)), np.repeat(firsts, classes))
    return X[rows], np.append(y, np.tile(np.arange(classes), len(firsts))), firsts[level[rows]]


def generate(seed):
    random = np.random.default_rng([seed, 2])
    shape, penalty = SHAPES[seed % len(SHAPES)], list(dirty.PENALTIES)[seed // len(SHAPES) % 4]
    table, y, rest, soft = shape(random, int(3010 * 33 ** (random.random() ** 3)))
    faults = [FAULTS[i] for i in random.choice(len(FAULTS), random.integers(1, 3), replace=False)]
    for fault in faults:
        table = fault(random, table, y)
    X = sparse.hstack([sparse.csr_array(np.clip(table, -3e38, 3e38)), sparse.csr_array(rest)], "csr")
    if start_and_end not in faults:
        X = X.astype(np.float32).astype(float)
    anchors = None
    if shape is one_hot and penalty == "none":
        X, y, anchors = _with_every_label(X.sorted_indices(), y)
    options = {
        "C": math.inf if penalty == "none" else 10 ** random.uniform(-2, 3),
        "l1_ratio": dirty.PENALTIES[penalty],
    }
    names = [each.__name__.replace("_", " ") for each in (shape, *faults)]
    if random.random() < 0.2:
        options["sample_weight"] = 10 ** (random.uniform(-4, 4, len(y)) * random.random())
        names.append("extreme weights")
    if penalty != "none" and random.random() < 0.3:
        options |= (controls := dirty.controls(seed, X, y))
        names += controls
    name = f"{', '.join(names)}; {penalty}; {X.shape[0]} × {X.shape[1]} × {y.max() + 1}"
    return Many(name, X, y if soft is None else soft, options, table.shape[1], anchors)
