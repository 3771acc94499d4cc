"""`fastsoftmax predict`: a line of CSV or JSON for each row of a file."""

import contextlib
import csv
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Final

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import options, terminal
from fastsoftmax.cli.labels import texts
from fastsoftmax.cli.outputs import check_outputs
from fastsoftmax.cli.scoring import score_file
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.storage import replacing

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@click.command()
@options.model
@options.data
@click.option("-o", "--output", type=options.OUTPUT, help="Write here.  [default: standard output]")
@click.option("--probabilities", is_flag=True, help="Add every class's probability.")
@click.option(
    "--top", type=options.COUNT, metavar="K", help="Give the K likeliest labels and their probabilities."
)
@options.drop
@options.decimal
@options.test_split
@options.threads
@click.option("--json", "as_json", is_flag=True, help="Write a JSON object on each line, not CSV.")
def predict(
    model_path: Path, path: Path, output: Path | None, probabilities: bool, top: int | None,
    threads: int | None, as_json: bool, **reading: Any,
) -> None:  # fmt: skip
    """Label each row of DATA, as CSV. Columns are matched by name."""
    options.refuse_together({"--probabilities": probabilities or None, "--top": top})
    check_outputs([output], inputs=[model_path, path])
    model = fastsoftmax.load(model_path)
    names, top = texts(model.classes), top and min(top, len(model.classes))
    if top:
        header = [f"{word}_{rank + 1}" for rank in range(top) for word in ("label", "probability")]
    else:
        header = ["label", *(f"probability_{name}" for name in names if probabilities)]
    labels = model.classes.tolist() if as_json else [_defused(name) for name in names]
    if output is None and sys.stdout.isatty() and not as_json:
        header, labels = list(map(terminal.plain, header)), list(map(terminal.plain, labels))

    # The csv module can leave a carriage return unquoted, where it would start a new row.
    count, quote_text = 0, any("\r" in name for name in names)
    with (
        using_threads(threads),
        replacing(output) if output else contextlib.nullcontext(sys.stdout.buffer) as file,
    ):
        for batch in score_file(model, path, labelled=False, **reading):
            rows = _rows(batch.log_probabilities, np.array(labels, object), probabilities, top)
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


def _defused(label: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    return f"'{label}" if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label


def _rows(scores: Array, labels: Array, probabilities: bool, top: int | None) -> Iterator[tuple[Any, ...]]:
    if top:
        ranked = np.argsort(-scores, axis=1, kind="stable")[:, :top]
        shares = _probabilities(np.take_along_axis(scores, ranked, axis=1))
        columns = [column for pair in zip(labels[ranked.T], shares.T, strict=True) for column in pair]
    else:
        columns = [labels[scores.argmax(axis=1)], *(_probabilities(scores).T if probabilities else ())]
    return zip(*(column.tolist() for column in columns), strict=True)


def _probabilities(scores: Array) -> Array:
    """As float64. A float32 passes through its shortest text, or it would print with nine digits of noise."""
    shares = np.exp(scores)
    return shares if shares.dtype == np.float64 else shares.astype(str).astype(np.float64)


def _json_lines(header: list[str], rows: Iterable[Iterable[Any]]) -> str:
    objects = (dict(zip(header, row, strict=True)) for row in rows)
    return "".join(json.dumps(each, default=terminal.as_text) + "\n" for each in objects)


def _csv(rows: Iterable[Iterable[Any]], quote_text: bool) -> str:
    text = io.StringIO()
    quoting: Final = csv.QUOTE_NONNUMERIC if quote_text else csv.QUOTE_MINIMAL
    csv.writer(text, lineterminator="\n", quoting=quoting).writerows(rows)
    return text.getvalue()
