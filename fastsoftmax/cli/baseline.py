"""Vectorized NumPy, to time the kernels and the trainer against: in place, and with one `exp` per score.

A kernel's function does the set-up that a careful user does once, and returns the call to time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array


def shift(z: Array, out: Array) -> Array:
    return np.subtract(z, z.max(axis=1, keepdims=True), out=out)


def exp_and_sum(shifted: Array, out: Array) -> Array:
    return np.exp(shifted, out=out).sum(axis=1, keepdims=True)


def softmax(z: Array) -> Callable[[], Array]:
    out = np.empty_like(z)
    return lambda: np.divide(out, exp_and_sum(shift(z, out), out), out=out)


def product_for(X: Any) -> Callable[..., Array]:
    """SciPy's sparse product takes no output array."""
    return np.matmul if isinstance(X, np.ndarray) else lambda left, right, out: left @ right


def summed_gradient(
    X: Any, y: Array, weights: Array, bias: Array, adjust: Callable[[Array], object] = lambda residuals: None
) -> Callable[[], tuple[Any, Array, Array]]:
    """`adjust` sees the residuals, and may change them."""
    buffer, rows = np.empty((X.shape[0], len(bias)), X.dtype), np.arange(X.shape[0])
    grad_weights, ones, product = np.empty_like(weights), np.ones(len(rows), X.dtype), product_for(X)

    def call() -> tuple[Any, Array, Array]:
        scores = product(X, weights, out=buffer)
        scores += bias
        target_scores = shift(scores, scores)[rows, y]
        totals = exp_and_sum(scores, scores)
        residuals = np.divide(scores, totals, out=scores)
        residuals[rows, y] -= 1
        loss = np.sum(np.log(totals[:, 0]) - target_scores)
        adjust(residuals)
        # A product with ones sums the columns faster than sum(axis=0), and loses fewer digits.
        return loss, product(X.T, residuals, out=grad_weights), ones @ residuals

    return call


def loss_and_gradient(X: Any, y: Array, weights: Array, bias: Array) -> Callable[[], tuple[Any, ...]]:
    summed = summed_gradient(X, y, weights, bias)

    def call() -> tuple[Any, ...]:
        loss, *gradients = summed()
        return loss / len(y), *(np.divide(each, len(y), out=each) for each in gradients)

    return call


def sgd_update(
    parameters: Array, gradient: Array, velocity: Array, learning_rate: float, momentum: float
) -> Callable[[], tuple[Array, Array]]:
    parameters, velocity, step = parameters.copy(), velocity.copy(), np.empty_like(velocity)

    def call() -> tuple[Array, Array]:
        np.add(np.multiply(velocity, momentum, out=velocity), gradient, out=velocity)
        np.subtract(parameters, np.multiply(velocity, learning_rate, out=step), out=parameters)
        return parameters, velocity

    return call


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
