"""Messages, tables and JSON, in which labels and names are never taken for terminal commands."""

import contextlib
import decimal
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from fastsoftmax.support.wording import as_text, plain


def gap_text(gap: float | None) -> str | None:
    """A proved bound on the distance from the optimum, rounded up so that it stays one."""
    if gap is None:
        return None
    rounded = decimal.Context(prec=2, rounding=decimal.ROUND_CEILING).create_decimal(str(gap))
    return f"at most {float(rounded):.2g}"


def say(message: str) -> None:
    print_line(message, err=True)


def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"Warning: {message}")


def print_line(line: str = "", *, err: bool = False) -> None:
    # A progress bar may share the terminal, and is redrawn below the new line.
    bars = sys.modules.get("tqdm")
    with bars.tqdm.external_write_mode(nolock=True) if bars else contextlib.nullcontext():
        click.echo(plain(line), err=err)


def print_facts(facts: Mapping[str, object], *, err: bool = False) -> None:
    """One line for each fact that is not None."""
    known = {plain(name).replace("_", " "): value for name, value in facts.items() if value is not None}
    width = max(map(len, known))
    for name, value in known.items():
        shown = ("yes" if value else "no") if isinstance(value, bool) else value
        print_line(f"{name:{width}}  {shown}", err=err)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, align: str) -> None:
    """A table after a blank line. `align` has < or > for each column."""
    lines = [[plain(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print_line()
    for line in lines:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(line, align, widths, strict=True))
        print_line("  ".join(cells).rstrip())


def print_json(report: Mapping[str, Any]) -> None:
    click.echo(json.dumps(_standard(report), indent=2, default=as_text))


def _standard(value: Any) -> Any:
    """JSON has no infinity or NaN, so they become the strings that `float` reads."""
    if isinstance(value, Mapping):
        return {key: _standard(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_standard(each) for each in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
