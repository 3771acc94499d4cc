"""Importing the optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import a module that an extra installs, or say how to get it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which could not be imported ({error}). "
            f'In a clone of fastsoftmax, run: pip install ".[{extra}]"'
        ) from error
