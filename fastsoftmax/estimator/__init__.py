"""scikit-learn estimators over `train`."""

from fastsoftmax.estimator import release as _release  # noqa: F401  # first, for its errors
from fastsoftmax.estimator.regression import LogisticRegression, SoftmaxRegression
from fastsoftmax.estimator.search import LogisticRegressionCV, SoftmaxRegressionCV
from fastsoftmax.support.pickles import give_public_names

__all__ = ["LogisticRegression", "LogisticRegressionCV", "SoftmaxRegression", "SoftmaxRegressionCV"]

give_public_names(globals()[name] for name in __all__)
