"""What keeps users' pickles loading while private modules come and go.

A new pickle has only public names and plain data. Earlier releases stored the names of private modules, and
some private objects. All that is known about those is here.
"""

import importlib
import inspect
import sys
from collections.abc import Iterable
from types import ModuleType, SimpleNamespace
from typing import Any


def give_public_names(exported: Iterable[Any]) -> None:
    """Make pickles, reprs and `help` name these classes and functions as `fastsoftmax.name`."""
    for each in exported:
        each.__module__ = "fastsoftmax"


class FormerLayout:
    """A named tuple that is now stored as a plain one."""

    def __new__(cls, *fields: Any) -> Any:
        return fields


# For each module that has gone, the module that has its names now.
_MOVED = {
    "fastsoftmax.encoding": "fastsoftmax.tables.encoding",
    "fastsoftmax.encoding.encoder": "fastsoftmax.tables.encoding.encoder",
    "fastsoftmax.encoding.layout": "fastsoftmax.tables.encoding.layout",
    "fastsoftmax.encoding.texts": "fastsoftmax.tables.encoding.texts",
    "fastsoftmax.inference": "fastsoftmax.model.inference",
    "fastsoftmax.inference.summary": "fastsoftmax.model.inference.summary",
    "fastsoftmax.kernels.gradients": "fastsoftmax.kernels",
    "fastsoftmax.kernels.scores": "fastsoftmax.kernels",
}
# Modules that have gone with their classes, and what stands in for those.
_REPLACED: dict[str, dict[str, type]] = {
    "fastsoftmax.estimator.stream": {"Stream": SimpleNamespace},
    "fastsoftmax.kernels.layout": {"Layout": FormerLayout},
}
# Modules that have become packages, and the public names that they had.
_KEPT = {
    "fastsoftmax.model": ("Evaluation", "Model", "Record", "load"),
    "fastsoftmax.training": ("train", "train_path"),
}


def install_former_modules() -> None:
    """`pickle` finds a class by importing the module that it was stored with."""
    for former, current in _MOVED.items():
        sys.modules[former] = importlib.import_module(current)
    for former, classes in _REPLACED.items():
        sys.modules[former] = ModuleType(former)
        vars(sys.modules[former]).update(classes)
    for package, names in _KEPT.items():
        vars(sys.modules[package]).update({name: getattr(sys.modules["fastsoftmax"], name) for name in names})


def upgraded_estimator(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes, with defaults for arguments that are newer than its pickle."""
    ours = next(each for each in kind.__mro__ if each.__module__ == "fastsoftmax")  # not a user's subclass
    arguments = inspect.signature(ours).parameters.values()
    defaults = {each.name: each.default for each in arguments if each.default is not each.empty}
    if isinstance(state.get("_stream"), SimpleNamespace):
        state = state | {"_stream": vars(state["_stream"])}
    return defaults | state
