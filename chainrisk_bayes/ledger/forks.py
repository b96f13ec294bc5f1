"""Refusing to use polars in a forked process that has its parent's pool but not the threads, and so would hang."""

import functools
import multiprocessing
import os
import time
from contextlib import suppress
from pathlib import Path

import polars as pl

from chainrisk_bayes.errors import ChainRiskError

THREADS = Path("/proc/self/task")
SECONDS_TO_START = 2.0
_IMPORTED_IN = os.getpid()


def check_polars_can_run() -> None:
    process = os.getpid()
    if _is_forked(process) and not _has_own_pool(process):
        raise ChainRiskError(
            "This process was forked from one that had used polars, which would hang here. Start workers with spawn, "
            "as in ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )


def _is_forked(process: int) -> bool:
    if process != _IMPORTED_IN:
        return True
    is_worker = multiprocessing.parent_process() is not None
    return is_worker and multiprocessing.get_start_method(allow_none=True) == "fork"


@functools.cache
def _has_own_pool(process: int) -> bool:
    """Only Linux lists a process's threads. Elsewhere a fork is taken to be unsafe."""
    if not THREADS.is_dir():
        return False
    pl.thread_pool_size()  # Starts the pool, unless the parent had done so.
    deadline = time.monotonic() + SECONDS_TO_START
    while time.monotonic() < deadline:  # A thread takes its name only once it runs.
        with suppress(OSError):  # Some other thread has just ended.
            if any(name.read_bytes() == b"polars-0\n" for name in THREADS.glob("*/comm")):
                return True
        time.sleep(0.01)
    return False
