"""Lists and counts in messages."""

from collections.abc import Iterable


def first_few(parts: Iterable[str], separator: str = ", ", most: int = 10) -> str:
    every = list(parts)
    return separator.join(every[:most]) + f" and {len(every) - most:,} more" * (len(every) > most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
