"""A summary as text, and as HTML for a notebook."""

import math
from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING, NamedTuple

from fastsoftmax.support.arrays import Array

if TYPE_CHECKING:
    from fastsoftmax.model.inference.summary import Summary


class Section(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def _p_value(p: float) -> str:
    return "-" if math.isnan(p) else "<0.0001" if p < 1e-4 else f"{p:.4f}"


def _name(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _facts(summary: "Summary") -> dict[str, str]:
    weighted = f", as the frequencies of {summary.rows:,} rows"
    return {
        "observations": f"{summary.observations:,.10g}" + weighted * (summary.observations != summary.rows),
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


def _notes(summary: "Summary") -> Iterator[str]:
    if summary.redundant:
        names = ", ".join(map(repr, summary.redundant))
        yield f"Redundant beside the bias and earlier columns, and so left out: {names}."
    if names := ", ".join(map(repr, dict.fromkeys(name for name, _ in summary.separated))):
        yield f"Separated, with no finite estimate: {names}. Merge rare levels, or drop those columns."


def mark(summary: "Summary", row: int) -> str:
    """Why a row of coefficients lacks some number."""
    if summary.is_separated[row].any():
        return "separated"
    return "base level" if summary.names[row] in summary.base_levels else "redundant"


def _cells(value: float, error: float, z: float, p: float, ends: Array) -> list[str]:
    return [f"{value:.5g}", f"{error:.4g}", f"{z:.2f}", _p_value(p), f"{ends[0]:.4g}", f"{ends[1]:.4g}"]


def _sections(s: "Summary") -> Iterator[Section]:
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


def lines(summary: "Summary") -> Iterator[str]:
    yield from (f"{name:18} {value}" for name, value in _facts(summary).items())
    for note in _notes(summary):
        yield from ("", note)
    for title, headings, rows in _sections(summary):
        widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
        yield from ("", title)
        for name, *cells in (headings, *rows):
            yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()


def _html_row(cells: list[str], tag: str = "td") -> str:
    rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
    return f"<tr><th>{escape(cells[0])}</th>{rest}</tr>"


def html(summary: "Summary") -> str:
    parts = ["<table>", *(_html_row([*fact]) for fact in _facts(summary).items()), "</table>"]
    parts += (f"<p>{escape(note)}</p>" for note in _notes(summary))
    for title, headings, rows in _sections(summary):
        parts += [
            f"<table><caption>{escape(title)}</caption>",
            _html_row(headings, "th"),
            *map(_html_row, rows),
            "</table>",
        ]
    # These classes keep a notebook from reading dollar signs in names as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
