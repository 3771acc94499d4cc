"""A pytest plug-in that puts our estimators in the place of scikit-learn's, inside its own test modules."""

import pytest
from sklearn import linear_model

import fastsoftmax


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """Only while a module is imported, so that scikit-learn itself stays as it is."""
    with pytest.MonkeyPatch.context() as patch:
        for name in "LogisticRegression", "LogisticRegressionCV":
            patch.setattr(linear_model, name, getattr(fastsoftmax, name))
        return (yield)
