"""Softmax regression on Numba kernels, for multi-core CPUs.

The docstrings' examples assume `import fastsoftmax as fs` and `import numpy as np`.
"""

from typing import TYPE_CHECKING

from fastsoftmax.kernels import (
    accumulate_gradient,
    adam_update,
    cross_entropy,
    cross_entropy_and_gradient,
    cross_entropy_gradient,
    gradient_norms,
    log_softmax,
    logsumexp,
    loss_and_gradient,
    sgd_update,
    softmax,
    softmax_backward,
)
from fastsoftmax.model.evaluation import Evaluation
from fastsoftmax.model.model import Model, Record, load
from fastsoftmax.solvers.base import ConvergenceWarning
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.solvers.minibatch import SGD, Adam
from fastsoftmax.support.pickles import give_public_names, install_former_modules
from fastsoftmax.tables.encoding.choices import Encoding
from fastsoftmax.training.api import train, train_path

if TYPE_CHECKING:
    from fastsoftmax.estimator import LogisticRegression as LogisticRegression
    from fastsoftmax.estimator import LogisticRegressionCV as LogisticRegressionCV
    from fastsoftmax.estimator import SoftmaxRegression as SoftmaxRegression
    from fastsoftmax.estimator import SoftmaxRegressionCV as SoftmaxRegressionCV

__version__ = "0.1.0"
__all__ = [
    "SGD",
    "Adam",
    "ConvergenceWarning",
    "Encoding",
    "Evaluation",
    "Exact",
    "Model",
    "Record",
    "accumulate_gradient",
    "adam_update",
    "cross_entropy",
    "cross_entropy_and_gradient",
    "cross_entropy_gradient",
    "gradient_norms",
    "load",
    "log_softmax",
    "logsumexp",
    "loss_and_gradient",
    "sgd_update",
    "softmax",
    "softmax_backward",
    "train",
    "train_path",
]

install_former_modules()
give_public_names(globals()[name] for name in __all__)


def __getattr__(name: str) -> type:
    """The estimators load on first use, and stay out of `__all__`, because they need scikit-learn."""
    if name not in ("LogisticRegression", "LogisticRegressionCV", "SoftmaxRegression", "SoftmaxRegressionCV"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fastsoftmax import estimator

    return getattr(estimator, name)
