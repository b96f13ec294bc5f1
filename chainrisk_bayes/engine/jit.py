"""The kinds of compiled function, and how their work is spread over the cores.

All are free of the GIL and divide as NumPy does. A first run waits for each that it uses, so take the cheapest kind
that will do. Their options and `trailing_zeros` are private to numba, so `pyproject.toml` caps its version.
"""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import numba
from numba.core import event
from numba.cpython.unsafe.numbers import trailing_zeros

from chainrisk_bayes.engine.interpreting import Interpreted
from chainrisk_bayes.engine.interrupts import in_threads
from chainrisk_bayes.engine.kernel_cache import KernelCache
from chainrisk_bayes.engine.linking import Kernel
from chainrisk_bayes.progress import print_aside

__all__ = [
    "CORES",
    "in_place",
    "inlined",
    "kernel",
    "kernel_if_large",
    "on_all_cores",
    "small_matrices",
    "subroutine",
    "trailing_zeros",
]

CORES: int = numba.config.NUMBA_NUM_THREADS


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function for Python and for other kernels, and keep it on disk."""
    return _compiled(function, allocates=True, for_python=True)


def in_place[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a kernel that makes no arrays, and so spends no time on counting references to them."""
    return _compiled(function, allocates=False, for_python=True)


def subroutine[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a kernel that makes no arrays, and that only kernels can call."""
    return _compiled(function, allocates=False, for_python=False)


def inlined[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a subroutine into each place that calls it. A call costs nothing then, but each place takes compiling."""
    return _compiled(function, allocates=False, for_python=False, is_inlined=True)


def kernel_if_large[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make an `in_place` kernel that only Python can call, and that is not compiled for small jobs.

    Its time has to be bounded by the size of its arrays, of which it may take only single elements. To give the very
    same result as Python, it may not rely on overflow, divide, or use `math`.
    """
    compiled = _compiled(function, allocates=False, for_python=True)
    cache = compiled._cache  # noqa: SLF001
    return Interpreted[P, R](compiled, lambda: isinstance(cache, KernelCache) and cache.has_entries())


def _compiled(
    function: Callable[..., object], *, allocates: bool, for_python: bool, is_inlined: bool = False
) -> Kernel:
    options = {
        "nopython": True,
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "no_cpython_wrapper": not for_python,
        "_nrt": allocates,
        "forceinline": is_inlined,
    }
    compiled = Kernel(function, options)
    if is_inlined:
        return compiled
    try:
        compiled._cache = KernelCache(function)  # noqa: SLF001 (as numba's `enable_caching` does)
    except RuntimeError:  # Neither the package's folder nor the user's cache folder can be written.
        _CompileMessage.outlook = "no folder can be written to keep them, so set NUMBA_CACHE_DIR"
    return compiled


def on_all_cores[T, R](work: Callable[[T], R], jobs: Iterable[T]) -> list[R]:
    """Run jobs in threads, in which kernels work side by side, and return their results in order.

    An interrupt waits for the jobs under way, so each has to be short, or else heed `interrupts`.
    """
    todo = list(jobs)
    if len(todo) < 2:
        return [work(job) for job in todo]
    return in_threads(work, todo, CORES)


def small_matrices() -> AbstractContextManager[object]:
    """Keep BLAS to one thread meanwhile. On small matrices its threads only spin, and take the kernels' cores."""
    import scipy.linalg  # noqa: F401  (It has a BLAS of its own, which has to be loaded to be limited.)
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


class _CompileMessage(event.Listener):
    """Explains the pause of a first run. Numba sends this event only when its cache has no entry."""

    printed = False
    outlook = "later runs reuse them"

    def on_start(self, started: event.Event) -> None:
        function = started.data["dispatcher"].py_func
        is_ours = str(function.__module__).startswith("chainrisk_bayes.")
        is_kept = not function.__closure__  # A closure holds one model's arrays, and is compiled in every run.
        if is_ours and is_kept and not self.printed:
            self.printed = True
            print_aside(f"chainrisk: compiling kernels for this machine; {self.outlook}.", sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass


event.register("numba:compile", _CompileMessage())
