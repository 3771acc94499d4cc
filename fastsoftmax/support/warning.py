"""Warnings that point at the user's line."""

import itertools
import sys
import traceback
import warnings


def warn_caller(message: str, category: type[Warning]) -> None:
    """Warn at the first line outside this package."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = itertools.takewhile(
        lambda frame: frame.f_globals.get("__name__", "").startswith("fastsoftmax."), frames
    )
    warnings.warn(message, category, stacklevel=len(list(inside)) + 1)
