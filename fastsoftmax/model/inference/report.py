"""Facts, notes and tables, laid out as text or as HTML for a notebook."""

from collections.abc import Iterator
from html import escape
from typing import NamedTuple


class Section(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


class Report(NamedTuple):
    facts: dict[str, str]
    notes: list[str]
    sections: list[Section]


def lines(report: Report) -> Iterator[str]:
    yield from (f"{name:18} {value}" for name, value in report.facts.items())
    for note in report.notes:
        yield from ("", note)
    for title, headings, rows in report.sections:
        widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
        yield from ("", title)
        for name, *cells in (headings, *rows):
            yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()


def _html_row(cells: list[str], tag: str = "td") -> str:
    rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
    return f"<tr><th>{escape(cells[0])}</th>{rest}</tr>"


def html(report: Report) -> str:
    parts = ["<table>", *(_html_row([*fact]) for fact in report.facts.items()), "</table>"]
    parts += (f"<p>{escape(note)}</p>" for note in report.notes)
    for title, headings, rows in report.sections:
        parts += [
            f"<table><caption>{escape(title)}</caption>",
            _html_row(headings, "th"),
            *map(_html_row, rows),
            "</table>",
        ]
    # These classes keep a notebook from reading dollar signs in names as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
