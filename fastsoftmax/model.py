"""A trained model, and what it predicts."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax import model_file
from fastsoftmax.data.labels import encode_targets
from fastsoftmax.data.matrices import column_names
from fastsoftmax.kernels import checks, predictions
from fastsoftmax.kernels.blocks import Block
from fastsoftmax.kernels.layout import Array, lay_out
from fastsoftmax.kernels.targets import Targets
from fastsoftmax.storage import PathLike


class Record(NamedTuple):
    """One epoch or iteration of a fit. Losses and errors are weighted means."""

    step: int
    seconds: float
    objective: float
    loss: float
    error: float
    validation_loss: float | None = None
    validation_error: float | None = None


class Evaluation(NamedTuple):
    loss: float
    error: float


@dataclass(eq=False, repr=False)
class Model:
    """Softmax regression: weights (features, classes), bias (classes,), and each column's label."""

    weights: Array
    bias: Array
    classes: Array
    _: KW_ONLY
    feature_names: tuple[str, ...] | None = None
    converged: bool = False
    history: list[Record] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        features, classes = np.shape(self.weights)
        return f"<Model: {features} features, {classes} classes, converged={self.converged}>"

    def _check_columns(self, X: Any) -> Any:
        names, X = column_names(X), checks.features(X)
        if X.shape[1] != len(self.weights):
            raise ValueError(f"X has {X.shape[1]} features, but the model has {len(self.weights)}.")
        if names and self.feature_names and names != self.feature_names:
            found, wanted = next(
                pair for pair in zip(names, self.feature_names, strict=True) if pair[0] != pair[1]
            )
            raise ValueError(
                f"X has column {found!r} where the model has {wanted!r}. Pass X[list(model.feature_names)]."
            )
        return X

    def _prepare(self, X: Any, targets: Targets | None = None) -> tuple[Block, Array]:
        weights, classes = checks.numbers("weights", self.weights), len(self.classes)
        checks.shaped("weights", weights, (X.shape[1], max(classes, 1)), "(features, classes)")
        checks.shaped("bias", np.asarray(self.bias), (classes,), "one entry for each class")
        dtype = np.promote_types(checks.working_dtype(X.dtype), checks.working_dtype(weights.dtype))
        layout = lay_out(*weights.shape, checks.is_sparse(X), dtype.itemsize)
        return Block(X, layout, targets), layout.pack(weights, self.bias, dtype)

    def _predict(self, X: Any, form: int | None) -> Array:
        block, parameters = self._prepare(self._check_columns(X))
        return block.predict(parameters, form)

    def decision_function(self, X: Any) -> Array:
        """The scores X @ weights + bias, as (rows, classes)."""
        return self._predict(X, predictions.SCORES)

    def predict_proba(self, X: Any) -> Array:
        """Probabilities as (rows, classes), with columns in the order of `classes`."""
        return self._predict(X, predictions.PROBABILITIES)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of the probabilities, accurate where those would round to 0 or 1."""
        return self._predict(X, predictions.LOG_PROBABILITIES)

    def predict(self, X: Any) -> Array:
        """Each row's likeliest label."""
        return np.asarray(self.classes)[self._predict(X, None)]

    def evaluate(self, X: Any, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> Evaluation:
        """The mean cross-entropy, and the share of rows whose likeliest class is wrong."""
        X = self._check_columns(X)
        if not X.shape[0]:
            raise ValueError("X has no rows to evaluate on.")
        _, targets = encode_targets(y, X.shape[0], self.classes, sample_weight)
        block, parameters = self._prepare(X, targets)
        sums, total = (
            block.sums(parameters),
            block.count if targets.weights is None else targets.weights.sum(),
        )
        return Evaluation(float(sums.loss / total), float(sums.errors / total))

    def save(self, path: PathLike) -> None:
        """Write the model to one .npz file, for `load`. A write that fails leaves the old file whole."""
        model_file.write(
            path, model_file.Contents(*(getattr(self, name) for name in model_file.Contents._fields))
        )


def load(path: PathLike) -> Model:
    """Read what `Model.save` wrote. A truncated, foreign or newer file raises ValueError."""
    model = Model(**model_file.read(path)._asdict())
    model.history = [Record(*row) for row in model.history]
    return model
