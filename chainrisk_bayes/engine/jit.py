"""How kernels are compiled, cached and spread over the cores."""

import functools
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

import numba
from numba.core import event

CORES: int = numba.config.NUMBA_NUM_THREADS


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function with numba: cached on disk, free of the GIL, dividing as NumPy does."""
    compile_with = functools.partial(numba.njit, nogil=True, error_model="numpy")
    try:
        return compile_with(cache=True)(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache folder can be written.
        _CompileNotice.then = "no folder can be written to keep them, so set NUMBA_CACHE_DIR"
        return compile_with()(function)


def on_all_cores[T, R](work: Callable[[T], R], jobs: Iterable[T]) -> list[R]:
    """Run jobs in threads, in which kernels work side by side, and return their results in order."""
    todo = list(jobs)
    if len(todo) < 2:
        return [work(job) for job in todo]
    pool = ThreadPoolExecutor(CORES)
    try:
        return list(pool.map(work, todo))
    finally:
        pool.shutdown(cancel_futures=True)  # So that Ctrl-C does not wait for the whole queue.


def small_matrices() -> AbstractContextManager[Any]:
    """Keep BLAS to one thread meanwhile. On small matrices its threads only spin, and take the kernels' cores."""
    import scipy.linalg  # noqa: F401  (It has a BLAS of its own, which has to be loaded to be limited.)
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


class _CompileNotice(event.Listener):
    """Explains the pause of a first run. Numba sends this event only when its cache has no entry."""

    said = False
    then = "later runs reuse them"

    def on_start(self, started: Any) -> None:
        if not self.said and str(started.data["dispatcher"].py_func.__module__).startswith("chainrisk_bayes."):
            self.said = True
            print(f"chainrisk: compiling kernels for this machine; {self.then}.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
