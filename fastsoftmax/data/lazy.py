"""Dask collections, whose rows must keep one order each time they are read, whatever the columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

UNSTABLE = (
    "{} comes back different each time that Dask computes it, so rows would lose their labels. Persist the "
    "whole frame or array first, as in `table = table.persist()`, and take X and y from that."
)
_FRAME_MODULES = ("dask.dataframe", "dask_expr")
# Sorts, set_index and drop_duplicates are all done by shuffling.
_REORDERING = ("shuffle", "merge", "groupby")


def is_dask(value: object) -> bool:
    return hasattr(type(value), "dask")  # a pandas frame has an attribute for each column


def _functions(task: Any) -> Iterator[str]:
    """The full names of the functions in a task, or in a graph of them. Fused tasks hold whole graphs."""
    if type(task) is dict:
        task = list(task.values())
    elif hasattr(type(task), "func") and hasattr(type(task), "args"):
        task = [task.func, task.args, getattr(task, "kwargs", None)]
    if type(task) in (list, tuple):
        for part in task:
            yield from _functions(part)
    elif callable(task):
        yield f"{getattr(task, '__module__', '')}.{getattr(task, '__qualname__', '')}"


def refuse_reordered(name: str, collection: Any) -> None:
    """Raise if computing the collection reorders the rows of a Dask frame.

    Dask plans such a step anew for each choice of columns. So X and y may each come back the same every time,
    and still be in different orders, which no comparison of values could show.
    """
    functions = set(_functions(dict(collection.__dask_graph__())))
    of_frames = [each.lower() for each in functions if each.startswith(_FRAME_MODULES)]
    if any(step in function for function in of_frames for step in _REORDERING):
        raise ValueError(
            f"{name} comes from a lazy Dask frame after a shuffle, sort, merge, groupby or drop_duplicates. "
            "Dask may order each selection of its columns differently, so rows would not match their labels. "
            "Persist the whole frame first, as in `frame = frame.persist()`, and take X and y from that. "
            "If it is too large, write it with to_parquet and read it back."
        )


def _agree(first: Any, second: Any) -> bool:
    if hasattr(first, "columns"):
        return all(_agree(first.iloc[:, at], second.iloc[:, at]) for at in range(first.shape[1]))
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape:
        return False
    if first.dtype.kind == "f":
        return np.allclose(first, second, equal_nan=True)
    if first.dtype.kind in "OTMm":  # a missing value equals nothing
        return list(map(str, first.flat)) == list(map(str, second.flat))
    return np.array_equal(first, second)


def computed(name: str, values: Any) -> Any:
    """A Dask collection in memory, if its rows have one order. Anything else as it is."""
    if not is_dask(values):
        return values
    refuse_reordered(name, values)
    first = values.compute()
    if not _agree(first, values.compute()):
        raise ValueError(UNSTABLE.format(name))
    return first
