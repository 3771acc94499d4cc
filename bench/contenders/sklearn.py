"""The loss and gradient that scikit-learn's LogisticRegression hands to L-BFGS, and its predictions."""

import numpy as np
from sklearn._loss import HalfMultinomialLoss
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model._linear_loss import LinearModelLoss

from ..cases import with_parameters
from ..machine import THREADS


def loss_and_gradient(X, y, weights, bias):
    objective = LinearModelLoss(HalfMultinomialLoss(n_classes=len(bias)), fit_intercept=True)
    coefficients, y = np.vstack([weights, bias]).T, y.astype(X.dtype)

    def call():
        loss, gradient = objective.loss_gradient(coefficients, X, y, n_threads=THREADS)
        return loss, gradient[:, :-1].T, gradient[:, -1]

    return call


def predict_proba(X, weights, bias):
    estimator = with_parameters(LogisticRegression(), weights, bias)
    return lambda: estimator.predict_proba(X)


estimator_predict_proba = predict_proba
