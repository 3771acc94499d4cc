"""scikit-learn's own checks, with no expected failures."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastsoftmax import SoftmaxRegression, SoftmaxRegressionCV


@pytest.mark.filterwarnings("ignore:The least populated class")
@parametrize_with_checks([SoftmaxRegression(), SoftmaxRegressionCV(Cs=[0.1, 10.0], cv=3)])
def test_scikit_learn_accepts(estimator, check):
    check(estimator)
