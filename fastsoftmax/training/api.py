"""The public ways to fit a model: at one value of C, or along a path of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.data.frames import is_frame
from fastsoftmax.data.labels import ClassWeight
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.rows import NonFiniteError
from fastsoftmax.model.model import Model
from fastsoftmax.solvers.base import Solver
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.solvers.minibatch import SGD, Adam
from fastsoftmax.support.storage import PathLike
from fastsoftmax.tables.encoding.choices import Encoding
from fastsoftmax.training import tables
from fastsoftmax.training.inputs import Validation
from fastsoftmax.training.starts import penalty_options
from fastsoftmax.training.trainer import Callback, Trainer, checked_C

SOLVERS: dict[str, Any] = {"exact": Exact, "sgd": SGD, "adam": Adam}


def _trainer(X: Any, y: ArrayLike, encoding: Encoding | None, **options: Any) -> Trainer:
    if isinstance(name := options["solver"], str):
        checks.one_of("solver", name, tuple(SOLVERS))
        options["solver"] = SOLVERS[name]()
    X, y, options = tables.encoded(X, y, encoding, options)
    try:
        return Trainer(X, y, **options)
    except NonFiniteError as error:
        if is_frame(X):
            error.add_note("To have a data frame's gaps filled, pass encoding=Encoding().")
        raise


def train(
    X: Any,
    y: ArrayLike,
    *,
    encoding: Encoding | None = None,
    solver: Solver | str = Exact(),
    C: float | None = None,
    l1_ratio: float | None = None,
    fit_bias: bool = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    label_smoothing: float = 0.0,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    grouped: bool | None = None,
    classes: ArrayLike | None = None,
    start: Model | None = None,
    validation: Validation | None = None,
    patience: int | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
    threads: int | None = None,
    checkpoint: PathLike | None = None,
) -> Model:
    """Fit softmax regression. By default it returns the optimum, with no tuning or scaling.

    With s the sample weights and S their sum, the objective is

        Σ s loss / S + ((1 - l1_ratio) ‖weights‖² / 2 + l1_ratio ‖weights‖₁) / (C S)

    Parameters
    ----------
    X : array_like, sparse matrix or data frame of shape (rows, features)
        It is never changed. A memory map, an h5py, Zarr or Dask array, or a list of shards is read a block
        at a time.
    y : array_like of shape (rows,) or (rows, classes)
        Labels of any type, or target probabilities.
    encoding : Encoding, optional
        How a data frame's columns become features. A frame with any column that is not numbers gets
        `Encoding()`, which takes categories, gaps and identifiers as they come. One of numbers alone is a
        matrix.
    solver : Exact, SGD or Adam, default Exact()
        `Exact` finds the optimum. The others run for a number of epochs. "exact", "sgd" and "adam" name
        each with its defaults.
    C : float, default 1
        The inverse strength of the penalty; `math.inf` for none.
    l1_ratio : float, default 0
        0 for an L2 penalty, 1 for L1, and between for the elastic net.
    fit_bias : bool, default True
        If false, the bias stays zero.
    sample_weight : array_like of shape (rows,), optional
        A factor on each row's loss. A row of weight 0 is as if deleted.
    class_weight : dict or "balanced", optional
        From label to weight. It multiplies the sample weights.
    label_smoothing : float, default 0
        The share of each target that is spread over all classes.
    offset : array_like of shape (rows, classes), optional
        Added to the scores. Predictions then need one too.
    penalty_factor : array_like of shape (features,), optional
        A factor on both parts of each feature's penalty; 0 leaves it unpenalised. For a table that is
        encoded, give one for each column.
    grouped : bool, default False
        Let the L1 part take each feature in or out for all classes at once.
    classes : array_like of shape (classes,), optional
        The labels in the order of the model's columns; by default those in y, sorted.
    start : Model, optional
        A model to continue from. Its C, l1_ratio, grouped and penalty_factor stay unless they are given.
        `Exact` needs rows of all its classes. Labels that it lacks become new classes.
    validation : tuple, optional
        (X, y), which sample_weight and offset may follow. It is scored into each `Record`.
    patience : int, optional
        Stop once the validation loss has not fallen for so many epochs or iterations, and return the weights
        that had the least.
    callback : callable, optional
        Gets each `Record`, and stops the fit by returning True. Any other result is ignored.
    progress : bool, optional
        Show a bar. By default one appears on a terminal or in a notebook, once the fit is slow.
    threads : int, optional
        The most threads to use; by default all.
    checkpoint : path, optional
        A file to save the fit in as it goes, and to resume from if it exists.

    Returns
    -------
    Model
        Check its `converged`. If `Exact` falls short, it also gives a `ConvergenceWarning`.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> model = fs.train(X, y)
    >>> model.converged, model.predict([[0.5], [2.5]]).tolist()
    (True, ['low', 'high'])
    """
    penalty = penalty_options(start, C=C, l1_ratio=l1_ratio, grouped=grouped, penalty_factor=penalty_factor)
    chosen_C = penalty.pop("C")
    trainer = _trainer(
        X,
        y,
        encoding,
        solver=solver,
        fit_bias=fit_bias,
        sample_weight=sample_weight,
        class_weight=class_weight,
        label_smoothing=label_smoothing,
        offset=offset,
        classes=classes,
        start=start,
        validation=validation,
        patience=patience,
        callback=callback,
        progress=progress,
        threads=threads,
        **penalty,
    )
    return trainer.fit(chosen_C, checkpoint)


def train_path(
    X: Any,
    y: ArrayLike,
    Cs: Iterable[float] | int | None = None,
    *,
    encoding: Encoding | None = None,
    solver: Solver | str = Exact(),
    l1_ratio: float | None = None,
    fit_bias: bool = True,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    label_smoothing: float = 0.0,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    grouped: bool | None = None,
    classes: ArrayLike | None = None,
    start: Model | None = None,
    validation: Validation | None = None,
    patience: int | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
    threads: int | None = None,
    checkpoint: PathLike | None = None,
) -> list[Model]:
    """Fit one model for each value of C.

    The fits run from the strongest penalty to the weakest, each starting from those before. The options that
    are not listed here are those of `train`.

    Parameters
    ----------
    X : array_like, sparse matrix or data frame of shape (rows, features)
        It is never changed. A memory map, an h5py, Zarr or Dask array, or a list of shards is read a block
        at a time.
    y : array_like of shape (rows,) or (rows, classes)
        Labels of any type, or target probabilities.
    Cs : iterable of float, or int, optional
        The values of C. For a count, or by default 50, it finds a rising range of its own. Under L1 that
        starts where the first weight enters.
    checkpoint : path, optional
        Each fit has its own file, whose name ends in its place among the Cs.

    Returns
    -------
    list of Model
        In the order of `Cs`. If the callback stops a fit, the values of C above it get no model.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["low", "low", "high", "high"]
    >>> models = fs.train_path(X, y, [0.1, 10], l1_ratio=1)
    >>> [bool(model.weights.any()) for model in models]
    [False, True]
    """
    if isinstance(Cs, Iterable):
        Cs = [checked_C(C) for C in Cs]
    elif not (Cs is None or isinstance(Cs, int | np.integer)):
        raise TypeError(f"Cs must be a list of values of C, a count or None, but is {Cs!r}.")
    penalty = penalty_options(start, l1_ratio=l1_ratio, grouped=grouped, penalty_factor=penalty_factor)
    trainer = _trainer(
        X,
        y,
        encoding,
        solver=solver,
        fit_bias=fit_bias,
        sample_weight=sample_weight,
        class_weight=class_weight,
        label_smoothing=label_smoothing,
        offset=offset,
        classes=classes,
        start=start,
        validation=validation,
        patience=patience,
        callback=callback,
        progress=progress,
        threads=threads,
        **penalty,
    )
    values = Cs if isinstance(Cs, list) else trainer.range_of_C(Cs)
    models = dict(trainer.fit_path(values, checkpoint))
    return [models[place] for place in sorted(models)]
