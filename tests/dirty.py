"""Seeded problems with the faults of real tables. Every value is exact in float32."""

import math
from typing import NamedTuple

import numpy as np

PENALTIES = {"none": 0.0, "L2": 0.0, "L1": 1.0, "elastic net": 0.5}


class Dirty(NamedTuple):
    name: str
    X: np.ndarray
    y: np.ndarray
    options: dict  # for `train`, and for `problems.objective` but for fit_bias


def dummies(random, X, y):
    """A full set beside the bias, with rare levels, and often a class that one level never has."""
    levels = random.integers(2, 8)
    level = random.choice(levels, len(y), p=random.dirichlet(np.ones(levels)))
    if random.random() < 0.6:
        level[(level == 0) & (y == random.integers(y.max() + 1))] = 1
    return np.column_stack([X, np.eye(levels)[level]])


def _with_zeros(random, X, column):
    column[random.choice(len(X), random.choice([0, 1, 3, len(X) // 10, len(X) // 2]), replace=False)] = 0
    return np.column_stack([X, column])


def dates(random, X, y):
    start, unit = [(2020, 1), (20200101, 10000), (1.6e9, 3e6)][random.integers(3)]
    return _with_zeros(random, X, start + np.round(unit * (random.uniform(0, 4, len(y)) + y / 2)))


def coordinates(random, X, y):
    for degrees in (40.7, -74.0):
        X = _with_zeros(random, X, degrees + 0.05 * (random.standard_normal(len(y)) + random.random() * y))
    return X


def _spoil(random, X, values, counts):
    value = random.choice(values)
    for column in random.choice(X.shape[1], random.integers(1, min(X.shape[1], 3) + 1), replace=False):
        X[random.choice(len(X), random.choice(counts), replace=False), column] = value
    return X


def codes(random, X, y):
    return _spoil(random, X, [-999, 9999, -99999, 99999999, 2**31], [1, 2, 4, len(y) // 20, len(y) // 3])


def fill_values(random, X, y):
    return _spoil(random, X, [1e20, -1e30, 9.96921e36], [1, 1, 2, len(y) // 10, 2 * len(y) // 3])


def near_duplicates(random, X, y):
    closeness = random.choice([0, 1e-2, 1e-3, 1e-4, 1e-5])
    return np.column_stack([X, X[:, :1] + closeness * (random.standard_normal((len(y), 2)) + y[:, None] / 2)])


def heavy_tails(random, X, y):
    if random.random() < 0.5:
        return X * np.exp(random.uniform(1, 4) * random.standard_normal(X.shape))
    return np.column_stack([X, random.standard_t(random.uniform(0.4, 1.5), (len(y), 2)) * (1 + y[:, None])])


def mostly_constant(random, X, y):
    column = np.full(len(y), 10.0 ** random.integers(6))
    column[random.choice(len(y), random.integers(6), replace=False)] += random.choice([1, -1, 100])
    return np.column_stack([X, column])


def counts(random, y, columns):
    """Raw counts of words, of which each class has favourites."""
    rates = 1 / np.arange(1, columns + 1) ** 0.8 * np.exp(random.standard_normal((y.max() + 1, columns)))
    lengths = np.exp(random.uniform(0, 1.5) * random.standard_normal((len(y), 1))) * 10 ** random.uniform(
        0, 2
    )
    return random.poisson(rates[y] * lengths).astype(float)


FAULTS = [dummies, dates, coordinates, codes, fill_values, near_duplicates, heavy_tails, mostly_constant]


def generate(seed):
    """One or two faults on a small table; or for every eighth seed, one on wide counts."""
    random, wide = np.random.default_rng(seed), seed % 8 == 7
    penalty = list(PENALTIES)[seed // 8 % 4]
    rows, classes = random.integers(30, 60) if wide else random.integers(60, 400), random.integers(2, 6)
    X = random.standard_normal((rows, random.integers(1, 6)))
    scores = X @ random.standard_normal((X.shape[1], classes)) + random.standard_normal(classes) / 2
    y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    y[:classes] = np.arange(classes)
    X *= 10 ** random.uniform(-1, 2, X.shape[1])
    faults = [
        FAULTS[i] for i in random.choice(len(FAULTS), 1 if wide else random.integers(1, 3), replace=False)
    ]
    for fault in faults:
        X = fault(random, X, y)
    names = [fault.__name__.replace("_", " ") for fault in faults]
    if wide:
        X = np.column_stack([X, counts(random, y, 2800 // classes)])
    options = {
        "C": math.inf if penalty == "none" else 10 ** random.uniform(-2, 3),
        "l1_ratio": PENALTIES[penalty],
    }
    if weighted := random.random() < 0.2:
        options["sample_weight"] = 10 ** (random.uniform(-4, 4, rows) * random.random())
    names += ["wide counts"] * wide + ["extreme weights"] * weighted
    X = np.clip(X, -3e38, 3e38).astype(np.float32).astype(float)
    return Dirty(f"{', '.join(names)}; {penalty}", X, y, options)


def controls(seed, X, y):
    """One or more of an offset, penalty factors and the grouped penalty."""
    random, options = np.random.default_rng([seed, 1]), {}
    while not options:
        if random.random() < 0.4:
            spread, classes = random.choice([0.3, 1, 3]), y.max() + 1
            options["offset"] = random.normal(
                random.choice([0, 20]) * random.random(classes), spread, (len(y), classes)
            )
        if random.random() < 0.5:
            options["penalty_factor"] = 10 ** random.uniform(-2, 2, X.shape[1])
            options["penalty_factor"][
                random.choice(X.shape[1], min(random.integers(3), X.shape[1]), replace=False)
            ] = 0
        if random.random() < 0.5:
            options |= {"grouped": True, "l1_ratio": random.choice([1, 1, 0.5])}
    return options
