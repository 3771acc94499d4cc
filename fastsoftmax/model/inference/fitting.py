"""From a model and its data to a summary, or to the reason why there can be none."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastsoftmax.data.labels import Encoded
from fastsoftmax.kernels.api import checks
from fastsoftmax.model.inference import moments
from fastsoftmax.model.inference.optimum import (
    Independent,
    Likelihood,
    NotOptimalError,
    Optimum,
    independent_columns,
    without_redundant,
)
from fastsoftmax.model.inference.summary import Summary
from fastsoftmax.problem.objective import objective_of
from fastsoftmax.problem.scaled_objective import ScaledObjective, refine, survey
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.solvers.exact.plan import MOST_LISTED
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.warning import warn_caller

# A coefficient runs away if the flat directions have this share of its squared length in a whitened basis.
_RUNAWAY_SHARE = 1e-8
# A column's float32 rounding may gain this much log-likelihood for each class, by chance.
_ROUNDING_GAIN = 10
_REFIT = "Refit with no penalty: C=math.inf, or -C inf on the command line."


def refuse_settings(settings: dict[str, Any], shape: tuple[int, ...]) -> None:
    if (size := (shape[0] + 1) * shape[1]) > MOST_LISTED:
        raise ValueError(
            f"A summary takes at most {MOST_LISTED:,} parameters, but ({shape[0]:,} features + 1) × "
            f"{shape[1]:,} classes is {size:,}. Fit fewer features or classes."
        )
    if settings.get("C", math.inf) < math.inf and any(settings.get("penalty_factor", [1])):
        raise ValueError(
            "The model has a penalty, which shrinks its coefficients and voids their standard errors. "
            f"{_REFIT}"
        )
    if settings.get("label_smoothing"):
        raise ValueError(
            "The model has label_smoothing, so it is no maximum-likelihood fit. Refit without that."
        )


def _not_converged(settings: dict[str, Any]) -> ValueError:
    weighted = " with the fit's sample_weight" if settings.get("sample_weight") else ""
    by_class = ""
    if settings.get("class_weight"):
        by_class = " Refit without class_weight, for a class's weight is no frequency."
    return ValueError(
        "The model has not converged on these data, so its standard errors would mean nothing. Pass "
        f"exactly the rows that it was fitted to{weighted}, or refit on these with the exact solver and no "
        f"penalty.{by_class}"
    )


def _imprecise(objective: ScaledObjective, names: Sequence[str]) -> ValueError:
    cause = "Some columns nearly repeat others, as a year's powers do. Centre or drop them."
    if len(objective.far):
        value, row = objective.furthest_value(column := int(objective.far[0]))
        cause = f"Column {names[column]!r} has the outlier {value:.10g} in row {row}. Replace it."
    return ValueError(f"float64's digits are too few for standard errors on these data. {cause}")


def _place_of(reference: Any, classes: Array) -> int:
    labels = classes.tolist()
    if reference is not None and reference not in labels:
        raise ValueError(f"reference is {reference!r}, which is not among the classes {labels[:10]}.")
    return 0 if reference is None else labels.index(reference)


def _null_loss(objective: ScaledObjective, reference: int, columns: Independent) -> float:
    """Of the model with a bias alone; or with nothing, if the columns cannot make a constant."""
    if not columns.has_constant:
        return objective.data.sums(objective.zeros()).loss
    if objective.data.targets.offsets is None:
        return -float(objective.shares @ np.log(objective.shares))
    objective.prepare_start(parameters := objective.zeros(), objective.penalty(math.inf, 0.0))
    bias, features = objective.layout.bias(parameters), objective.layout.features
    start = np.tile(np.delete(bias - bias[reference], reference), (features + 1, 1))
    null = Likelihood(objective, reference, np.array([features]), columns.gram).maximise(start)
    return math.nan if null is None else null.loss


def _optimum(
    objective: ScaledObjective,
    parameters: Array,
    reference: int,
    columns: Independent,
    settings: dict[str, Any],
) -> Optimum | None:
    """Go on from the model, which must already be within what `converged` promises."""
    layout, loss = objective.layout, objective.data.sums(parameters).loss
    stacked = np.vstack([layout.weights(parameters), layout.bias(parameters)])
    start = without_redundant(columns, np.delete(stacked - stacked[:, [reference]], reference, axis=1))
    tol = max(Exact().tol, settings.get("solver", {}).get("tol", 0))
    allowed = 10 * tol * (loss if loss > tol else 1)
    try:
        optimum = Likelihood(objective, reference, columns.kept, columns.gram).maximise(start, loss - allowed)
    except NotOptimalError:
        raise _not_converged(settings) from None
    dropped = columns.rounded * layout.classes
    return (
        optimum
        if optimum and optimum.loss <= loss + allowed + _ROUNDING_GAIN * dropped / objective.rows
        else None
    )


def summarise(
    X: Any,
    y: Encoded,
    weights: Array,
    bias: Array,
    settings: dict[str, Any],
    feature_names: Sequence[str] | None,
    categories: Sequence[range],
    reference_label: Any,
    robust: bool,
    level: float,
) -> Summary:
    level, reference = checks.in_range("level", level, 0, 1, ends="()"), _place_of(reference_label, y.classes)
    refuse_settings(settings, weights.shape)
    if (frequencies := y.targets.weights) is None and settings.get("sample_weight"):
        raise ValueError(
            "The model was fitted with sample weights, so pass them here too: sample_weight, or --weight."
        )
    if frequencies is not None and (abs(frequencies - frequencies.round()) > 1e-6).any():
        warn_caller(
            "A summary takes weights as numbers of observations, but these are not whole. With survey or "
            "normalised weights, its standard errors and tests are wrong.",
            UserWarning,
        )
    if not (X.shape[0] and np.isfinite(weights).all() and np.isfinite(bias).all()):
        raise ValueError("A summary needs rows, and a model whose weights are finite.")
    (features, classes), fit_bias = weights.shape, settings.get("fit_bias", True)
    names = (*(feature_names or (f"x{number}" for number in range(features))), "bias")
    # The bias is always measured, for the null model's sake.
    objective = replace(
        refine(survey(objective_of(X, y.targets, classes, fit_bias), narrow=False)), fit_bias=True
    )
    if len(objective.absent):
        label = y.classes.tolist()[objective.absent[0]]
        raise ValueError(
            f"y has no row of the class {label!r}, so it has no finite coefficients. Refit without it."
        )
    columns = independent_columns(objective, fit_bias, categories)
    if not len(columns.kept):
        raise ValueError("Every column is zero and there is no bias, so there is nothing to summarise.")
    parameters = objective.parameters_of(weights.astype(np.float64), bias.astype(np.float64))
    if (optimum := _optimum(objective, parameters, reference, columns, settings)) is None:
        raise _imprecise(objective, names)

    data, others = objective.data, np.delete(np.arange(classes), reference)
    root = optimum.root / math.sqrt(data.total_weight)
    if robust:
        middle = optimum.root.T @ moments.score_products(data, optimum.parameters, others) @ optimum.root
        variances, axes = np.linalg.eigh(middle)
        root = root @ (axes * np.sqrt(np.maximum(variances, 0)))
    effects, gradient = moments.marginal_effects(data, optimum.parameters, others)
    effect_errors = np.linalg.norm(gradient.reshape(-1, len(root)) @ root, axis=1).reshape(effects.shape)

    def uncentred(matrix: Array) -> Array:
        by_class = matrix.reshape(classes - 1, features + 1, matrix.shape[1]).copy()
        if objective.center is not None:
            by_class[:, -1] -= objective.center @ by_class[:, :-1]
        return by_class.reshape(matrix.shape)

    def by_column(vector: Array) -> Array:
        return vector.reshape(classes - 1, features + 1).T

    flat, whole = (np.square(uncentred(each)).sum(axis=1) for each in (optimum.flat, optimum.basis))
    separated, omitted = flat > _RUNAWAY_SHARE * whole, ~np.isin(np.arange(features + 1), columns.kept)
    unknown, root = separated | np.tile(omitted, classes - 1), uncentred(root)
    covariance, coefficients = root @ root.T, uncentred(optimum.coefficients.T.reshape(-1, 1))[:, 0]
    covariance[unknown] = covariance[:, unknown] = coefficients[unknown] = math.nan
    unknown_effects = by_column(unknown)[:-1].any(axis=1)
    effects[unknown_effects] = effect_errors[unknown_effects] = math.nan
    return Summary(
        names=names,
        all_classes=y.classes.copy(),
        reference=y.classes.tolist()[reference],
        coefficients=by_column(coefficients),
        covariance=covariance,
        is_separated=by_column(separated),
        redundant=tuple(names[j] for j in np.setdiff1d(np.flatnonzero(omitted[:-1]), columns.bases)),
        base_levels=tuple(names[column] for column in columns.bases),
        rows=data.count,
        marginal_effects=effects,
        marginal_standard_errors=effect_errors,
        observations=float(data.total_weight),
        log_likelihood=-data.total_weight * optimum.loss,
        null_log_likelihood=-data.total_weight * _null_loss(objective, reference, columns),
        parameters=len(columns.kept) * (classes - 1),
        lr_df=(len(columns.kept) - columns.has_constant) * (classes - 1),
        robust=bool(robust),
        level=level,
    )
