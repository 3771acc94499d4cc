"""Work on another thread. Python's thread pools refuse it once the main thread has ended."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def settle(future: "Future[Result]", function: Callable[[], Result]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


def in_background(function: Callable[[], Result]) -> "Future[Result]":
    """If no thread can be started, as in `atexit`, the function runs now."""
    future: Future[Result] = Future()
    try:
        threading.Thread(target=settle, args=(future, function), name="fastsoftmax").start()
    except RuntimeError:
        settle(future, function)
    return future
