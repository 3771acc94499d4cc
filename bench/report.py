"""What every benchmark's report shares: tables, the conditions of a run, and where the latest is kept."""

import os
import platform
import re
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from . import machine

Row = dict[str, str]  # of a table, by heading
RESULTS = Path(__file__).parent / "results"
# In the page's order. A report opens with its section's title.
SECTIONS = {
    "arena": "The arena",
    "kernels": "Kernels",
    "options": "What masks, clipping and a wide head cost",
    "compiled": "One row at a time, in compiled code",
    "solvers": "Time to the optimum",
    "everyday": "Everyday fits",
    "sweeps": "Large L1 fits, and a path over C",
    "hard": "Hard cases with many parameters",
    "loading": "Loading a table",
    "tables": "From a raw table to a model",
    "large": "Large data",
    "startup": "Start-up and Ctrl-C",
    "threads": "Threads",
    "scaling": "Many cores",
    "cliffs": "Worst cases",
}
PACKAGES = (
    "numba",
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "torch",
    "onnxruntime",
    "pyarrow",
)


def table(headings: list[str], rows: list[list[str]]) -> str:
    """Return a Markdown table whose columns line up in a terminal too."""
    rows = [headings, ["---"] * len(headings), *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)


def tables_in(path: Path) -> dict[str, list[Row]]:
    """Read back the first table under each of a report's titles. A missing report has none."""
    tables = {}
    for part in re.split(r"^#+ ", path.read_text("utf-8") if path.exists() else "", flags=re.MULTILINE):
        if found := re.search(r"(^\|.*\n)+", part, re.MULTILINE):
            headings, _, *lines = (
                [cell.strip() for cell in line.split("|")[1:-1]] for line in found[0].splitlines()
            )
            tables[part.split("\n")[0]] = [dict(zip(headings, line, strict=True)) for line in lines]
    return tables


def link(page: str) -> str:
    """From the first page."""
    return f"benchmarks/{page}.md"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def dimensions(shape: tuple[int, ...]) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def hardware() -> list[str]:
    """Return the conditions that all benchmarks have in common."""
    return [
        f"{machine.cpu_name()}, {machine.THREADS} threads, {platform.system()} {platform.machine()}",
        f"Python {platform.python_version()}, {releases(*PACKAGES)}",
        f"OPENBLAS_THREAD_TIMEOUT: {os.environ.get('OPENBLAS_THREAD_TIMEOUT', 'not set')}",
    ]


def conditions(*notes: str) -> str:
    """Return what a reader needs to repeat a run, as a list."""
    return "".join(f"- {line}\n" for line in [*hardware(), *notes])


def compose(section: str, legend: str, body: str, *notes: str) -> str:
    """Return a section's whole report."""
    return f"# {SECTIONS[section]}\n\n{conditions(*notes)}\n{legend}\n{body}"


def latest(section: str) -> Path:
    return RESULTS / f"{section}.md"


def save(text: str) -> Path:
    """Keep a report as the latest of the section whose title it bears, and return its path."""
    (section,) = [name for name, title in SECTIONS.items() if text.startswith(f"# {title}\n")]
    RESULTS.mkdir(exist_ok=True)
    latest(section).write_text(text, encoding="utf-8")
    return latest(section)


def publish(text: str) -> None:
    """Print a report and keep it."""
    print(f"{text}\nSaved as {save(text)}")


def releases(*packages: str) -> str:
    return ", ".join(map(_release, packages))


def _release(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return f"no {package}"
