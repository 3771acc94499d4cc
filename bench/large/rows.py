"""What the measurements share: their sizes, and the rows of their table."""

HEADINGS = ["work", "shape", "measured", "baseline", "result"]
LEAST_ROWS = 2000


def scaled(rows: int, scale: float) -> int:
    """Return a number of rows that is still enough to fit."""
    return max(round(rows * scale), LEAST_ROWS)


def shape(*sizes: int) -> str:
    """Return rows, features and classes as one cell."""
    return " × ".join(f"{size:,}" for size in sizes)


def ratio_row(work: str, size: str, seconds: float, baseline: float) -> list[str]:
    """Compare two times."""
    ratio = seconds / baseline
    return [work, size, f"{seconds:.3g} s", f"{baseline:.3g} s", f"{ratio:.2f}×"]
