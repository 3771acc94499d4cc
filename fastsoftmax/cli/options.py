"""Arguments and options that several commands share."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from fastsoftmax.tables.readers.shards import files_of, is_glob


class PathOrGlob(click.Path):
    """A path that exists, or a glob that matches a file."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not is_glob(Path(value)):
            return super().convert(value, param, ctx)
        if not files_of(Path(value)):
            self.fail(f"No file matches {value!r}.", param, ctx)
        return Path(value)


COUNT = click.IntRange(min=1)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
DATA = PathOrGlob(exists=True, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)

model = click.argument("model_path", metavar="MODEL", type=FILE)
data = click.argument("path", metavar="DATA", type=DATA)
labels = click.option(
    "--labels", type=DATA, help="A label for each row of DATA: a file, or a folder or glob of them."
)
drop = click.option("--drop", multiple=True, metavar="COLUMN", help="A column to leave out. Repeat for more.")
weight = click.option("--weight", metavar="COLUMN", help="The column of sample weights.")


def as_flag(name: str, value: object) -> str:
    flag = name.replace("_", "-")
    if value is False:
        return f"--no-{flag}"
    return f"--{flag}" if value is None or value is True else f"--{flag} {value}"


def _separator(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text or "", text)
    if text is not None and (len(text) != 1 or text in '"\n\r\0' or text.isalnum()):
        raise click.BadParameter(f"{text!r} is not one punctuation mark, tab or space.")
    return text


def _encoding(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), name or "utf-8")
    except LookupError:
        raise click.BadParameter(f"{name!r} is no text encoding. Try cp1252, latin-1 or utf-16.") from None
    return name


_TEXT_FORM = (
    click.option(
        "--separator", callback=_separator, metavar="MARK", help="Between columns: a mark, tab or space."
    ),
    click.option("--header/--no-header", default=None, help="Whether the first row has the columns' names."),
    click.option("--skip-rows", type=click.IntRange(min=0), metavar="N", help="Lines above the table."),
    click.option("--quotes/--no-quotes", default=True, help="Whether double quotes enclose cells."),
    click.option("--encoding", callback=_encoding, metavar="NAME", help="Of text files.  [default: utf-8]"),
    click.option("--decimal", type=click.Choice([".", ","]), help="A table's decimal mark, if ambiguous."),
)


def text_form(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options that say how a text file is written."""
    for option in reversed(_TEXT_FORM):
        command = option(command)
    return command


test_split = click.option(
    "--test-split",
    is_flag=True,
    help="Read the test rows of an IDX folder or an .npz, not its training rows.",
)
threads = click.option("--threads", type=COUNT, help="Threads to use.  [default: every available core]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")


def refuse_together(given: dict[str, object]) -> None:
    """Raise if more than one of these flags has a value."""
    flags = [flag for flag, value in given.items() if value is not None]
    if len(flags) > 1:
        raise click.UsageError(f"{' and '.join(flags)} cannot be used together.")


def example(line: str) -> str:
    """An epilog that Click does not wrap."""
    return f"\b\nExample:\n  fastsoftmax {line}"
