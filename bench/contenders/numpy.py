"""Vectorized NumPy, in place: one `exp` per score, and no temporary the size of the scores."""

import itertools

import numpy as np

from fastsoftmax.cli import baseline
from fastsoftmax.cli.baseline import exp_and_sum, numpy_sgd, product_for, shift, summed_gradient

from ..cases import CLIP, LEARNING_RATE, MOMENTUM, WEIGHT_DECAY

softmax, loss_and_gradient = baseline.softmax, baseline.loss_and_gradient


def log_softmax(z):
    out, scratch = np.empty_like(z), np.empty_like(z)
    return lambda: np.subtract(out, np.log(exp_and_sum(shift(z, out), scratch)), out=out)


def logsumexp(z):
    scratch = np.empty_like(z)

    def call():
        peak = z.max(axis=1, keepdims=True)
        return (peak + np.log(exp_and_sum(np.subtract(z, peak, out=scratch), scratch)))[:, 0]

    return call


def cross_entropy(z, y):
    normaliser, rows = logsumexp(z), np.arange(len(z))
    return lambda: np.mean(normaliser() - z[rows, y])


def cross_entropy_gradient(z, y):
    out, rows = np.empty_like(z), np.arange(len(z))

    def call():
        np.divide(out, exp_and_sum(shift(z, out), out) * len(z), out=out)
        out[rows, y] -= 1 / len(z)
        return out

    return call


def cross_entropy_with_gradient(z, y):
    out, rows = np.empty_like(z), np.arange(len(z))

    def call():
        target_scores = shift(z, out)[rows, y]
        totals = exp_and_sum(out, out)
        np.divide(out, totals * len(z), out=out)
        out[rows, y] -= 1 / len(z)
        return np.mean(np.log(totals[:, 0]) - target_scores), out

    return call


def accumulate_gradient(X, y, weights, bias):
    summed = summed_gradient(X, y, weights, bias)
    totals = np.zeros_like(weights), np.zeros_like(bias)

    def call():
        loss, *gradients = summed()
        return loss, *map(np.add, totals, gradients, totals)

    return call


def predict_proba(X, weights, bias):
    buffer, product = np.empty((X.shape[0], len(bias)), X.dtype), product_for(X)

    def call():
        scores = product(X, weights, out=buffer)
        scores += bias
        return np.divide(scores, exp_and_sum(shift(scores, scores), scores), out=scores)

    return call


estimator_predict_proba = predict_proba


def sgd_update(parameters, gradient, velocity):
    return baseline.sgd_update(parameters, gradient, velocity, LEARNING_RATE, MOMENTUM)


def sgd_epoch(X, y, classes, batch_size):
    return lambda: numpy_sgd(X, y, classes, learning_rate=LEARNING_RATE, batch_size=batch_size, epochs=1)


def causal_softmax(z, mask):
    out, penalty = np.empty_like(z), np.where(mask, 0, -np.inf).astype(z.dtype)
    rows = out.reshape(-1, z.shape[-1])

    def call():
        np.add(z, penalty, out=out)
        np.divide(rows, exp_and_sum(shift(rows, rows), rows), out=rows)
        return out

    return call


def softmax_backward(p, grad):
    out = np.empty_like(p)
    return lambda: np.multiply(
        np.subtract(grad, np.einsum("ij,ij->i", p, grad)[:, None], out=out), p, out=out
    )


def clipped_gradient(X, y, weights, bias):
    def clip(residuals):
        norms = np.sqrt((np.einsum("ij,ij->i", X, X) + 1) * np.einsum("ij,ij->i", residuals, residuals))
        residuals *= (CLIP / np.maximum(norms, CLIP))[:, None]

    summed, totals = (
        summed_gradient(X, y, weights, bias, clip),
        (np.zeros_like(weights), np.zeros_like(bias)),
    )
    return lambda: tuple(map(np.add, totals, summed()[1:], totals))


def head_gradients(X, y, weights, bias):
    grad_X = np.empty_like(X)
    summed = summed_gradient(
        X, y, weights, bias, lambda residuals: np.matmul(residuals, weights.T, out=grad_X)
    )
    return lambda: tuple(part / len(y) for part in (*summed(), grad_X))


def adam_update(params, grad):
    params, (first, second, room), steps = (
        params.copy(),
        np.zeros((3, len(grad)), grad.dtype),
        itertools.count(1),
    )

    def call():
        step = next(steps)
        for mean, value, beta in ((first, grad, 0.9), (second, np.square(grad, out=room), 0.999)):
            mean -= value
            mean *= beta
            mean += value
        np.add(np.sqrt(np.divide(second, 1 - 0.999**step, out=room), out=room), 1e-8, out=room)
        np.multiply(np.divide(first, room, out=room), LEARNING_RATE / (1 - 0.9**step), out=room)
        np.subtract(np.multiply(params, 1 - LEARNING_RATE * WEIGHT_DECAY, out=params), room, out=params)
        return params, first, second

    return call
