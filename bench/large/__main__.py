"""Measure float16, streamed and distributed training, and save a table in bench/results.

The files go to the temporary folder (TMPDIR), which needs 8 GiB free, and are removed afterwards.
"""

import argparse
import tempfile
from importlib.metadata import version
from pathlib import Path

from .. import report
from . import cluster, memory, passes
from .rows import HEADINGS

WORK = {
    "float16": passes.narrow,
    "streamed": passes.streamed,
    "cluster": cluster.workers,
    "capped": memory.capped,
}
LEGEND = f"""\
Shapes are rows × features × classes. A ratio is the measured time over the baseline's.
An epoch is one step of full-batch SGD. Epochs and evaluations are medians of {passes.TURNS}
warm turns, with files in the page cache; shards are {passes.SHARDS} .npy files. Fits use the defaults and are
timed once. The workers hold their {cluster.CHUNKS} chunks before the clock starts, and share the cores with
the client and the scheduler. The capped fit runs under a 1 GiB RLIMIT_DATA. Its result is the highest
RssAnon, read every {memory.POLL_SECONDS * 1000:g} ms. That leaves out the file's cached pages.
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.large", description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=list(WORK), metavar="name", help=f"any of {', '.join(WORK)}"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the rows, for a quick look")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in WORK]:
        parser.error(f"no measurement is called {unknown[0]!r}; choose from {', '.join(WORK)}")
    if not arguments.scale > 0:
        parser.error("--scale must be above 0")
    notes, rows = [f"dask {version('dask')}"], []
    if arguments.scale != 1:
        notes.append(f"Rows are scaled by {arguments.scale:g}")
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            rows += (new := list(WORK[name](arguments.scale, Path(folder))))
        print(report.table(HEADINGS, new), flush=True)
    text = f"# Large data\n\n{report.conditions(*notes)}\n{LEGEND}\n{report.table(HEADINGS, rows)}"
    print(f"{text}\nSaved as {report.save(text)}")


if __name__ == "__main__":
    main()
