"""From the arguments of `train` to one checked problem, which the layers below take as it is."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.data import frames
from fastsoftmax.data.labels import Encoded, class_totals, encode_targets, labels_in
from fastsoftmax.data.matrices import open_rows
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.blocks import Sums
from fastsoftmax.model.conversion import sklearn_penalty
from fastsoftmax.model.model import Model
from fastsoftmax.problem.objective import Objective, objective_of
from fastsoftmax.solvers.base import Names, Solver
from fastsoftmax.support.arrays import Array, first_true
from fastsoftmax.training.starts import classes_with, empty_classes, grown, refuse_lost_classes

Validation = (
    tuple[Any, ArrayLike]
    | tuple[Any, ArrayLike, ArrayLike | None]
    | tuple[Any, ArrayLike, ArrayLike | None, ArrayLike]
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """All that stays the same from one value of C to the next."""

    objective: Objective
    l1_ratio: float
    grouped: bool
    start: Model | None  # for rows that are already encoded
    validation: Validation | None
    classes: Array
    empty_classes: Array  # the numbers of those of which no row has ever been seen
    feature_names: tuple[str, ...] | None
    names: Names  # for messages
    weighting: dict[str, Any]  # the options that weighted or smoothed the targets
    controls: dict[str, Any]  # those of offset, grouped and penalty_factor that are in use

    def model_of(self, objective: Objective, parameters: Array) -> Model:
        """The parameters may be those of any form of the objective."""
        return Model(*objective.model_of(parameters), self.classes.copy(), feature_names=self.feature_names)

    def settings(self, solver: Solver) -> dict[str, Any]:
        """The options other than C and the controls, in the types that JSON has."""
        class_weight = self.weighting.get("class_weight")
        if isinstance(class_weight, Mapping):
            class_weight = {str(label): float(weight) for label, weight in class_weight.items()}
        options = {
            name: each.item() if isinstance(each, np.generic) else each for name, each in vars(solver).items()
        }
        return {
            "l1_ratio": float(self.l1_ratio),
            "fit_bias": self.objective.fit_bias,
            "sample_weight": self.weighting.get("sample_weight") is not None,
            "class_weight": class_weight,
            "label_smoothing": float(self.weighting.get("label_smoothing", 0.0)),
            "solver": {"name": type(solver).__name__, **options},
        }


def evaluate(model: Model, X: Any, y: ArrayLike, weights: Any = None, offset: Any = None) -> Sums:
    """Take a validation set's parts by position."""
    return model._measure(X, y, weights, offset)


@contextlib.contextmanager
def blaming(argument: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"With {argument}: {error}") from None


def _check_types(solver: Solver, start: Model | None, validation: Validation | None, grouped: bool) -> None:
    if not isinstance(solver, Solver):
        raise TypeError(
            f"solver must be Exact(...), SGD(...), Adam(...) or the name of one, but is {solver!r}."
        )
    if not (start is None or isinstance(start, Model)):
        raise TypeError(f"start must be a Model, but is a {type(start).__name__}.")
    if not (validation is None or (isinstance(validation, tuple | list) and len(validation) in (2, 3, 4))):
        raise TypeError("validation must be a pair (X, y), which sample_weight and offset may follow.")
    if not isinstance(grouped, bool | np.bool_):
        raise TypeError(f"grouped must be True or False, but is {grouped!r}.")
    if grouped and not solver._takes_groups:
        name = type(solver._described).__name__
        hint = "" if start is None else " A start's grouped penalty stays unless grouped or l1_ratio is off."
        raise ValueError(f"{name} cannot honour grouped=True. Use Exact().{hint}")


def _checked_start(
    start: Model, classes: ArrayLike | None, y: ArrayLike | Encoded, rows: int, weights: Any
) -> Model:
    """With the classes of the fit."""
    if not (np.isfinite(start.weights).all() and np.isfinite(start.bias).all()):
        raise ValueError("the model has weights that are not finite.")
    if classes is not None:
        return grown(start, np.array(classes))
    return start if isinstance(y, Encoded) else grown(start, classes_with(start, labels_in(y, rows, weights)))


