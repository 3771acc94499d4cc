"""What a solver asks of a Hessian, wherever its rows are."""

from typing import NamedTuple, Protocol

from fastsoftmax.kernels.fitting.correlations import Factors
from fastsoftmax.kernels.fitting.scaling import Ridge, Scaling
from fastsoftmax.support.arrays import Array


class Picking(NamedTuple):
    """The entries that correlations are built from."""

    blocks: int  # 1 for all classes together, or else one for each
    rows: int  # about how many for each block
    slack: float  # a sample with at most this many times `rows` entries is taken whole


class Hessian(Protocol):
    """Σ over rows of weight * (diag(p) - p pᵀ) ⊗ (x, 1)(x, 1)ᵀ. Vectors are laid out as parameters."""

    size: int  # its (row, class) entries
    work: float  # of a product
    rate: float  # at which it was drawn

    @property
    def by_class(self) -> Array:
        """The curvature in each class's bias."""

    def add_product(self, vector: Array, out: Array) -> None: ...

    def add_moments(self, squared: bool, out: Array) -> None:
        """Add Σ curvature * x, or x², into each class's weights, and Σ curvature into its bias."""

    def factorise(self, scaling: Scaling, picking: Picking, ridge: Ridge, jitter: float) -> Factors:
        """Factorise the diagonal block of each class, or their mean."""
