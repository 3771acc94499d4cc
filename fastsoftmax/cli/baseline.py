"""Mini-batch descent in vectorized NumPy: what the demo and the benchmarks time the trainer against."""

import numpy as np

from fastsoftmax.support.arrays import Array


def numpy_sgd(
    X: Array, y: Array, classes: int, *, learning_rate: float, batch_size: int, epochs: int
) -> tuple[Array, Array]:
    """Return (weights, bias) after unshuffled, unpenalised descent from zero, in X's dtype.

    Batches are views, the large arrays are allocated once, and the loss is never computed.
    """
    weights = np.zeros((X.shape[1], classes), X.dtype)
    bias = np.zeros(classes, X.dtype)
    step = np.empty_like(weights)
    buffer = np.empty((batch_size, classes), X.dtype)
    positions = np.arange(batch_size)
    for _ in range(epochs):
        for start in range(0, len(X), batch_size):
            batch = X[start : start + batch_size]
            rows = len(batch)
            scores = np.dot(batch, weights, out=buffer[:rows])
            scores += bias
            scores -= scores.max(axis=1, keepdims=True)
            residuals = np.exp(scores, out=scores)
            residuals /= residuals.sum(axis=1, keepdims=True)
            residuals[positions[:rows], y[start : start + rows]] -= 1
            residuals *= learning_rate / rows
            weights -= np.dot(batch.T, residuals, out=step)
            bias -= residuals.sum(axis=0)
    return weights, bias
