"""Vectorized NumPy, in place: one `exp` per score, and no temporary the size of the scores."""

import numpy as np
from scipy import sparse

from fastsoftmax.cli.baseline import numpy_sgd

from ..cases import LEARNING_RATE, MOMENTUM


def _shift(z, out):
    return np.subtract(z, z.max(axis=1, keepdims=True), out=out)


def _exp_and_sum(shifted, out):
    return np.exp(shifted, out=out).sum(axis=1, keepdims=True)


def softmax(z):
    out = np.empty_like(z)
    return lambda: np.divide(out, _exp_and_sum(_shift(z, out), out), out=out)


def log_softmax(z):
    out, scratch = np.empty_like(z), np.empty_like(z)
    return lambda: np.subtract(out, np.log(_exp_and_sum(_shift(z, out), scratch)), out=out)


def logsumexp(z):
    scratch = np.empty_like(z)

    def call():
        peak = z.max(axis=1, keepdims=True)
        return (peak + np.log(_exp_and_sum(np.subtract(z, peak, out=scratch), scratch)))[:, 0]

    return call


def cross_entropy(z, y):
    normaliser, rows = logsumexp(z), np.arange(len(z))
    return lambda: np.mean(normaliser() - z[rows, y])


def cross_entropy_gradient(z, y):
    out, rows = np.empty_like(z), np.arange(len(z))

    def call():
        np.divide(out, _exp_and_sum(_shift(z, out), out) * len(z), out=out)
        out[rows, y] -= 1 / len(z)
        return out

    return call


def cross_entropy_with_gradient(z, y):
    out, rows = np.empty_like(z), np.arange(len(z))

    def call():
        target_scores = _shift(z, out)[rows, y]
        totals = _exp_and_sum(out, out)
        np.divide(out, totals * len(z), out=out)
        out[rows, y] -= 1 / len(z)
        return np.mean(np.log(totals[:, 0]) - target_scores), out

    return call


def _product_for(X):
    """SciPy's sparse product takes no output array."""
    return (lambda left, right, out: left @ right) if sparse.issparse(X) else np.matmul


def _summed_gradient(X, y, weights, bias):
    buffer, rows = np.empty((X.shape[0], len(bias)), X.dtype), np.arange(X.shape[0])
    grad_weights, ones, product = np.empty_like(weights), np.ones(len(rows), X.dtype), _product_for(X)

    def call():
        scores = product(X, weights, out=buffer)
        scores += bias
        target_scores = _shift(scores, scores)[rows, y]
        totals = _exp_and_sum(scores, scores)
        residuals = np.divide(scores, totals, out=scores)
        residuals[rows, y] -= 1
        loss = np.sum(np.log(totals[:, 0]) - target_scores)
        # A product with ones sums the columns faster than sum(axis=0), and loses fewer digits.
        return loss, product(X.T, residuals, out=grad_weights), ones @ residuals

    return call


def accumulate_gradient(X, y, weights, bias):
    summed = _summed_gradient(X, y, weights, bias)
    totals = np.zeros_like(weights), np.zeros_like(bias)

    def call():
        loss, *gradients = summed()
        return loss, *map(np.add, totals, gradients, totals)

    return call


def loss_and_gradient(X, y, weights, bias):
    summed = _summed_gradient(X, y, weights, bias)
    return lambda: tuple(part / len(y) for part in summed())


def predict_proba(X, weights, bias):
    buffer, product = np.empty((X.shape[0], len(bias)), X.dtype), _product_for(X)

    def call():
        scores = product(X, weights, out=buffer)
        scores += bias
        return np.divide(scores, _exp_and_sum(_shift(scores, scores), scores), out=scores)

    return call


estimator_predict_proba = predict_proba


def sgd_update(parameters, gradient, velocity):
    parameters, velocity, step = parameters.copy(), velocity.copy(), np.empty_like(velocity)

    def call():
        np.add(np.multiply(velocity, MOMENTUM, out=velocity), gradient, out=velocity)
        np.subtract(parameters, np.multiply(velocity, LEARNING_RATE, out=step), out=parameters)
        return parameters, velocity

    return call


def sgd_epoch(X, y, classes, batch_size):
    return lambda: numpy_sgd(X, y, classes, learning_rate=LEARNING_RATE, batch_size=batch_size, epochs=1)
