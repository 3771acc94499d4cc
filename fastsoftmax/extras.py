"""Import an optional dependency, or say how to install it."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Return the module, which the named extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f'This needs {package}. Install it with: pip install ".[{extra}]"') from error
