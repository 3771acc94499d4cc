"""Other libraries' arrays as NumPy's, with no copy. Whoever has such an array has imported its library."""

import sys
from typing import Any

import numpy as np

from fastsoftmax.kernels.simd.dtypes import BFLOAT16
from fastsoftmax.support.arrays import Array


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The kernels' stand-in for ml_dtypes' bfloat16. Any other dtype stands for itself."""
    return BFLOAT16 if dtype.kind == "V" and dtype.name == "bfloat16" and dtype.isnative else dtype


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(value: Any) -> Array:
    """`np.asarray`, which also takes bfloat16, and PyTorch tensors that require a gradient."""
    if is_tensor(value):
        torch, value = sys.modules["torch"], value.detach()
        if value.layout != torch.strided or str(value.dtype).startswith("torch.float8"):
            raise TypeError(
                f"A tensor of {value.dtype} and {value.layout} cannot be read in place. Pass "
                "tensor.to_dense().float(), or for sparse rows a SciPy CSR matrix."
            )
        if value.dtype == torch.bfloat16:
            return value.view(torch.int16).numpy().view(BFLOAT16)
    array = np.asarray(value)
    return array.view(stored_dtype(array.dtype)) if array.dtype.kind == "V" else array
