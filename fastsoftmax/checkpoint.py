"""A fit's state on disk, from which it resumes after the process was killed."""

import json
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.kernels.layout import Array
from fastsoftmax.model import Record
from fastsoftmax.solvers.base import State
from fastsoftmax.storage import PathLike, load_arrays, save_arrays

VERSION = 1
# Saving takes at most about this share of a fit's time.
MOST_TIME = 0.1
_STATE = "state/"


class Snapshot(NamedTuple):
    parameters: Array
    state: State
    history: list[Record]


class Checkpoint:
    """`identity` names everything that a resumed fit must have in common with the one that was saved."""

    def __init__(self, path: PathLike, identity: dict[str, Any]) -> None:
        self._path, self._identity = path, json.loads(json.dumps({"version": VERSION, **identity}))
        self._due = -math.inf
        if not Path(path).absolute().parent.is_dir():
            raise FileNotFoundError(f"The checkpoint {path} is in a folder that does not exist.")

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"The checkpoint {self._path} {reason}. Delete it, or choose another path.")

    def load(self, like: Array) -> Snapshot | None:
        """What was saved, if anything. Its vectors of parameters have the shape and dtype of `like`."""
        if not Path(self._path).exists():
            return None
        try:
            arrays = load_arrays(self._path)
            saved = json.loads(str(arrays["checkpoint"]))
            identity, history = dict(saved["identity"]), [Record(*row) for row in saved["history"]]
            state = {name.removeprefix(_STATE): arrays[name] for name in arrays if name.startswith(_STATE)}
            snapshot = Snapshot(arrays["parameters"], {**saved["state"], **state}, history)
        except (ValueError, KeyError, TypeError) as error:
            raise self._refusal(f"is damaged, or is no checkpoint ({error})") from error
        for name, wanted in self._identity.items():
            if identity.get(name) != wanted:
                raise self._refusal(f"is from a fit with other {name}: {identity.get(name)}, not {wanted}")
        if any(
            (each.shape, each.dtype) != (like.shape, like.dtype)
            for each in (snapshot.parameters, *state.values())
        ):
            raise self._refusal("holds parameters of another shape")
        return snapshot

    def save(self, snapshot: Snapshot, *, last: bool = False) -> None:
        """Save, unless that was done too recently."""
        began = time.perf_counter()
        if began < self._due and not last:
            return
        arrays = {
            _STATE + name: each for name, each in snapshot.state.items() if isinstance(each, np.ndarray)
        }
        rest = {name: each for name, each in snapshot.state.items() if not isinstance(each, np.ndarray)}
        text = json.dumps({"identity": self._identity, "history": snapshot.history, "state": rest})
        save_arrays(self._path, {"checkpoint": text, "parameters": snapshot.parameters, **arrays})
        self._due = began + (time.perf_counter() - began) / MOST_TIME
