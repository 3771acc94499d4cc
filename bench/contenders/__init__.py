"""One module per library.

A module has a function for each kernel that its library can compute, named after the kernel. The function
takes the case's inputs, does the set-up that a careful user does once, and returns the call to time. That
call returns the answer: an array, or a tuple of them. Inputs are shared, so a call updates only copies.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple


class Contender(NamedTuple):
    """A library's name in the report, and the packages that its module imports."""

    title: str
    packages: tuple[str, ...]

    @property
    def installed(self) -> bool:
        return all(find_spec(package) for package in self.packages)


CONTENDERS = {
    "ours": Contender("fastsoftmax", ("fastsoftmax", "numba")),
    "numpy": Contender("NumPy", ("numpy",)),
    "scipy": Contender("SciPy", ("scipy",)),
    "torch": Contender("PyTorch", ("torch",)),
    "onnx": Contender("ONNX Runtime", ("onnxruntime", "onnx")),
    "sklearn": Contender("scikit-learn", ("sklearn",)),
}


def load(name: str) -> ModuleType:
    """Import a contender's module."""
    return import_module(f".{name}", __name__)
