"""Offsets past 2³¹ elements. These need about 10 GB, so they run only with `pytest -m huge`."""

import numpy as np
import pytest
import reference as ref

import fastsoftmax as fs

pytestmark = pytest.mark.huge
WIDTH = 1000
# The rows past the mark differ from all before it, so an offset that wraps reads the wrong values.
HEAD, TAIL = 2**31 // WIDTH + 1, 5000


def test_softmax_in_place():
    first, last = ref.normal(WIDTH, np.float32), ref.normal((TAIL, WIDTH), np.float32, seed=1)
    z = np.empty((HEAD + TAIL, WIDTH), np.float32)
    z[:HEAD], z[HEAD:] = first, last
    fs.softmax(z, out=z)
    for extreme in (z[:HEAD].min(axis=0), z[:HEAD].max(axis=0)):
        ref.assert_close(extreme, ref.softmax(first), np.float32)
    ref.assert_close(z[HEAD:], ref.softmax(last), np.float32)


def test_the_gradient_a_fit_and_predictions_on_bytes():
    random = np.random.default_rng(0)
    X, y = np.zeros((HEAD + TAIL, WIDTH), np.uint8), np.zeros(HEAD + TAIL, np.int64)
    y[HEAD:] = random.integers(1, 3, TAIL)
    X[HEAD:] = random.integers(2, size=(TAIL, WIDTH))
    X[np.arange(HEAD, len(X)), y[HEAD:]] = 255
    weights, bias = ref.normal((WIDTH, 3), np.float32, scale=0.01), np.zeros(3, np.float32)

    _, gradient, _ = fs.loss_and_gradient(X, y, weights, bias, reduction="sum")
    _, expected, _ = ref.loss_and_gradient(X[HEAD:], y[HEAD:], weights, bias, reduction="sum")
    ref.assert_close(gradient, expected, np.float32)

    model = fs.train(X, y, solver=fs.SGD(0.01, batch_size=4096, epochs=1))
    np.testing.assert_array_equal(model.predict(X), y)
