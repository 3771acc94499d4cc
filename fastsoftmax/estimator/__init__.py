"""scikit-learn estimators over `train`. No other part of the package imports scikit-learn."""

from fastsoftmax.extras import require

require("sklearn", "sklearn")

from fastsoftmax.estimator.regression import SoftmaxRegression  # noqa: E402
from fastsoftmax.estimator.search import SoftmaxRegressionCV  # noqa: E402

__all__ = ["SoftmaxRegression", "SoftmaxRegressionCV"]
