"""SciPy's special functions, which take no output array, and its BLAS for the update."""

import numpy as np
from scipy import linalg, special

from ..cases import LEARNING_RATE, MOMENTUM


def softmax(z):
    return lambda: special.softmax(z, axis=1)


def log_softmax(z):
    return lambda: special.log_softmax(z, axis=1)


def logsumexp(z):
    return lambda: special.logsumexp(z, axis=1)


def cross_entropy(z, y):
    rows = np.arange(len(z))
    return lambda: -special.log_softmax(z, axis=1)[rows, y].mean()


def cross_entropy_gradient(z, y):
    rows = np.arange(len(z))

    def call():
        residuals = special.softmax(z, axis=1)
        residuals[rows, y] -= 1
        residuals /= len(z)
        return residuals

    return call


def sgd_update(parameters, gradient, velocity):
    parameters, velocity = parameters.copy(), velocity.copy()
    scal, axpy = linalg.get_blas_funcs(("scal", "axpy"), (parameters,))

    def call():
        axpy(gradient, scal(MOMENTUM, velocity))
        return axpy(velocity, parameters, a=-LEARNING_RATE), velocity

    return call
