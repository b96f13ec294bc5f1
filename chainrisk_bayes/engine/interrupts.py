"""Threads that stop when the one that waits for them is interrupted, as by Ctrl-C."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context

import numpy as np

_LOOK_EVERY = 0.2  # Seconds. A notebook's interrupt, or any on Windows, does not end a wait.
_STOP: ContextVar[np.ndarray] = ContextVar("stop")


def stop_flag() -> np.ndarray:
    """Return an array whose one element turns true once this thread's work is given up. Kernels can watch it."""
    return _STOP.get(np.zeros(1, np.bool_))


def stop_if_interrupted() -> None:
    """Long loops that may run in a thread call this, since only the main thread hears an interrupt."""
    if stop_flag()[0]:
        raise CancelledError


def in_threads[T, R](work: Callable[[T], R], jobs: Sequence[T], threads: int) -> list[R]:
    """Run jobs in so many threads, and return their results in order. None is left running."""
    stop = np.zeros(1, np.bool_)

    def run(job: T) -> R:
        _STOP.set(stop)
        return work(job)

    pool = ThreadPoolExecutor(threads)
    try:
        futures = [pool.submit(copy_context().run, run, job) for job in jobs]
        return [_awaited(future) for future in futures]
    finally:
        stop[0] = True
        pool.shutdown(cancel_futures=True)


def _awaited[R](future: Future[R]) -> R:
    stop_if_interrupted()
    while not future.done():
        wait([future], _LOOK_EVERY)
        stop_if_interrupted()
    return future.result()
