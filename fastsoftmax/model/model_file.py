"""The model file: one versioned .npz archive, laid out as docs/model-file.md says."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.storage import PathLike, load_arrays, save_arrays
from fastsoftmax.tables.encoding import stored
from fastsoftmax.tables.encoding.encoder import Encoder

FORMAT, VERSION = "fastsoftmax model", 3
# The last two columns, which are measured only with a validation set, hold NaN for None.
_HISTORY_COLUMNS, _ALWAYS_MEASURED = 7, 5
_LABEL_KINDS = "biufUSMm"
# NumPy would pickle these two dtypes, so such classes are stored plain and converted back.
_BOXED_KINDS = ("O", "T")


class Contents(NamedTuple):
    """A model's fields."""

    weights: Array
    bias: Array
    classes: Array
    feature_names: tuple[str, ...] | None
    converged: bool
    gap: float | None
    history: Sequence[tuple[Any, ...]]
    settings: dict[str, Any]
    spreads: Array | None
    encoder: Encoder | None


def write(path: PathLike, contents: Contents) -> None:
    classes = np.asarray(contents.classes)
    boxed = classes.dtype.kind in _BOXED_KINDS
    encoder = contents.encoder
    encodes = encoder is not None and not encoder.is_plain
    history = np.array(contents.history, np.float64).reshape(-1, _HISTORY_COLUMNS + 1)
    arrays = {
        "format": np.array(FORMAT),
        "version": np.array(stored.version_for(encoder)),
        "weights": np.asarray(contents.weights),
        "bias": np.asarray(contents.bias),
        "classes": _plain("classes", classes.tolist()) if boxed else classes,
        "classes_dtype": np.array(classes.dtype.kind if boxed else ""),
        "converged": np.array(bool(contents.converged)),
        "history": np.ascontiguousarray(history[:, :_HISTORY_COLUMNS]),
        "settings": np.array(json.dumps(contents.settings)),
    }
    if not np.isnan(history[:, -1]).all():  # a column more would shut older readers out
        arrays["history_C"] = history[:, -1].copy()
    if contents.gap is not None:
        arrays["gap"] = np.array(contents.gap, np.float64)
    if contents.spreads is not None:
        arrays["spreads"] = np.asarray(contents.spreads)
    if encoder is not None:
        arrays["encoder"] = np.frombuffer(stored.dumps(encoder), np.uint8)
    # An array of text gives each name the room of the longest, which is too much for a vocabulary.
    if contents.feature_names and not (
        encoder and encodes and contents.feature_names == encoder.feature_names
    ):
        arrays["feature_names"] = _plain("feature_names", list(contents.feature_names))
    try:
        _decode(arrays)  # a file that cannot be loaded must not replace one that can
    except ValueError as error:
        raise ValueError(f"The model cannot be saved: {error}") from None
    save_arrays(path, arrays)


def read(path: PathLike) -> Contents:
    arrays = load_arrays(path)
    if "format" not in arrays or arrays["format"].shape or arrays["format"].item() != FORMAT:
        raise ValueError(f"{path} is an .npz archive, but not a fastsoftmax model.")
    try:
        version = _member(arrays, "version", "iu").item()
        if version <= VERSION:
            return _decode(arrays)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is a damaged model file: {error}") from None
    raise ValueError(
        f"{path} is a model file of version {version}, but this release reads up to version {VERSION}. "
        "Upgrade fastsoftmax."
    )


def _plain(name: str, values: list[Any]) -> Array:
    array = np.array(values)
    if array.dtype.kind not in _LABEL_KINDS or array.tolist() != values:
        raise ValueError(
            f"The model cannot be saved: {name} must be all numbers, or all strings that do not end in NUL."
        )
    return array


def _member(arrays: dict[str, Array], name: str, kinds: str, *shape: int | None) -> Array:
    """An array of one of these dtype kinds and of this shape, in which None allows any length."""
    if name not in arrays:
        raise ValueError(f"it has no {name}.")
    array = arrays[name]
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    if array.dtype.kind not in kinds or not fits:
        raise ValueError(f"{name} cannot be {array.dtype} of shape {array.shape}.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _record(row: list[float]) -> tuple[Any, ...]:
    optional = (None if math.isnan(x) else x for x in row[_ALWAYS_MEASURED:])
    return int(row[0]), *row[1:_ALWAYS_MEASURED], *optional


def _decode(arrays: dict[str, Array]) -> Contents:
    weights = _member(arrays, "weights", "fiu", None, None)
    features, count = weights.shape
    bias, classes = _member(arrays, "bias", "fiu", count), _member(arrays, "classes", _LABEL_KINDS, count)
    if not count or len(np.unique(classes)) != count:
        raise ValueError("classes must hold each label once.")
    if (kind := _member(arrays, "classes_dtype", "U").item()) in _BOXED_KINDS:
        classes = classes.astype(kind)
    names = _member(arrays, "feature_names", "U", features).tolist() if "feature_names" in arrays else ()
    settings = json.loads(_member(arrays, "settings", "U").item())
    if not isinstance(settings, dict):
        raise ValueError("settings must be a dict.")
    history = _member(arrays, "history", "f", None, _HISTORY_COLUMNS)
    if not np.isfinite(history[:, 0]).all():
        raise ValueError("history has a step that is not a number.")
    if "history_C" in arrays:
        history = np.column_stack([history, _member(arrays, "history_C", "f", len(history))])
    records = [_record(row) for row in history.tolist()]
    converged = _member(arrays, "converged", "b").item()
    gap = _member(arrays, "gap", "f").item() if "gap" in arrays else None
    if gap is not None and not gap >= 0:
        raise ValueError(f"gap is {gap}, but must be at least 0.")
    spreads = _member(arrays, "spreads", "f", features) if "spreads" in arrays else None
    encoder = None
    if "encoder" in arrays or arrays["version"].item() > 1:
        encoder = stored.loads(_member(arrays, "encoder", "u", None).tobytes())
        made = encoder.feature_names
        if (count := len(made or encoder.means)) != features:
            raise ValueError(f"its encoder makes {count:,} features, but it has weights for {features:,}.")
        names = names or made or ()
    return Contents(
        weights, bias, classes, tuple(names) or None, converged, gap, records, settings, spreads, encoder
    )
