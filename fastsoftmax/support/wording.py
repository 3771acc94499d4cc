"""Labels, lists and counts in messages."""

import re
from collections.abc import Iterable

# Control characters, line separators, overrides of the writing direction, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """The text with its control characters spelled out, as in \\x1b."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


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
