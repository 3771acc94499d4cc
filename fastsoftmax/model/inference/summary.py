"""What a summary holds, and what follows from that."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from fastsoftmax.model.inference import report
from fastsoftmax.support.arrays import Array


def _two_sided(z: Array) -> Array:
    from scipy.special import ndtr

    return 2 * ndtr(-abs(z))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Summary:
    """Inference for a maximum-likelihood fit. Print it for a table. NaN marks what the data cannot tell.

    Arrays of coefficients are (features + 1, classes - 1): their rows are `names`, with the bias last, and
    their columns are `classes`, each against `reference`. `covariance` has them in order of class. Arrays of
    marginal effects are (features, classes), with the columns `all_classes`.
    """

    names: tuple[str, ...]
    all_classes: Array
    reference: Any
    coefficients: Array
    covariance: Array
    redundant: tuple[str, ...]
    base_levels: tuple[str, ...]
    is_separated: Array
    marginal_effects: Array
    marginal_standard_errors: Array
    rows: int
    observations: float
    log_likelihood: float
    null_log_likelihood: float
    parameters: int
    lr_df: int
    robust: bool
    level: float

    @property
    def classes(self) -> Array:
        return np.delete(self.all_classes, self.all_classes.tolist().index(self.reference))

    @property
    def separated(self) -> tuple[tuple[str, Any], ...]:
        """Pairs of a name and a class."""
        labels = self.classes.tolist()
        return tuple((self.names[row], labels[c]) for row, c in np.argwhere(self.is_separated))

    @property
    def standard_errors(self) -> Array:
        return np.sqrt(self.covariance.diagonal()).reshape(-1, len(self.names)).T

    @property
    def z(self) -> Array:
        return self.coefficients / self.standard_errors

    @property
    def p_values(self) -> Array:
        return _two_sided(self.z)

    def _around(self, values: Array, errors: Array) -> Array:
        reach = -NormalDist().inv_cdf((1 - self.level) / 2) * errors
        return np.stack([values - reach, values + reach], axis=-1)

    @property
    def intervals(self) -> Array:
        """With a last axis for the lower and the upper end."""
        return self._around(self.coefficients, self.standard_errors)

    @property
    @np.errstate(over="ignore")
    def odds_ratios(self) -> Array:
        return np.exp(self.coefficients)

    @property
    @np.errstate(over="ignore")
    def odds_ratio_intervals(self) -> Array:
        return np.exp(self.intervals)

    @property
    def marginal_z(self) -> Array:
        return self.marginal_effects / self.marginal_standard_errors

    @property
    def marginal_p_values(self) -> Array:
        return _two_sided(self.marginal_z)

    @property
    def marginal_intervals(self) -> Array:
        return self._around(self.marginal_effects, self.marginal_standard_errors)

    @property
    def lr_statistic(self) -> float:
        return max(2 * (self.log_likelihood - self.null_log_likelihood), 0.0)

    @property
    def lr_p_value(self) -> float:
        from scipy.special import chdtrc

        return float(chdtrc(self.lr_df, self.lr_statistic)) if self.lr_df else math.nan

    @property
    def mcfadden_r2(self) -> float:
        return 1 - self.log_likelihood / self.null_log_likelihood if self.null_log_likelihood else math.nan

    @property
    def aic(self) -> float:
        return 2 * (self.parameters - self.log_likelihood)

    @property
    def bic(self) -> float:
        return self.parameters * math.log(self.observations) - 2 * self.log_likelihood

    def __repr__(self) -> str:
        return "\n".join(report.lines(self))

    def _repr_html_(self) -> str:
        return report.html(self)
