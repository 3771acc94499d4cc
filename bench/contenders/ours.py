"""fastsoftmax, through its public functions with all their input checks."""

import itertools
import math

import numpy as np

import fastsoftmax

from ..cases import CLIP, LEARNING_RATE, MOMENTUM, WEIGHT_DECAY, with_parameters


def softmax(z):
    out = np.empty_like(z)
    return lambda: fastsoftmax.softmax(z, out=out)


def log_softmax(z):
    out = np.empty_like(z)
    return lambda: fastsoftmax.log_softmax(z, out=out)


def logsumexp(z):
    return lambda: fastsoftmax.logsumexp(z)


def cross_entropy(z, y):
    return lambda: fastsoftmax.cross_entropy(z, y)


def cross_entropy_gradient(z, y):
    out = np.empty_like(z)
    return lambda: fastsoftmax.cross_entropy_gradient(z, y, out=out)


def cross_entropy_with_gradient(z, y):
    out = np.empty_like(z)
    return lambda: fastsoftmax.cross_entropy_and_gradient(z, y, out=out)


def accumulate_gradient(X, y, weights, bias):
    gradients = np.zeros_like(weights), np.zeros_like(bias)
    return lambda: (fastsoftmax.accumulate_gradient(X, y, weights, bias, *gradients), *gradients)


def loss_and_gradient(X, y, weights, bias):
    return lambda: fastsoftmax.loss_and_gradient(X, y, weights, bias)


def predict_proba(X, weights, bias):
    model = fastsoftmax.Model(weights, bias, np.arange(len(bias)))
    return lambda: model.predict_proba(X)


def estimator_predict_proba(X, weights, bias):
    estimator = with_parameters(fastsoftmax.SoftmaxRegression(), weights, bias)
    return lambda: estimator.predict_proba(X)


def sgd_update(parameters, gradient, velocity):
    parameters, velocity = parameters.copy(), velocity.copy()

    def call():
        fastsoftmax.sgd_update(parameters, gradient, LEARNING_RATE, momentum=MOMENTUM, velocity=velocity)
        return parameters, velocity

    return call


def sgd_epoch(X, y, classes, batch_size):
    solver = fastsoftmax.SGD(LEARNING_RATE, batch_size=batch_size, epochs=1, shuffle=False)

    def call():
        model = fastsoftmax.train(X, y, solver=solver, C=math.inf, progress=False)
        return model.weights, model.bias

    return call


def causal_softmax(z, mask):
    out = np.empty_like(z)
    return lambda: fastsoftmax.softmax(z, where=mask, out=out)


def softmax_backward(p, grad):
    out = np.empty_like(p)
    return lambda: fastsoftmax.softmax_backward(p, grad, out=out)


def clipped_gradient(X, y, weights, bias):
    gradients = np.zeros_like(weights), np.zeros_like(bias)

    def call():
        fastsoftmax.accumulate_gradient(X, y, weights, bias, *gradients, clip=CLIP)
        return gradients

    return call


def head_gradients(X, y, weights, bias):
    grad_X = np.empty_like(X)
    return lambda: (*fastsoftmax.loss_and_gradient(X, y, weights, bias, grad_X=grad_X), grad_X)


def adam_update(params, grad):
    params, moments, steps = params.copy(), np.zeros((2, len(grad)), grad.dtype), itertools.count(1)

    def call():
        fastsoftmax.adam_update(params, grad, LEARNING_RATE, *moments, next(steps), weight_decay=WEIGHT_DECAY)
        return params, *moments

    return call
