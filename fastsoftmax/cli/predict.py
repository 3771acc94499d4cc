"""`fastsoftmax predict`: a line of CSV or JSON for each row of a file."""

import contextlib
import csv
import io
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Final

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import options, terminal
from fastsoftmax.cli.notes import shown_classes
from fastsoftmax.cli.outputs import check_outputs
from fastsoftmax.cli.scoring import score_file
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.model.model import class_names
from fastsoftmax.model.ranking import top_classes
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.storage import replacing
from fastsoftmax.support.wording import as_text, plain, texts

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@click.command(epilog=options.example("predict model.npz new.csv --id Id --probabilities -o labels.csv"))
@options.model
@options.data
@click.option("-o", "--output", type=options.OUTPUT, help="Write here.  [default: standard output]")
@click.option("--probabilities", is_flag=True, help="Add every class's probability.")
@click.option(
    "--top", type=options.COUNT, metavar="K", help="Give the K likeliest labels and their probabilities."
)
@click.option("--id", metavar="COLUMN", help="Copy this column to the output, before the label.")
@click.option("--names", "by_name", is_flag=True, help="Name the classes as the training .npz did.")
@options.drop
@options.text_form
@options.test_split
@options.threads
@click.option("--json", "as_json", is_flag=True, help="Write a JSON object on each line, not CSV.")
def predict(
    model_path: Path,
    path: Path,
    output: Path | None,
    probabilities: bool,
    top: int | None,
    threads: int | None,
    as_json: bool,
    by_name: bool,
    **reading: Any,
) -> None:
    """Label each row of DATA, as CSV. Columns are matched by name."""
    options.refuse_together({"--probabilities": probabilities or None, "--top": top})
    check_outputs([output], inputs=[model_path, path])
    model = fastsoftmax.load(model_path)
    if by_name and not class_names(model):
        raise ValueError(f"{model_path} has no names for --names: its training file had no array `classes`.")
    names = shown_classes(model) if by_name else texts(model.classes)
    top = top and min(top, len(model.classes))
    if top:
        header = [f"{word}_{rank + 1}" for rank in range(top) for word in ("label", "probability")]
    else:
        header = ["label", *(f"probability_{name}" for name in names if probabilities)]
    if (key := reading["id"]) is not None:
        header.insert(0, "id" if key in header or key.isdigit() else key)
    cell = _cell_writer(as_json, on_terminal=output is None and sys.stdout.isatty())
    header = list(map(cell, header))
    labels = list(map(cell, names if by_name or not as_json else model.classes.tolist()))

    # The csv module can leave a carriage return unquoted, where it would start a new row.
    count, quote_text = 0, any("\r" in name for name in names)
    with (
        using_threads(threads),
        replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file,
    ):
        for batch in score_file(model, path, labelled=False, **reading):
            rows = _rows(batch.log_probabilities, np.array(labels, object), probabilities, top)
            if batch.ids is not None:
                ids = list(map(cell, batch.ids))
                rows = ((each, *row) for each, row in zip(ids, rows, strict=True))
                quote_text |= any("\r" in str(each) for each in ids)
            if as_json:
                text = _json_lines(header, rows)
            else:
                text = _csv(rows if count else [header, *rows], quote_text)
            file.write(text.encode(errors="backslashreplace"))
            file.flush()
            count += len(batch.log_probabilities)
        if not count:
            raise ValueError(f"{path} has no rows.")
    if output:
        terminal.say(f"Wrote {count:,} predictions to {output}.")


def _cell_writer(as_json: bool, on_terminal: bool) -> Callable[[Any], Any]:
    """What keeps a user's text from being run, by a spreadsheet or a terminal."""

    def write(cell: Any) -> Any:
        if as_json:
            return None if isinstance(cell, float) and not math.isfinite(cell) else cell
        if not isinstance(cell, str):
            return cell
        return plain(_defused(cell)) if on_terminal else _defused(cell)

    return write


def _defused(label: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{label}" if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label


def _rows(scores: Array, labels: Array, probabilities: bool, top: int | None) -> Iterator[tuple[Any, ...]]:
    if top:
        ranked, shares = top_classes(scores, top)
        columns = [
            column for pair in zip(labels[ranked.T], _printable(shares).T, strict=True) for column in pair
        ]
    else:
        columns = [labels[scores.argmax(axis=1)], *(_printable(np.exp(scores)).T if probabilities else ())]
    return zip(*(column.tolist() for column in columns), strict=True)


def _printable(shares: Array) -> Array:
    """As float64. A float32 passes through its shortest text, or it would print with nine digits of noise."""
    return shares if shares.dtype == np.float64 else shares.astype(str).astype(np.float64)


def _json_lines(header: list[str], rows: Iterable[Iterable[Any]]) -> str:
    objects = (dict(zip(header, row, strict=True)) for row in rows)
    return "".join(json.dumps(each, default=as_text) + "\n" for each in objects)


def _csv(rows: Iterable[Iterable[Any]], quote_text: bool) -> str:
    text = io.StringIO()
    quoting: Final = csv.QUOTE_NONNUMERIC if quote_text else csv.QUOTE_MINIMAL
    csv.writer(text, lineterminator="\n", quoting=quoting).writerows(rows)
    return text.getvalue()
