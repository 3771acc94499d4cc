"""A fit's state on disk, from which it resumes after the process was killed."""

import json
import math
import time
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.kernels.drivers.parameters import pack, unpack
from fastsoftmax.kernels.operands.layout import Layout
from fastsoftmax.model.model import Record
from fastsoftmax.solvers.base import State
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.storage import PathLike, load_arrays, save_arrays
from fastsoftmax.support.warning import warn_caller

VERSION = 1
# Saving takes at most about this share of a fit's time.
MOST_TIME = 0.1
_CHECKSUMS = ("data", "classes", "start", "controls")
_STATE = "state/"


class Snapshot(NamedTuple):
    parameters: Array
    state: State
    history: list[Record]


class Checkpoint:
    """`identity` names everything that a resumed fit must have in common with the one that was saved."""

    def __init__(self, path: PathLike, identity: dict[str, Any], controls: dict[str, Any]) -> None:
        identity = identity | {"controls": zlib.crc32(json.dumps(controls).encode()) if controls else None}
        self._path, self._identity = path, json.loads(json.dumps({"version": VERSION, **identity}))
        self._due, self._has_failed = -math.inf, False
        if not Path(path).absolute().parent.is_dir():
            raise FileNotFoundError(f"The checkpoint {path} is in a folder that does not exist.")

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"The checkpoint {self._path} {reason}. Choose another path, or move it away.")

    def load(self, layout: Layout, dtype: np.dtype[Any]) -> Snapshot | None:
        """What was saved, if anything."""
        if not Path(self._path).exists():
            return None
        try:
            arrays = load_arrays(self._path)
            saved = json.loads(str(arrays["checkpoint"]))
            identity, history = dict(saved["identity"]), [Record(*row) for row in saved["history"]]
            state = {name.removeprefix(_STATE): arrays[name] for name in arrays if name.startswith(_STATE)}
            weights, bias, rest = arrays["weights"], arrays["bias"], dict(saved["state"])
        except (ValueError, KeyError, TypeError) as error:
            raise self._refusal(f"is damaged, or is no checkpoint ({error})") from error
        for name, wanted in self._identity.items():
            if identity.get(name) != wanted:
                detail = "" if name in _CHECKSUMS else f": {identity.get(name)}, not {wanted}"
                raise self._refusal(f"is from a fit with other {name}{detail}")
        shapes = [weights.shape, bias.shape, *(each.shape for each in state.values())]
        if not history or shapes != [layout[:2], (layout.classes,), *[(layout.size,)] * len(state)]:
            raise self._refusal("is damaged: its arrays have the wrong shapes")
        return Snapshot(pack(layout, weights, bias, dtype), rest | state, history)

    def is_due(self) -> bool:
        return time.perf_counter() >= self._due

    def save(self, layout: Layout, snapshot: Snapshot) -> None:
        began = time.perf_counter()
        rest = {name: each for name, each in snapshot.state.items() if not isinstance(each, np.ndarray)}
        arrays = {_STATE + name: each for name, each in snapshot.state.items() if name not in rest}
        weights, bias = unpack(layout, snapshot.parameters)
        text = json.dumps({"identity": self._identity, "history": snapshot.history, "state": rest})
        try:
            save_arrays(self._path, {"checkpoint": text, "weights": weights, "bias": bias, **arrays})
        except OSError as error:
            if not self._has_failed:
                reason = f"The checkpoint {self._path} could not be written ({error.strerror or error})."
                warn_caller(f"{reason} The fit goes on, and will try again.", RuntimeWarning)
            self._has_failed = True
        self._due = began + (time.perf_counter() - began) / MOST_TIME
