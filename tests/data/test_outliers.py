"""The typical values by which outliers are told, against NumPy."""

import numpy as np
import pytest

import fastsoftmax as fs
from fastsoftmax.data.labels import encode_targets
from fastsoftmax.data.outliers import typical_values
from fastsoftmax.problem.objective import objective_of


def prepared(X, y):
    return fs.Exact()._prepare(objective_of(X, encode_targets(y, len(y), None)[1], y.max() + 1, True))


@pytest.mark.parametrize("rows", [2, 3, 17, 31, 200])
def test_typical_values_are_medians_of_distinct_distances(rows):
    X = np.random.default_rng(0).integers(-4, 9, (rows, 19)) * np.arange(19.0)
    centers, deviations = typical_values(prepared(X, np.arange(rows) % 2).data.first_block(), rows, True)
    for column, center, deviation in zip(X.T, centers, deviations, strict=True):
        distances = np.unique(abs(column - center))
        distances = distances[distances > 0]
        assert center == np.sort(column)[(rows - 1) // 2]
        assert deviation == (distances[(len(distances) - 1) // 2] if len(distances) else 0)
