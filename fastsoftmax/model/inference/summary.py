"""What a summary holds, what follows from that, and what its report shows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from fastsoftmax.model.inference.report import Report, Section, html, lines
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
        return "\n".join(lines(_report(self)))

    def _repr_html_(self) -> str:
        return html(_report(self))


def _p_value(p: float) -> str:
    return "-" if math.isnan(p) else "<0.0001" if p < 1e-4 else f"{p:.4f}"


def _name(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _facts(summary: Summary) -> dict[str, str]:
    observations = f"{summary.observations:,.10g}"
    if summary.observations != summary.rows:
        observations += f", as the frequencies of {summary.rows:,} rows"
    return {
        "observations": observations,
        "reference class": repr(summary.reference),
        "standard errors": "robust (sandwich)" if summary.robust else "from the information matrix",
        "log-likelihood": f"{summary.log_likelihood:.4f}",
        "of the null model": f"{summary.null_log_likelihood:.4f}",
        "likelihood ratio": f"χ²({summary.lr_df}) = {summary.lr_statistic:.2f}",
        "its p-value": _p_value(summary.lr_p_value),
        "McFadden's R²": f"{summary.mcfadden_r2:.4f}",
        "AIC": f"{summary.aic:.2f}",
        "BIC": f"{summary.bic:.2f}",
    }


def _notes(summary: Summary) -> Iterator[str]:
    if summary.redundant:
        names = ", ".join(map(repr, summary.redundant))
        yield f"Redundant beside the bias and earlier columns, and so left out: {names}."
    if names := ", ".join(map(repr, dict.fromkeys(name for name, _ in summary.separated))):
        yield f"Separated, with no finite estimate: {names}. Merge rare levels, or drop those columns."


def mark(summary: Summary, row: int) -> str:
    """Why a row of coefficients lacks some number."""
    if summary.is_separated[row].any():
        return "separated"
    return "base level" if summary.names[row] in summary.base_levels else "redundant"


def _cells(value: float, error: float, z: float, p: float, ends: Array) -> list[str]:
    return [f"{value:.5g}", f"{error:.4g}", f"{z:.2f}", _p_value(p), f"{ends[0]:.4g}", f"{ends[1]:.4g}"]


def _sections(s: Summary) -> Iterator[Section]:
    headings = ["std. error", "z", "p", f"[{(1 - s.level) * 50:.4g}%", f"{(1 + s.level) * 50:.4g}%]"]
    figures, odds = (s.coefficients, s.standard_errors, s.z, s.p_values, s.intervals), s.odds_ratios
    marks = [mark(s, j) for j in range(len(s.names))]
    for c, label in enumerate(s.classes.tolist()):
        rows = []
        for j, name in enumerate(s.names):
            if not math.isnan(s.coefficients[j, c]):
                rows.append([_name(name), *_cells(*(each[j, c] for each in figures)), f"{odds[j, c]:.7g}"])
            elif j + 1 < len(s.names) or s.is_separated[j, c]:
                rows.append([_name(name), marks[j], *[""] * 6])
        yield Section(
            f"Class {label!r} against {s.reference!r}", ["", "coefficient", *headings, "odds ratio"], rows
        )
    rows = []
    figures = (
        s.marginal_effects,
        s.marginal_standard_errors,
        s.marginal_z,
        s.marginal_p_values,
        s.marginal_intervals,
    )
    for j, name in enumerate(s.names[:-1]):
        if math.isnan(s.marginal_effects[j, 0]):
            rows.append([_name(name), "", marks[j], *[""] * 5])
        else:
            rows += (
                [_name(name), repr(label), *_cells(*(each[j, c] for each in figures))]
                for c, label in enumerate(s.all_classes.tolist())
            )
    yield Section(
        "Average marginal effects on each class's probability", ["", "class", "dp/dx", *headings], rows
    )


def _report(summary: Summary) -> Report:
    return Report(_facts(summary), list(_notes(summary)), list(_sections(summary)))