def _checked_factors(penalty_factor: ArrayLike, features: int) -> Array:
    factors = checks.numbers("penalty_factor", penalty_factor).astype(np.float64)
    checks.shaped("penalty_factor", factors, (features,), "one number for each feature")
    feature = first_true(~((factors >= 0) & (factors < math.inf)))
    if feature is not None:
        raise ValueError(
            f"penalty_factor has {factors[feature]:g} for feature {feature}, but must be finite and at "
            "least 0. To exclude a feature, drop its column."
        )
    return factors


def _with_checked_validation(problem: Problem, validation: Validation) -> Problem:
    """Score it once now, so that a fault in it does not cost the first iteration."""
    if "offset" in problem.controls and len(validation) < 4:
        raise ValueError("With offset, validation must be (X, y, sample_weight, offset).")
    with frames.naming_columns(problem.names.features), blaming("validation"):
        blank = problem.model_of(problem.objective, problem.objective.zeros())
        checked: Any = (blank._check_columns(validation[0]), *validation[1:])
        evaluate(blank, *checked)
    return replace(problem, validation=checked)


def build_problem(
    X: Any,
    y: ArrayLike | Encoded,
    solver: Solver,
    *,
    l1_ratio: float = 0.0,
    fit_bias: bool = True,
    classes: ArrayLike | None = None,
    start: Model | None = None,
    validation: Validation | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    grouped: bool = False,
    column_names: Sequence[str] | None = None,
    sklearn_C: bool = False,
    **weighting: Any,
) -> Problem:
    """The options are those of `train`, and two more, which only change messages.

    `column_names` name the features if X has lost its own names. With `sklearn_C`, messages give C as
    scikit-learn means it. An encoded y brings its classes and weights; the options for those are then only
    recorded.
    """
    _check_types(solver, start, validation, grouped)
    l1_ratio = checks.in_range("l1_ratio", l1_ratio, 0, 1, ends="[]")

    feature_names = frames.column_names(X)
    with contextlib.nullcontext() if start is None else blaming("start"):
        rows = open_rows(X) if start is None else start._check_columns(X)
        if not rows.shape[0]:
            raise ValueError("X has no rows to train on.")
        if start is not None:
            start = _checked_start(start, classes, y, rows.shape[0], weighting.get("sample_weight"))
            classes, feature_names = start.classes, start.feature_names or feature_names
        encoded = y if isinstance(y, Encoded) else encode_targets(y, rows.shape[0], classes, **weighting)
        labels, targets = encoded.offset_by(offset)
        empty = np.flatnonzero(class_totals(targets, len(labels)) == 0)
        if start is not None:
            if solver._finds_optimum and not isinstance(y, Encoded):
                refuse_lost_classes(start, empty)
            empty = np.intersect1d(empty, empty_classes(start))
    if len(labels) < 2:
        raise ValueError(f"y has only one class, {labels.tolist()[0]!r}, but a classifier needs two.")

    C_factor = sklearn_penalty(1.0, l1_ratio, len(labels))[0] if sklearn_C else 1.0
    names = Names(feature_names or column_names, labels, C_factor)
    # A start's own factors are in its order of features already.
    if start is None or penalty_factor is not start.settings.get("penalty_factor"):
        penalty_factor = frames.factors_by_feature(penalty_factor, X, names.features)
    factors = None if penalty_factor is None else _checked_factors(penalty_factor, rows.shape[1])
    # Only those in use are settings, so that a checkpoint without them matches a fit without them.
    controls = {
        "offset": targets.offsets is not None,
        "grouped": bool(grouped),
        "penalty_factor": factors is not None and factors.tolist(),
    }
    problem = Problem(
        objective=objective_of(rows, targets, len(labels), bool(fit_bias), factors),
        l1_ratio=l1_ratio,
        grouped=bool(grouped),
        start=start,
        validation=None,
        classes=labels,
        empty_classes=empty,
        feature_names=feature_names,
        names=names,
        weighting=weighting,
        controls={name: value for name, value in controls.items() if value},
    )
    return problem if validation is None else _with_checked_validation(problem, validation)
