"""Keeps Python's garbage collector from going over a large structure again and again while it is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Reference counts still free all but cycles meanwhile. It also serves as a decorator."""
    if not gc.isenabled():  # It is left alone, since another thread's pause may end at any moment.
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
