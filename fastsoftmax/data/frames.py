"""Data frames of any library: their columns' names, matching those to a model's, and their numbers."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastsoftmax.data.lazy import computed
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.rows import NonFiniteError
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.warning import warn_caller

# A stored value also needs an index, so a fuller matrix is no smaller for being sparse.
_MOST_SPARSE_SHARE = 0.5


def is_frame(X: object) -> bool:
    return type(X) is not np.ndarray and (hasattr(type(X), "columns") or hasattr(X, "columns"))


def is_arrow(frame: object) -> bool:
    """A Table or a RecordBatch, whose `columns` are the values and not their names."""
    return hasattr(type(frame), "column_names")


def column_labels(X: Any) -> list[Any] | None:
    """A data frame's keys, of whatever type. None for any other X."""
    if not is_frame(X):
        return None
    if hasattr(type(X), "collect"):
        raise TypeError(
            f"X is a lazy frame ({type(X).__name__}), whose rows may come in another order each time that it "
            "runs. Collect the whole frame first, as in `frame = frame.collect()`, and take X and y from it."
        )
    return list(X.column_names if is_arrow(X) else X.columns)


def column_types(X: Any) -> dict[Any, Any]:
    """A data frame's own types, by key. Any other X has none."""
    if (labels := column_labels(X)) is None:
        return {}
    return dict(zip(labels, X.schema.types if is_arrow(X) else getattr(X, "dtypes", ()), strict=False))


def _are_numbers(labels: Sequence[Any]) -> bool:
    return all(isinstance(label, int | np.integer) and not isinstance(label, bool) for label in labels)


def _are_positions(labels: Sequence[Any]) -> bool:
    """Whether they only count the columns, as pandas does for a table with no names."""
    return _are_numbers(labels) and all(label == labels[0] + at for at, label in enumerate(labels))


def column_names(X: object) -> tuple[str, ...] | None:
    """A data frame's column names as text, unless it has none but 0, 1, 2 and so on."""
    labels = column_labels(X)
    return None if labels is None or _are_positions(labels) else tuple(map(str, labels))


def _places(names: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """Where each wanted name is, if both have the same names, each once."""
    places = {name: at for at, name in enumerate(names)}
    if len(places) == len(names) == len(wanted) and places.keys() == set(wanted):
        return [places[name] for name in wanted]
    return None


def feature_order(argument: str, labels: Sequence[Any], features: Sequence[str] | None) -> list[int] | None:
    """Where each of a model's features is among an argument's labels. None if they stay as they are."""
    names, features = list(map(str, labels)), features or ()
    if names == list(features):
        return None
    if (places := _places(names, features)) is not None:
        return places
    if _are_positions(labels):
        return None
    if _are_numbers(labels) and not any(map(str.isdecimal, features)):
        if _are_positions(sorted(labels)):
            raise ValueError(
                f"{argument} is numbered {', '.join(names[:10])}, out of order, but the model's features "
                f"have no such names. Sort it by those numbers, or pass np.asarray({argument})."
            )
        return None
    if not features:
        return None
    missing, extra = Counter(features) - Counter(names), Counter(names) - Counter(features)
    if missing or extra:
        raise ValueError(
            f"{argument} has {list(extra)[:10]} where the model has the features {list(missing)[:10]}. "
            f"Give it the model's names, or to match by position pass np.asarray({argument})."
        )
    raise ValueError(
        f"{argument} is in another order than the model's features, and has the name "
        f"{Counter(names).most_common(1)[0][0]!r} more than once. Put it in the order of model.feature_names."
    )


def factors_by_feature(penalty_factor: Any, X: Any, features: Sequence[str] | None) -> Any:
    """In the order of a model's features. A pandas Series has its own names; others follow X's columns."""
    if penalty_factor is None:
        return None
    labels = list(penalty_factor.index) if hasattr(penalty_factor, "iloc") else []
    if _are_positions(labels):
        labels = column_labels(X) or []
    if not labels or not features or np.shape(penalty_factor) != (len(features),):
        return penalty_factor
    order = feature_order("penalty_factor", labels, features)
    return penalty_factor if order is None else np.asarray(penalty_factor)[order]


def by_class(values: Array, given: Any, classes: Array) -> Array:
    """(rows, classes) values in the classes' order, if their frame has a column named for each class."""
    places = _places(column_names(given) or (), list(map(str, classes.tolist())))
    return values if places is None or places == sorted(places) else values[:, places]


def _is_sparse(dtype: Any) -> bool:
    return type(dtype).__name__ == "SparseDtype"


def has_sparse_columns(X: Any) -> bool:
    return is_frame(X) and any(map(_is_sparse, getattr(X, "dtypes", ())))


def _stored_cells(column: Any) -> tuple[Array, Array]:
    """The rows of a pandas column that may not be zero, and their values."""
    if _is_sparse(column.dtype) and checks.numbers("X", column.dtype.fill_value) == 0:
        return column.array.sp_index.indices, checks.numbers("X", column.array.sp_values)
    values = checks.numbers("X", column)  # any other fill value stands for itself, NaN included
    rows = np.flatnonzero(values)
    return rows, values[rows]


def _sparse_matrix(frame: Any) -> Any:
    """A pandas frame that has sparse columns as a SciPy matrix, or as an array if that is as small."""
    from scipy import sparse

    rows, values = zip(*(_stored_cells(column) for _, column in frame.items()), strict=True)
    dtypes = {each.dtype for each in values}
    if len(dtypes) > 1 and np.dtype(bool) in dtypes:  # as for a dense frame, whose cells are then objects
        dtypes.add(np.dtype(np.float64))
    if np.dtype(np.float16) in dtypes:  # SciPy has none
        dtypes.add(np.dtype(np.float32))
    starts = np.cumsum([0, *map(len, rows)])
    data = np.concatenate(values, dtype=np.result_type(*dtypes))
    matrix = sparse.csc_matrix((data, np.concatenate(rows), starts), frame.shape)
    return matrix if len(data) <= _MOST_SPARSE_SHARE * frame.size else matrix.toarray()


def matrix_of(frame: Any) -> Any:
    """A data frame of numbers as a checked matrix."""
    frame = computed("X", frame)
    with converting(frame):
        return checks.features(_sparse_matrix(frame) if has_sparse_columns(frame) else frame)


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
    labels = column_labels(X) or ()
    try:
        yield
    except (TypeError, ValueError) as error:
        for name in labels:
            try:
                np.asarray(X[name], object).astype(np.float64)
            except (TypeError, ValueError) as fault:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"X's column {name!r} must hold real numbers: {fault}") from None
        raise


def warn_of_categories(X: Any) -> None:
    kinds = ((name, type(dtype).__name__) for name, dtype in column_types(X).items())
    if names := [name for name, kind in kinds if kind in ("CategoricalDtype", "DictionaryType")]:
        warn_caller(
            f"X's category columns {names[:10]} are read as numbers, with one weight for all levels. "
            "Encode them with pandas.get_dummies, or convert them to float if that is meant.",
            UserWarning,
        )
