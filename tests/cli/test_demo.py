import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastsoftmax
from fastsoftmax.cli.baseline import numpy_sgd


def test_the_demo_learns_as_well_as_numpy_and_reports_warming_up_apart(run):
    result = run("demo", "--rows", 2_000, "--features", 20)
    assert result.exit_code == 0
    accuracy = dict(re.findall(r"^(\w+) +[\d.]+ +([\d.]+)%$", result.stdout, re.MULTILINE))
    assert float(accuracy["fastsoftmax"]) > 75
    assert float(accuracy["fastsoftmax"]) == pytest.approx(float(accuracy["NumPy"]), abs=0.1)
    assert "times NumPy's speed" in result.stdout
    assert "of warming up" in result.stdout
    assert "compile" not in result.stdout + result.stderr


@pytest.mark.parametrize("batch_size", [1, 16, 200])
def test_the_numpy_baseline_does_the_same_work_as_the_trainer(batch_size):
    X, y = np.random.default_rng(0).standard_normal((101, 7)), np.arange(101) % 4
    options = {"learning_rate": 0.1, "batch_size": batch_size, "epochs": 3}
    model = fastsoftmax.train(X, y, solver=fastsoftmax.SGD(shuffle=False, **options), C=math.inf)
    weights, bias = numpy_sgd(X, y, 4, **options)
    assert_allclose(weights, model.weights, atol=1e-10)
    assert_allclose(bias, model.bias, atol=1e-10)
