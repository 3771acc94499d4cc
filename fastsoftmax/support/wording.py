"""Labels, lists and counts in messages."""

from collections.abc import Iterable


def as_text(label: object) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def texts(labels: Iterable[object]) -> list[str]:
    return list(map(as_text, labels))


def first_few(parts: Iterable[str], separator: str = ", ", most: int = 10) -> str:
    every = list(parts)
    shown = separator.join(every[:most])
    return f"{shown} and {len(every) - most:,} more" if len(every) > most else shown


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
