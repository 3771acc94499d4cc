"""Data frames' columns, in messages."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastsoftmax.kernels.operands.rows import NonFiniteError
from fastsoftmax.warning import warn_caller


def is_frame(X: object) -> bool:
    return hasattr(X, "columns") and hasattr(X, "dtypes") and not hasattr(X, "dask")


def column_names(X: object) -> tuple[str, ...] | None:
    """A data frame's column names, if they are all text."""
    if not hasattr(X, "columns"):
        return None
    names = tuple(X.columns)
    return names if names and all(isinstance(name, str) for name in names) else None


@contextlib.contextmanager
def naming_columns(names: Sequence[str] | None) -> Iterator[None]:
    """Kernels know a column only by its number."""
    try:
        yield
    except NonFiniteError as error:
        raise error.naming(names) from None


@contextlib.contextmanager
def converting(X: Any) -> Iterator[None]:
    """If a frame cannot be turned into numbers, say which column is at fault."""
    try:
        yield
    except (TypeError, ValueError) as error:
        for name in X.columns if is_frame(X) else ():
            try:
                np.asarray(X[name], object).astype(np.float64)
            except (TypeError, ValueError) as fault:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"X's column {name!r} must hold real numbers: {fault}") from None
        raise


def warn_of_categories(X: Any) -> None:
    if is_frame(X):
        kinds = zip(X.columns, X.dtypes, strict=True)
        if names := [name for name, dtype in kinds if type(dtype).__name__ == "CategoricalDtype"]:
            warn_caller(
                f"X's category columns {names[:10]} are read as numbers, with one weight for all levels. "
                "Encode them with pandas.get_dummies, or convert them to float if that is meant.",
                UserWarning,
            )
