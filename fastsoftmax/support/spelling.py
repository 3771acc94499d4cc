"""An option in a message, as its reader would type it: a keyword in Python, a flag on the command line."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

# From an option's name in Python, and a value or None.
Spelling = Callable[[str, object], str]


def _as_keyword(name: str, value: object) -> str:
    return name if value is None else f"{name}={value!r}"


_current: ContextVar[Spelling] = ContextVar("spelling", default=_as_keyword)


def spelled(name: str, value: object = None) -> str:
    return _current.get()(name, value)


@contextlib.contextmanager
def spelling_options(spelling: Spelling) -> Iterator[None]:
    token = _current.set(spelling)
    try:
        yield
    finally:
        _current.reset(token)
