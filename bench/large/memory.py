"""A file eight times the size of the memory that its fit may use."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from . import data
from .rows import scaled, shape

ROWS, FEATURES, CLASSES = 1 << 22, 1024, 10
CAP_BYTES = 1 << 30
POLL_SECONDS = 0.01


def _watch(child: subprocess.Popen) -> int:
    """Return the child's highest RssAnon in bytes. Linux keeps a peak only with file pages counted in."""
    status, peak = Path(f"/proc/{child.pid}/status"), 0
    while child.poll() is None:
        if found := re.search(r"RssAnon:\s*(\d+) kB", status.read_text()):
            peak = max(peak, int(found[1]) << 10)
        time.sleep(POLL_SECONDS)
    return peak


def capped(scale: float, folder: Path) -> Iterator[list[str]]:
    """Fit a memory-mapped float16 file to convergence, in a process of its own."""
    y = data.labels(scaled(ROWS, scale), CLASSES)
    features, labels, log = folder / "X.npy", folder / "y.npy", folder / "log"
    work = f"fit a float16 file of {len(y) * FEATURES * 2 / 2**30:.3g} GiB"
    size = shape(len(y), FEATURES, CLASSES)
    if sys.platform != "linux":
        yield [work, size, "skipped: the cap needs Linux", "", ""]
        return
    data.write(features, y, FEATURES, np.float16)
    np.save(labels, y)
    command = [sys.executable, "-m", "bench.large.capped_fit", str(CAP_BYTES), features, labels]
    with log.open("w") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as child:
        result, output = f"{_watch(child) >> 20:,} MiB", child.communicate()[0]
    print(log.read_text(), end="", file=sys.stderr)
    if child.returncode:
        yield [work, size, f"failed with exit status {child.returncode}", "", result]
        return
    fit = json.loads(output)
    measured = f"{fit['seconds']:.3g} s, {fit['iterations']} iterations, error {fit['error']:.1%}"
    yield [work, size, measured + ("" if fit["converged"] else ", not converged"), "", result]
