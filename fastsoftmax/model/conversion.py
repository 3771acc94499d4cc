"""Between our form of a model and scikit-learn's.

For two classes scikit-learn fits one vector w, and softmax the columns -w/2 and w/2. They have w's L1 norm
but half its squared L2 norm, so the L2 term has to count twice.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require


def softmax_penalty(C: float, l1_ratio: float, classes: int) -> tuple[float, float]:
    """The C and l1_ratio at which `train` has scikit-learn's objective."""
    stretch = 2 - l1_ratio if classes == 2 else 1
    return C / stretch, l1_ratio / stretch


def sklearn_penalty(C: float, l1_ratio: float, classes: int) -> tuple[float, float]:
    """The inverse of `softmax_penalty`."""
    stretch = 2 / (1 + l1_ratio) if classes == 2 else 1
    return C * stretch, l1_ratio * stretch


def lines_of(weights: Array, bias: Array) -> tuple[Array, Array]:
    """`coef_` and `intercept_`. Two classes have one line: the second's less the first's."""
    coef = weights.T
    return (coef[1:] - coef[:1], bias[1:] - bias[:1]) if len(coef) == 2 else (coef, bias)


def as_sklearn(
    weights: Array,
    bias: Array,
    names: Sequence[str] | None,
    classes: Array,
    settings: dict[str, Any],
    steps: int,
) -> Any:
    """A model's parts as a plain LogisticRegression, whose classes are sorted."""
    order = np.argsort(classes)
    C, l1_ratio = sklearn_penalty(settings.get("C", 1.0), settings.get("l1_ratio", 0.0), len(classes))
    lines, fit_bias = lines_of(weights[:, order], bias[order]), settings.get("fit_bias", True)
    return fitted_sklearn(
        *lines, classes[order], names, steps, C=C, l1_ratio=l1_ratio, fit_intercept=fit_bias
    )


def fitted_sklearn(
    coef: Array,
    intercept: Array,
    classes: Array,
    names: Sequence[str] | None,
    steps: int,
    *,
    C: float,
    l1_ratio: float,
    **arguments: Any,
) -> Any:
    """A plain LogisticRegression, with copies of these values. Its arguments would refit them."""
    plain = require("sklearn.linear_model", "sklearn").LogisticRegression(**arguments)
    plain.set_params(l1_ratio=l1_ratio, solver="saga" if l1_ratio else "lbfgs")
    if hasattr(plain, "alpha"):  # from scikit-learn 1.10, which deprecates C
        plain.alpha, plain.solver_ = 1 / C, plain.solver
    elif plain.penalty == "deprecated":  # 1.8 and 1.9
        plain.C = C
    else:
        penalty = None if math.isinf(C) else {0.0: "l2", 1.0: "l1"}.get(l1_ratio, "elasticnet")
        plain.set_params(
            penalty=penalty, C=C if penalty else 1.0, l1_ratio=l1_ratio if penalty == "elasticnet" else None
        )
    plain.coef_ = np.array(coef, order="C")
    plain.intercept_ = np.array(intercept)
    plain.classes_ = np.array(classes)
    plain.n_features_in_, plain.n_iter_ = coef.shape[1], np.array([steps], np.int32)
    if names:
        plain.feature_names_in_ = np.array(names, object)
    return plain
