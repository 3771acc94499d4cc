"""Softmax regression on Numba kernels, for multi-core CPUs."""

from fastsoftmax.kernels import (
    accumulate_gradient,
    cross_entropy,
    cross_entropy_gradient,
    log_softmax,
    logsumexp,
    loss_and_gradient,
    sgd_update,
    softmax,
)
from fastsoftmax.model import Model, load
from fastsoftmax.solvers.base import ConvergenceWarning
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.solvers.minibatch import SGD, Adam
from fastsoftmax.training import train, train_path

__version__ = "0.1.0"
__all__ = [
    "SGD",
    "Adam",
    "ConvergenceWarning",
    "Exact",
    "Model",
    "accumulate_gradient",
    "cross_entropy",
    "cross_entropy_gradient",
    "load",
    "log_softmax",
    "logsumexp",
    "loss_and_gradient",
    "sgd_update",
    "softmax",
    "train",
    "train_path",
]
